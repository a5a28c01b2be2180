package consensus

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/forward"
)

// gatherTime bounds how long an entry fills while the last is uncommitted.
const gatherTime = 5 * time.Millisecond

// proposal is one command on its way into the log.
type proposal struct {
	encoded []byte
	done    chan struct{}
	index   ident.Index
	err     error
}

// round is the proposals that share one Raft entry.
type round struct {
	proposals []*proposal
	data      []byte
	committed wake.Signal
	began     time.Time
	future    raft.ApplyFuture
}

func (g *Group) submit(ctx context.Context, encoded []byte) forward.Proposal {
	p := &proposal{encoded: encoded, done: make(chan struct{})}
	select {
	case g.proposals <- p:
	case <-ctx.Done():
	}
	return func() (ident.Index, error) {
		select {
		case <-p.done:
			return p.index, p.err
		case <-ctx.Done():
			return 0, raft.ErrRaftShutdown
		}
	}
}

// Decide commits a command of the leader's own, and waits until it is applied
// here. It is never passed on to another leader, who might decide otherwise.
func (g *Group) Decide(ctx context.Context, command entry.Command) error {
	index, err := g.submit(g.ctx, command.Append(nil))()
	if err != nil {
		return err
	}
	return g.AwaitApplied(ctx, index)
}

// propose turns whatever all origins have sent into one Raft entry at a time.
func (g *Group) propose() {
	rounds := make(chan *round, limits.CommitsInFlight-2) // and one in each goroutine's hands
	defer close(rounds)
	// Close cannot wait for this goroutine: Raft never resolves the future of an entry that was
	// committed, but not yet applied, at its shutdown.
	go func() {
		for r := range rounds {
			g.finish(r)
		}
	}()
	opener := opener{Group: g}
	awaitClock := sync.OnceFunc(func() { g.config.Clock.Await(g.ctx) })
	for last := new(round); ; {
		var first *proposal
		select {
		case <-g.ctx.Done():
			return
		case first = <-g.proposals:
		}
		awaitClock()
		proposals, size := gather(first, g.proposals, last)
		const openingSize = 32
		data := opener.begin(make([]byte, 0, openingSize+size))
		for _, p := range proposals {
			data = append(data, p.encoded...)
		}
		g.config.Log.Meters.Uncommitted.Add(1)
		last = &round{proposals: proposals, data: data, committed: wake.NewSignal(), began: time.Now()}
		g.newest.Store(last)
		last.future = g.appendCommit(data)
		select {
		case rounds <- last:
		case <-g.ctx.Done():
			return
		}
	}
}

// gather fills an entry while the last is being committed, since each costs every node a sync.
// Over a slow link it stops waiting, and the entries travel one behind the other.
func gather(first *proposal, more <-chan *proposal, last *round) (proposals []*proposal, size int) {
	proposals, size = []*proposal{first}, len(first.encoded)
	var committed <-chan struct{}
	var overdue <-chan time.Time
	if left := gatherTime - time.Since(last.began); left > 0 {
		committed, overdue = last.committed, time.After(left)
	}
	for size < limits.BatchBytes && (committed != nil || len(more) > 0) {
		select {
		case p := <-more:
			proposals, size = append(proposals, p), size+len(p.encoded)
		case <-committed:
			committed = nil
		case <-overdue:
			committed = nil
		}
	}
	return proposals, size
}

func (g *Group) finish(r *round) {
	var index ident.Index
	// An error can still mean committed. The origin sends again, and the lookup skips it.
	err, meters := r.future.Error(), &g.config.Log.Meters
	if meters.Uncommitted.Add(-1); err == nil {
		index = ident.Index(r.future.Index())
		meters.Commit.Since(r.began)
	} else {
		meters.Failed.Add(1)
	}
	r.committed.Raise()
	for _, p := range r.proposals {
		p.index, p.err = index, err
		close(p.done)
	}
}

// noteCommitted is called before an entry is applied. It tells the followers, and lets the next
// commit go. Raft gives a proposal's index only after apply, so the round is known by its buffer.
func (g *Group) noteCommitted(log *raft.Log) {
	g.transport.announce(log.Term, log.Index)
	if r := g.newest.Load(); r != nil && len(log.Data) > 0 && &log.Data[0] == &r.data[0] {
		r.committed.Raise()
	}
}
