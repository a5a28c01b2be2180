package replication

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/wake"
)

// leadLimit is how far a wall clock may be ahead of the commit time and still be believed.
const leadLimit = 10 * time.Second

// reckoning is the time that versions are stamped with. With the wall clock alone, all of an
// island's writes would lose to the majority's if that were behind, and win if it were ahead.
type reckoning struct {
	wall    func() time.Time
	carried func() ident.CommitTime
	// caughtUp means that carried has missed no downtime.
	caughtUp atomic.Bool
	// earlierLead is what the last run found, and stands in until then.
	earlierLead time.Duration
}

// lead is how far the wall clock is ahead, or zero if it is believed.
func (r *reckoning) lead(wall time.Time, carried ident.CommitTime) time.Duration {
	if !r.caughtUp.Load() {
		return r.earlierLead
	}
	if lead := wall.Sub(carried.Time()); lead > leadLimit {
		return lead
	}
	return 0
}

func (r *reckoning) now() time.Time {
	wall, carried := r.wall(), r.carried()
	return max(ident.CommitTimeOf(wall.Add(-r.lead(wall, carried))), carried).Time()
}

// doubtEarlierLead takes the clock to have been put right if the lead would turn time back.
func (r *reckoning) doubtEarlierLead(latest ident.Version) {
	if latest.Time().Sub(r.wall().Add(-r.earlierLead)) > leadLimit {
		r.earlierLead = 0
	}
}

// watchLead keeps the lead for a restart, after which there may be no cluster to ask.
func (r *Replicator) watchLead(ctx context.Context) {
	for wake.After(ctx, healthEvery) {
		lead := r.reckoning.lead(r.reckoning.wall(), r.reckoning.carried())
		if (lead - r.directory.ClockLead()).Abs() <= leadLimit {
			continue
		}
		if lead > 0 {
			r.config.Logger.Warn("this node's clock is ahead of its cluster's; stamping by the cluster's", "lead", lead.Round(time.Second))
		}
		if err := r.directory.SetClockLead(lead); err != nil {
			r.config.Logger.Warn("cannot record how far this node's clock is ahead", "error", err)
		}
	}
}
