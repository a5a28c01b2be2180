package consensus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// This file is the leadership transfer of the Raft thesis, section 3.10. The library's own refuses
// all commits until a goroutine ends, which may wait for ever on the transfer's successor. Here
// commits wait only while HandOver runs, and each of its steps has a time limit.

const (
	// catchUpLimit is how long a successor may take to get the leader's log, while commits go on.
	catchUpLimit = electionTimeout
	// pauseLimit is how long commits wait for the successor to get the last entries and be elected.
	pauseLimit   = 2 * electionTimeout
	handOverPoll = 10 * time.Millisecond
)

// HandOver passes leadership to a voter for which alive holds, if this node leads.
func (g *Group) HandOver(ctx context.Context, alive func(member.ID) bool) (err error) {
	term := g.raft.CurrentTerm()
	for _, id := range g.voters() {
		if id == g.config.Self || !alive(id) {
			continue
		}
		if !leadsIn(g.raft, term) {
			return nil
		}
		if err = g.handOverTo(ctx, id, term); err == nil || !leadsIn(g.raft, term) {
			return nil
		}
		if err = fmt.Errorf("hand over to %s: %w", id.Name(), err); ctx.Err() != nil {
			break
		}
	}
	return err
}

// leadsIn reads the term last, because the node could otherwise have been elected again in between.
func leadsIn(r *raft.Raft, term uint64) bool {
	return r.State() == raft.Leader && r.CurrentTerm() == term
}

func (g *Group) handOverTo(ctx context.Context, successor member.ID, term uint64) error {
	catchingUp, cancel := context.WithTimeoutCause(ctx, catchUpLimit, errors.New("it is behind or does not answer"))
	defer cancel()
	if err := g.awaitWholeLog(catchingUp, successor, term); err != nil {
		return err
	}

	ctx, cancel = context.WithTimeoutCause(ctx, pauseLimit, errors.New("it was not elected in time"))
	defer cancel()
	select {
	case g.appending <- struct{}{}:
		defer func() { <-g.appending }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	// Raft's main thread gets to this request only after it has stored the last commit that it took.
	if err := await(ctx, g.raft.VerifyLeader()); err != nil {
		return err
	}
	if err := g.awaitWholeLog(ctx, successor, term); err != nil {
		return err
	}
	id, addr := server(successor)
	if err := await(ctx, call(func() error {
		return g.transport.TimeoutNow(id, addr, &raft.TimeoutNowRequest{RPCHeader: g.transport.header()}, new(raft.TimeoutNowResponse))
	})); err != nil {
		return err
	}
	for leadsIn(g.raft, term) || g.Leads() {
		if !wake.Sleep(ctx, handOverPoll) {
			return context.Cause(ctx)
		}
	}
	return nil
}

// awaitWholeLog waits until a follower has the entry that is now the last of this leader's log.
// It asks with an empty request, which succeeds only if the follower has the entry before it.
func (g *Group) awaitWholeLog(ctx context.Context, follower member.ID, term uint64) error {
	id, addr := server(follower)
	// If the term's first entry is not stored yet, the last has an earlier term.
	var last raft.Log
	if err := g.config.Log.GetLog(g.raft.LastIndex(), &last); err != nil {
		return err
	}
	req := &raft.AppendEntriesRequest{RPCHeader: g.transport.header(), Term: term, PrevLogEntry: last.Index, PrevLogTerm: last.Term}
	for leadsIn(g.raft, term) {
		var resp raft.AppendEntriesResponse
		err := await(ctx, call(func() error { return g.transport.NetworkTransport.AppendEntries(id, addr, req, &resp) }))
		// An error may come from an idle connection that has broken, and the next try replaces it.
		if err == nil && resp.Success {
			return nil
		}
		if !wake.Sleep(ctx, handOverPoll) {
			return context.Cause(ctx)
		}
	}
	return raft.ErrNotLeader
}

// appendCommit gives Raft a commit. It waits while a hand-over needs the log to stand still.
func (g *Group) appendCommit(data []byte) raft.ApplyFuture {
	g.appending <- struct{}{}
	defer func() { <-g.appending }()
	return g.raft.Apply(data, 0)
}

// call makes a raft.Future of a function, so that await can stop waiting for it.
type call func() error

func (c call) Error() error { return c() }
