package replication

import (
	"context"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/consensus"
	"github.com/braidmq/braidmq/replication/internal/shipper"
)

const (
	// tickEvery is how late a will or an expiry may be, a commit apart.
	tickEvery = 100 * time.Millisecond
	// idleTickEvery is how often an idle cluster records the time, while it has something that ages.
	// After a crash, the time since the last commit is taken for downtime, and ages nothing.
	idleTickEvery = time.Minute
	// lostAfter gives a node which is only cut off the time to miss its leader and to
	// turn its clients away, before their wills are published.
	lostAfter  = leaderlessLimit + 2*time.Second
	watchEvery = 200 * time.Millisecond
)

// tick commits what has fallen due, while this node leads.
func (r *Replicator) tick(ctx context.Context, group *consensus.Group) {
	st := r.config.Store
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
			err = group.Decide(ctx, entry.Tick{})
		}
	}
}

// watchMembers declares lost the nodes that this one, as leader, no longer hears.
// It counts rounds, not time, so that a leader which was itself paused blames nobody.
func (r *Replicator) watchMembers(ctx context.Context, group *consensus.Group) {
	self := r.directory.Self().ID
	silence := map[string]time.Duration{}
	for last := time.Now(); wake.NextTick(ctx, watchEvery); {
		if !group.Leads() {
			clear(silence)
			continue
		}
		heard := heardSince(group, last)
		last, heard[self.Name()] = time.Now(), true
		silent := map[string]time.Duration{}
		for _, o := range r.config.Store.LiveOrigins() {
			if heard[o.Node] {
				continue
			}
			if silent[o.Node] = silence[o.Node] + watchEvery; silent[o.Node] >= lostAfter && group.Decide(ctx, entry.DeclareLost{Origin: o}) == nil {
				r.config.Logger.Warn("declared a silent node lost, and ended its connections", "origin", o.String())
			}
		}
		silence = silent
	}
}

func heardSince(group *consensus.Group, since time.Time) map[string]bool {
	heard := map[string]bool{}
	for _, seat := range group.Seats() {
		if group.Heard(seat.ID).After(since) {
			heard[seat.ID.Name()] = true
		}
	}
	return heard
}

// watchStrays ends the connections of an earlier run of this node whose first batch
// was committed only after this run had sealed what it knew of. The leader hears
// this node, and so would never do it.
func (r *Replicator) watchStrays(ctx context.Context, group *consensus.Group) {
	select {
	case <-r.shipper.Shipping():
	case <-ctx.Done():
	}
	for wake.Sleep(ctx, lostAfter) {
		origins := r.config.Store.LiveOrigins() // before own, which must not be the older of the two
		own := r.shipper.Log().Origin()
		for _, o := range origins {
			if o.Node == own.Node && o != own && shipper.Commit(ctx, group, entry.DeclareLost{Origin: o}) != nil {
				return
			}
		}
	}
}
