package consensus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/raftnet"
)

const (
	// catchUpLimit is how long a successor may take to get the leader's log, while commits go on.
	catchUpLimit = electionTimeout
	// pauseLimit is how long commits wait for the successor to get the last entries and be elected.
	pauseLimit   = 2 * electionTimeout
	handOverPoll = 10 * time.Millisecond
)

// HandOver passes leadership to a voter that is alive, if this node leads. It follows section 3.10 of the Raft thesis,
// with a time limit on each step. The library's own transfer can refuse all commits for ever.
func (g *Group) HandOver(ctx context.Context, alive func(member.ID) bool) (err error) {
	term := g.raft.CurrentTerm()
	for _, id := range raftnet.Voters(g.raft) {
		if id == g.config.Self || !alive(id) {
			continue
		}
		if !raftnet.LeadsIn(g.raft, term) {
			return nil
		}
		err = g.handOverTo(ctx, id, term)
		if err == nil || !raftnet.LeadsIn(g.raft, term) {
			return nil
		}
		err = fmt.Errorf("hand over to %s: %w", id.Name(), err)
		if ctx.Err() != nil {
			break
		}
	}
	return err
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
	case g.appending <- struct{}{}: // This holds back new commits.
		defer func() { <-g.appending }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	// VerifyLeader is a barrier here: once it returns, LastIndex includes every commit that Raft has accepted.
	if err := await(ctx, g.raft.VerifyLeader().Error); err != nil {
		return err
	}
	if err := g.awaitWholeLog(ctx, successor, term); err != nil {
		return err
	}
	id, addr := raftnet.Server(successor)
	if err := await(ctx, func() error {
		return g.transport.TimeoutNow(id, addr, &raft.TimeoutNowRequest{RPCHeader: g.transport.Header()}, new(raft.TimeoutNowResponse))
	}); err != nil {
		return err
	}
	for raftnet.LeadsIn(g.raft, term) || g.Leads() { // The Group hears of the change a little after Raft.
		if !wake.Sleep(ctx, handOverPoll) {
			return context.Cause(ctx)
		}
	}
	return nil
}

// awaitWholeLog repeats an empty request that succeeds only once the follower has what is now the last entry.
func (g *Group) awaitWholeLog(ctx context.Context, follower member.ID, term uint64) error {
	id, addr := raftnet.Server(follower)
	// The last entry's term is read from the log, because this term may have no entry yet.
	var last raft.Log
	if err := g.config.Log.GetLog(g.raft.LastIndex(), &last); err != nil {
		return err
	}
	req := &raft.AppendEntriesRequest{RPCHeader: g.transport.Header(), Term: term, PrevLogEntry: last.Index, PrevLogTerm: last.Term}
	for raftnet.LeadsIn(g.raft, term) {
		var resp raft.AppendEntriesResponse
		// The request goes past raftnet's guards, which are for Raft's own replication and its retries.
		err := await(ctx, func() error { return g.transport.NetworkTransport.AppendEntries(id, addr, req, &resp) })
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
