package consensus

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/member"
	"github.com/braidmq/braidmq/internal/wake"
	"github.com/braidmq/braidmq/replication/internal/link"
)

// transport is Raft's network transport, with two of Raft's delays taken out:
// followers hear of a commit at once, and a follower that returns is served at once.
type transport struct {
	*raft.NetworkTransport
	ctx      context.Context
	streams  *streams
	raft     atomic.Pointer[raft.Raft]
	requests chan raft.RPC
	bids     bids

	mu        sync.Mutex
	heard     map[raft.ServerID]time.Time
	pipelines map[*pipeline]struct{}
	committed commitPoint
}

// commitPoint is a committed entry.
type commitPoint struct{ term, index uint64 }

func newTransport(ctx context.Context, self member.ID, mux *link.Mux, logger hclog.Logger) *transport {
	t := &transport{
		ctx:       ctx,
		requests:  make(chan raft.RPC),
		streams:   newStreams(ctx, self, mux),
		heard:     map[raft.ServerID]time.Time{},
		pipelines: map[*pipeline]struct{}{},
	}
	t.NetworkTransport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream:                  t.streams,
		Logger:                  logger,
		MaxPool:                 2,
		MaxRPCsInFlight:         8,
		Timeout:                 ioTimeout,
		MsgpackUseNewTimeFormat: true,
	})
	return t
}

func (t *transport) Consumer() <-chan raft.RPC { return t.requests }

// relayRequests puts a time limit on snapshots. Raft's main loop reads them with
// none, so a leader that fell silent in mid-snapshot would keep this node from voting.
func (t *transport) relayRequests() {
	for {
		select {
		case <-t.ctx.Done():
			return
		case rpc := <-t.NetworkTransport.Consumer():
			if bid, ok := rpc.Command.(*raft.RequestPreVoteRequest); ok && !t.bids.mayAnswer(bid) {
				rpc.Respond(&raft.RequestPreVoteResponse{}, nil)
				continue
			}
			if rpc.Reader != nil {
				rpc.Reader = watchedReader{rpc.Reader, t.streams.dropInbound}
			}
			select {
			case t.requests <- rpc:
			case <-t.ctx.Done():
			}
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

func (t *transport) AppendEntries(id raft.ServerID, to raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	err := t.NetworkTransport.AppendEntries(id, to, req, resp)
	heartbeat := req.PrevLogEntry == 0 && len(req.Entries) == 0 && req.LeaderCommitIndex == 0
	switch {
	case heartbeat && err == nil:
		t.mu.Lock()
		t.heard[id] = time.Now()
		t.mu.Unlock()
	case !heartbeat && err != nil:
		t.awaitReturn(id, req.Term)
	}
	return err
}

func (t *transport) InstallSnapshot(id raft.ServerID, to raft.ServerAddress, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, data io.Reader) error {
	err := t.NetworkTransport.InstallSnapshot(id, to, req, resp, data)
	if err != nil {
		_ = data.(io.Closer).Close() // frees the hard links; Raft closes it again and drops that error too
		t.awaitReturn(id, req.Term)
	}
	return err
}

// awaitReturn holds back a failure until the follower answers a heartbeat again.
// Raft doubles its pause with every failure, up to ten seconds; this way an
// outage of any length counts as one.
func (t *transport) awaitReturn(id raft.ServerID, term uint64) {
	for failed := time.Now(); wake.After(t.ctx, electionTimeout/10); {
		t.mu.Lock()
		back := t.heard[id].After(failed)
		t.mu.Unlock()
		r := t.raft.Load()
		if back || r == nil || r.State() != raft.Leader || r.CurrentTerm() != term || !seated(r, member.ID(id)) {
			return
		}
	}
}
