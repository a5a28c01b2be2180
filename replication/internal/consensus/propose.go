package consensus

import (
	"context"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/replication/internal/forward"
)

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
	future    raft.ApplyFuture
}

func (g *Group) submit(encoded []byte) forward.Proposal {
	p := &proposal{encoded: encoded, done: make(chan struct{})}
	select {
	case g.proposals <- p:
	case <-g.ctx.Done():
	}
	return func() (ident.Index, error) {
		select {
		case <-p.done:
			return p.index, p.err
		case <-g.ctx.Done():
			return 0, raft.ErrRaftShutdown
		}
	}
}

// Time is what a commit made now would be stamped with. If the clocks are behind,
// it carries on from the last commit, so that what is due does not wait for them.
func (g *Group) Time() ident.CommitTime {
	_, reign := g.leader.get()
	return max(g.config.Clock.ClusterTime(), g.carried.read(reign, g.config.Store.Now()))
}

// stamp is the time of a commit, from which the leader carries on should its clock be put back.
func (g *Group) stamp() ident.CommitTime {
	_, reign := g.leader.get()
	return g.carried.read(reign, g.Time())
}

// Decide commits a command of the leader's own, and waits until it is applied
// here. It is never passed on to another leader, who might decide otherwise.
func (g *Group) Decide(ctx context.Context, command entry.Command) error {
	index, err := g.submit(command.Append(nil))()
	if err != nil {
		return err
	}
	return g.AwaitApplied(ctx, index)
}

// propose turns whatever all origins have sent into one Raft entry at a time.
// Raft takes an entry only between its fsyncs, so more gathers the busier it is.
func (g *Group) propose() {
	rounds := make(chan round, limits.CommitsInFlight-2) // and one in each goroutine's hands
	defer close(rounds)
	g.running.Go(func() {
		for r := range rounds {
			g.finish(r)
		}
	})
	awaitClock := sync.OnceFunc(func() { g.config.Clock.Await(g.ctx) })
	for {
		var r round
		select {
		case <-g.ctx.Done():
			return
		case p := <-g.proposals:
			r.proposals = append(r.proposals, p)
		}
		awaitClock()
		size := len(r.proposals[0].encoded)
		for size < limits.BatchBytes && len(g.proposals) > 0 {
			p := <-g.proposals
			r.proposals, size = append(r.proposals, p), size+len(p.encoded)
		}
		const timeSize = 10
		data := entry.BeginCommit(make([]byte, 0, timeSize+size), g.stamp())
		for _, p := range r.proposals {
			data = append(data, p.encoded...)
		}
		r.future = g.raft.Apply(data, 0)
		rounds <- r
	}
}

func (g *Group) finish(r round) {
	var index ident.Index
	// An error can still mean committed. The origin sends again, and the lookup skips it.
	err := await(g.ctx, r.future)
	if err == nil {
		index = ident.Index(r.future.Index())
	}
	for _, p := range r.proposals {
		p.index, p.err = index, err
		close(p.done)
	}
}
