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
	ctx     context.Context
	streams *streams
	raft    atomic.Pointer[raft.Raft]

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

// announce tells the followers that an entry is committed. Raft would tell them
// with the next entry or, when idle, after its commit timeout.
func (t *transport) announce(term, index uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.committed = commitPoint{term, index}
	for p := range t.pipelines {
		p.news.Raise()
	}
}

func (t *transport) AppendEntriesPipeline(id raft.ServerID, to raft.ServerAddress) (raft.AppendPipeline, error) {
	inner, err := t.NetworkTransport.AppendEntriesPipeline(id, to)
	if err != nil {
		return nil, err
	}
	return t.announcing(inner), nil
}

func (t *transport) announcing(inner raft.AppendPipeline) *pipeline {
	p := &pipeline{AppendPipeline: inner, transport: t, news: wake.NewSignal(), closed: make(chan struct{})}
	t.mu.Lock()
	t.pipelines[p] = struct{}{}
	t.mu.Unlock()
	p.announcing.Go(p.announce)
	return p
}

// pipeline adds to Raft's requests the empty one that Raft itself would send
// after its commit timeout.
type pipeline struct {
	raft.AppendPipeline
	transport  *transport
	news       wake.Signal
	closed     chan struct{}
	announcing sync.WaitGroup

	mu sync.Mutex
	// tail is an empty request that follows all sent so far. Its commit index is
	// what the follower has been told.
	tail raft.AppendEntriesRequest
}

func (p *pipeline) AppendEntries(req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) (raft.AppendFuture, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tail = *req
	if n := len(req.Entries); n > 0 {
		p.tail.Entries, p.tail.PrevLogEntry, p.tail.PrevLogTerm = nil, req.Entries[n-1].Index, req.Entries[n-1].Term
	}
	p.tail.LeaderCommitIndex = min(req.LeaderCommitIndex, p.tail.PrevLogEntry)
	p.news.Raise() // the others may have committed these entries already
	return p.AppendPipeline.AppendEntries(req, resp)
}

func (p *pipeline) announce() {
	for {
		select {
		case <-p.closed:
			return
		case <-p.news:
		}
		p.transport.mu.Lock()
		committed := p.transport.committed
		p.transport.mu.Unlock()

		p.mu.Lock()
		// Only an entry of this pipeline's term proves that this leader's log is the committed one.
		if index := min(committed.index, p.tail.PrevLogEntry); committed.term == p.tail.Term && index > p.tail.LeaderCommitIndex {
			p.tail.LeaderCommitIndex = index
			notice := p.tail
			// A broken pipeline also fails Raft's next request, which is where it is handled.
			_, _ = p.AppendPipeline.AppendEntries(&notice, new(raft.AppendEntriesResponse))
		}
		p.mu.Unlock()
	}
}

func (p *pipeline) Close() error {
	p.transport.mu.Lock()
	delete(p.transport.pipelines, p)
	p.transport.mu.Unlock()
	close(p.closed)
	defer p.announcing.Wait()
	return p.AppendPipeline.Close()
}
