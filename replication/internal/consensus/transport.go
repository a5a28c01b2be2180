package consensus

import (
	"context"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/link"
)

// transport is Raft's network transport. It takes out two of Raft's delays: followers hear of a commit
// at once, and a follower that returns is served at once. It also guards against faults of the library.
type transport struct {
	*raft.NetworkTransport
	ctx      context.Context
	streams  *streams
	raft     atomic.Pointer[raft.Raft]
	requests chan raft.RPC
	// diskProblem is why this node must not send a leader's requests, or nil.
	diskProblem func() error
	// heartbeats holds one that was answered, until Raft's main thread is free to take it.
	heartbeats chan raft.RPC
	bids       bids
	// snapshotDue asks the compactor for a new snapshot.
	snapshotDue wake.Signal

	mu        sync.Mutex
	heard     map[raft.ServerID]time.Time
	pipelines map[*pipeline]struct{}
	committed commitPoint
}

// commitPoint is a committed entry.
type commitPoint struct{ term, index uint64 }

func newTransport(ctx context.Context, self member.ID, mux *link.Mux, diskProblem func() error, logger hclog.Logger) *transport {
	t := &transport{
		ctx:         ctx,
		diskProblem: diskProblem,
		requests:    make(chan raft.RPC),
		heartbeats:  make(chan raft.RPC, 1),
		streams:     newStreams(ctx, self, mux),
		heard:       map[raft.ServerID]time.Time{},
		pipelines:   map[*pipeline]struct{}{},
	}
	t.NetworkTransport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream:                  t.streams,
		Logger:                  logger,
		MaxPool:                 2,
		MaxRPCsInFlight:         8,
		Timeout:                 ioTimeout,
		MsgpackUseNewTimeFormat: true,
	})
	t.NetworkTransport.SetHeartbeatHandler(t.answerHeartbeat)
	return t
}

// header starts a request or an answer that Raft itself does not make.
func (t *transport) header() raft.RPCHeader {
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(t.streams.self), Addr: []byte(t.streams.self)}
}

func (t *transport) Consumer() <-chan raft.RPC { return t.requests }

// relayRequests passes the peers' requests to Raft's main thread.
func (t *transport) relayRequests(log *Log) {
	for {
		var rpc raft.RPC
		select {
		case <-t.ctx.Done():
			return
		case rpc = <-t.heartbeats:
		case rpc = <-t.NetworkTransport.Consumer():
		}
		switch req := rpc.Command.(type) {
		case *raft.AppendEntriesRequest:
			if log.AwaitsSnapshot() && !isHeartbeat(req) {
				rpc.Respond(askForSnapshot(req), nil)
				continue
			}
			// Raft would commit up to the end of this node's log, though the request matches the
			// leader's log only up to its own last entry. What follows may be a deposed leader's.
			req.LeaderCommitIndex = min(req.LeaderCommitIndex, req.PrevLogEntry+uint64(len(req.Entries)))
		case *raft.RequestPreVoteRequest:
			if !t.bids.mayAnswer(req) {
				rpc.Respond(&raft.RequestPreVoteResponse{}, nil)
				continue
			}
			t.passAsVoter(&req.RPCHeader)
		case *raft.RequestVoteRequest:
			t.passAsVoter(&req.RPCHeader)
		case *raft.InstallSnapshotRequest:
			// Raft reads a snapshot with no time limit, so a leader that fell silent in
			// mid-snapshot would keep this node from voting.
			rpc.Reader = watchedReader{rpc.Reader, t.streams.dropInbound}
		}
		select {
		case t.requests <- rpc:
		case <-t.ctx.Done():
		}
	}
}

type watchedReader struct {
	io.Reader
	stalled func()
}

func (r watchedReader) Read(p []byte) (int, error) {
	defer time.AfterFunc(ioTimeout, r.stalled).Stop()
	return r.Reader.Read(p)
}

// checkSend refuses a leader's request if this node's disk hangs or has failed, or if its term has ended. Raft's
// senders outlive their term for a moment. One that reads the log while the next leader replaces
// its tail could join an entry of the old tail to one of the new.
func (t *transport) checkSend(req *raft.AppendEntriesRequest) error {
	if r := t.raft.Load(); r != nil && r.CurrentTerm() != req.Term {
		return raft.ErrLeadershipLost
	}
	return t.diskProblem()
}

func (t *transport) AppendEntries(id raft.ServerID, to raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	err := t.checkSend(req)
	if err == nil {
		err = t.NetworkTransport.AppendEntries(id, to, req, resp)
	}
	switch heartbeat := isHeartbeat(req); {
	case heartbeat && err == nil:
		return t.noteHeartbeat(id, req, resp)
	case !heartbeat && err != nil:
		t.awaitReturn(id, req.Term)
	}
	return err
}

func (t *transport) InstallSnapshot(id raft.ServerID, to raft.ServerAddress, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, data io.Reader) error {
	err := t.NetworkTransport.InstallSnapshot(id, to, req, resp, data)
	if err != nil {
		_ = data.(io.Closer).Close() // frees the hard links; Raft closes it again and drops that error too
		// A follower without a store takes nothing else, so it must be sent a newer one. Errors cross the link as text.
		if strings.Contains(err.Error(), errStale.Error()) {
			t.snapshotDue.Raise()
		}
		t.awaitReturn(id, req.Term)
	}
	return err
}

// awaitReturn holds back a failure until the follower answers a heartbeat again.
// Raft doubles its pause with every failure, up to ten seconds; this way an
// outage of any length counts as one.
func (t *transport) awaitReturn(id raft.ServerID, term uint64) {
	for failed := time.Now(); wake.Sleep(t.ctx, electionTimeout/10); {
		t.mu.Lock()
		back := t.heard[id].After(failed)
		t.mu.Unlock()
		r := t.raft.Load()
		if back || r == nil || !leadsIn(r, term) || !seated(r, member.ID(id)) {
			return
		}
	}
}
