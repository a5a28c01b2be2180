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

// gatherTime is the longest that the leader waits for one commit before it proposes the next.
const gatherTime = 5 * time.Millisecond

// proposal is one command on its way into the log. Its index and err are set when done is closed.
type proposal struct {
	encoded []byte
	done    chan struct{}
	index   ident.Index
	err     error
}

// round is the proposals that share one commit.
type round struct {
	proposals []*proposal
	data      []byte
	began     time.Time
	future    raft.ApplyFuture
	// committed is raised when this node begins to apply the commit, or the commit has failed.
	committed wake.Signal
}

// Decide commits a command of the leader's own, and waits until this node has applied it. It fails
// unless this node leads: the command is never passed to another leader, who might decide otherwise.
func (g *Group) Decide(ctx context.Context, command entry.Command) error {
	index, err := g.submit(g.ctx, command.Append(nil))()
	if err != nil {
		return err
	}
	return g.AwaitApplied(ctx, index)
}

// submit is a forward.Proposer. Its ctx must end no later than the Group's.
func (g *Group) submit(ctx context.Context, encoded []byte) forward.Proposal {
	p := &proposal{encoded: encoded, done: make(chan struct{})}
	select {
	case g.proposals <- p:
	case <-ctx.Done():
	}
	return func() (ident.Index, error) {
		if !awaitSignal(ctx, p.done) {
			return 0, raft.ErrRaftShutdown
		}
		return p.index, p.err
	}
}

// propose packs what all origins have sent into one commit at a time, and gives that to Raft.
func (g *Group) propose() {
	rounds := make(chan *round, limits.CommitsInFlight-2) // Each of the two goroutines holds one more.
	defer close(rounds)
	// Close cannot wait for this goroutine: if Raft shuts down between committing an entry and
	// applying it, that entry's future never resolves.
	go func() {
		for r := range rounds {
			g.finish(r)
		}
	}()
	stamper := stamper{Group: g}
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
		const stampSize = 32
		data := stamper.beginCommit(make([]byte, 0, stampSize+size))
		for _, p := range proposals {
			data = append(data, p.encoded...)
		}
		last = g.appendCommit(proposals, data)
		select {
		case rounds <- last:
		case <-g.ctx.Done():
			return
		}
	}
}

// gather collects proposals until the last round is committed, because each commit costs every node
// a sync. It stops early at limits.BatchBytes, and after gatherTime, so that commits overlap on a slow link.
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

// appendCommit gives Raft a commit. It waits while a hand-over needs the log to stand still.
func (g *Group) appendCommit(proposals []*proposal, data []byte) *round {
	r := &round{proposals: proposals, data: data, began: time.Now(), committed: wake.NewSignal()}
	g.newest.Store(r)
	g.config.Log.Meters.Uncommitted.Add(1)
	g.appending <- struct{}{}
	defer func() { <-g.appending }()
	r.future = g.raft.Apply(data, 0)
	return r
}

// noteCommitted is called just before apply. It tells the followers of the commit, and lets the next
// one go, so that replication overlaps apply. A leader whose apply is behind still holds commits back.
func (g *Group) noteCommitted(log *raft.Log) {
	g.transport.Announce(log.Term, log.Index)
	// A future gives its index only after apply, so the round is recognized by its buffer.
	if r := g.newest.Load(); r != nil && len(log.Data) > 0 && &log.Data[0] == &r.data[0] {
		r.committed.Raise()
	}
}

// finish waits until a round is applied or has failed, and gives its proposals the result. A round
// that has failed may be committed all the same. Its origins send again, and apply skips the repeats.
func (g *Group) finish(r *round) {
	var index ident.Index
	err, meters := r.future.Error(), &g.config.Log.Meters
	meters.Uncommitted.Add(-1)
	if err == nil {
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
