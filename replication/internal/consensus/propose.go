package consensus

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/forward"
	"github.com/braidmq/braidmq/replication/internal/raftlog"
)

const (
	// gatherTime is the longest that the leader waits for one commit before it proposes the next.
	gatherTime = 5 * time.Millisecond
	// gatherBytes is enough to be worth a commit, which is then synced while the last is applied.
	gatherBytes = 64 * limits.KiB
)

// proposal is one command on its way into the log. Its index and err are set when done is closed.
type proposal struct {
	encoded forward.Encoded
	done    chan struct{}
	index   ident.Index
	err     error
}

// round is the proposals that share one commit.
type round struct {
	proposals []*proposal
	began     time.Time
	future    raft.ApplyFuture
}

func (r round) isUnderWay() bool {
	if r.proposals == nil {
		return false
	}
	select {
	case <-r.proposals[0].done:
		return false
	default:
		return true
	}
}

// logStore is the log as Raft gets it.
type logStore struct {
	raftlog.ForRaft
	group *Group
}

// StoreLogs has the followers write a leader's entry at the same time as the leader. That saves the time of one sync,
// but costs a request to each follower, so a busy cluster does without it.
func (s logStore) StoreLogs(logs []*raft.Log) error {
	if s.group.isQuiet.Load() {
		s.group.transport.SendEarly(logs[0])
	}
	return s.ForRaft.StoreLogs(logs)
}

// CommitAsLeader commits a command of the leader's own, and waits until this node has applied it. It fails
// unless this node leads: the command is never passed to another leader, who might decide otherwise.
func (g *Group) CommitAsLeader(ctx context.Context, command entry.Command) error {
	index, err := g.submit(g.ctx, forward.Encode(command))()
	if err != nil {
		return err
	}
	return g.AwaitApplied(ctx, index)
}

// submit is a forward.Proposer. Its ctx must end no later than the Group's.
func (g *Group) submit(ctx context.Context, encoded forward.Encoded) forward.Proposal {
	p := &proposal{encoded: encoded, done: make(chan struct{})}
	select {
	case g.proposals <- p:
	case <-ctx.Done():
	}
	return func() (ident.Index, error) {
		if !wake.Await(ctx, p.done) {
			return 0, raft.ErrRaftShutdown
		}
		return p.index, p.err
	}
}

// propose packs what all origins have sent into one commit at a time.
func (g *Group) propose() {
	rounds := make(chan round, limits.CommitsInFlight-2) // Each of the two goroutines holds one more.
	defer close(rounds)
	// Close cannot wait for this goroutine: an entry's future never resolves if Raft shuts down between its commit and
	// its apply. In a running Raft each resolves, at the latest when the leader steps down.
	go func() {
		for r := range rounds {
			g.finish(r)
		}
	}()
	stamper := stamper{Group: g}
	awaitClock := sync.OnceFunc(func() { g.config.Clock.Await(g.ctx) })
	for last := (round{}); ; {
		var first *proposal
		select {
		case <-g.ctx.Done():
			return
		case first = <-g.proposals:
		}
		awaitClock()
		g.isQuiet.Store(!last.isUnderWay())
		proposals := gather(first, g.proposals, last)
		parts := append(make([][]byte, 0, 8), stamper.beginCommit(nil))
		for _, p := range proposals {
			parts = append(parts, p.encoded.Head, p.encoded.Tail)
		}
		data := bytes.Join(parts, nil)
		g.config.Log.Meters.Uncommitted.Add(1)
		last = round{proposals: proposals, began: time.Now()}
		g.appending <- struct{}{}
		last.future = g.raft.Apply(data, 0)
		<-g.appending
		select {
		case rounds <- last:
		case <-g.ctx.Done():
			return
		}
	}
}

// gather collects proposals until this node has applied the last round, because each commit costs every
// node a sync. Waiting only until that round is committed is safe, but was measured to be slower.
// It stops waiting at gatherBytes, and after gatherTime, so that commits overlap on a slow link.
func gather(first *proposal, more <-chan *proposal, last round) []*proposal {
	proposals, size := []*proposal{first}, first.encoded.Size()
	var applied <-chan struct{}
	var overdue <-chan time.Time
	if left := gatherTime - time.Since(last.began); left > 0 && last.isUnderWay() {
		applied, overdue = last.proposals[0].done, time.After(left)
	}
	for size < limits.BatchBytes && (applied != nil && size < gatherBytes || len(more) > 0) {
		select {
		case p := <-more:
			proposals, size = append(proposals, p), size+p.encoded.Size()
		case <-applied:
			applied = nil
		case <-overdue:
			applied = nil
		}
	}
	return proposals
}

// finish gives a round's result to its proposals. A round that has failed may be committed all the same. Its origins
// send again, and apply skips the repeats.
func (g *Group) finish(r round) {
	var index ident.Index
	err, meters := r.future.Error(), &g.config.Log.Meters
	meters.Uncommitted.Add(-1)
	if err == nil {
		index = ident.Index(r.future.Index())
		meters.Commit.Since(r.began)
	} else {
		meters.Failed.Add(1)
	}
	for _, p := range r.proposals {
		p.index, p.err = index, err
		close(p.done)
	}
}
