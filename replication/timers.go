package replication

import (
	"context"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/consensus"
	"github.com/braidmq/braidmq/replication/internal/shipper"
)

const (
	// tickEvery is how often the leader looks for what is due. A will or an expiry may be that late, plus one commit.
	tickEvery = 100 * time.Millisecond
	// idleTickEvery is how often an idle cluster records the time, while it has something that ages.
	// After a crash, the time since the last commit is taken for downtime, and ages nothing.
	idleTickEvery = time.Minute
	// lostAfter is how long a member may be silent: 6 s. It gives a node that is only cut off the time to miss its
	// leader and to turn its clients away, before their wills are published.
	lostAfter  = leaderlessLimit + 2*time.Second
	watchEvery = 100 * time.Millisecond
)

// tick commits a Tick whenever the store's earliest deadline is due, while this node leads. Apply
// reads no clock, so time passes for it only through the leader's commits.
func (r *Replicator) tick(ctx context.Context, group *consensus.Group) {
	st := r.store
	isDue := func() bool {
		due, now, head := st.Due(), st.Now(), st.Head()
		if ahead(now, head.Time) >= idleTickEvery {
			return due != 0 || head.Position > st.Retention().Floor.Position
		}
		return due != 0 && due <= now
	}
	for wake.NextTick(ctx, tickEvery) {
		// After a failure the tick is still due, for this leader or the next.
		for err := error(nil); err == nil && group.Leads() && isDue(); {
			err = group.CommitAsLeader(ctx, entry.Tick{})
		}
	}
}

// watchMembers has the leader declare lost the origins of nodes that miss its heartbeats for lostAfter, or for
// one round if their process has exited. That ends their connections, but leaves their logs open. It counts rounds, so
// that a leader which was itself paused blames nobody.
func (r *Replicator) watchMembers(ctx context.Context, group *consensus.Group) {
	silence := map[string]time.Duration{}
	for last := time.Now(); wake.NextTick(ctx, watchEvery); {
		if !group.Leads() {
			clear(silence)
			continue
		}
		heard := map[string]bool{r.self().Name(): true}
		for _, m := range group.Members() {
			if group.Heard(m.ID).After(last) {
				heard[m.ID.Name()] = true
			}
		}
		last = time.Now()
		silent := map[string]time.Duration{}
		for _, o := range r.store.LiveOrigins() {
			if heard[o.Node] {
				continue
			}
			silent[o.Node] = silence[o.Node] + watchEvery
			exited := r.manager.HasExited(o.Incarnation)
			if silent[o.Node] < lostAfter && !exited {
				continue
			}
			if err := group.CommitAsLeader(ctx, entry.DeclareLost{Origin: o}); err == nil {
				r.logger.Warn("declared a silent node lost, and ended its connections", "origin", o.String(), "exited", exited)
			}
		}
		silence = silent
	}
}

// volatileOrigin is zero under local acknowledgement. Such a node keeps all of lostAfter even if it has exited, so that a
// prompt restart ships its clients' last publishes and disconnects ahead of their wills.
func (r *Replicator) volatileOrigin() ident.Incarnation {
	if r.config.LocalAck {
		return 0
	}
	return r.origin().Incarnation
}

// watchEarlierRuns declares lost an earlier run of this node whose first batch was committed late, after
// this run had sealed the origins that it knew of. The leader hears this node, so it would never do that.
func (r *Replicator) watchEarlierRuns(ctx context.Context, group *consensus.Group) {
	wake.Await(ctx, r.shipper.CaughtUp())
	for wake.Sleep(ctx, lostAfter) {
		origins := r.store.LiveOrigins() // These are read first, so that none of them can be newer than own.
		own := r.origin()
		for _, o := range origins {
			if o.Node == own.Node && o != own {
				_ = shipper.Commit(ctx, group, entry.DeclareLost{Origin: o}) // It fails only when ctx ends.
			}
		}
	}
}
