package replication

import (
	"context"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/meter"
)

// Status is the cluster as this node sees it.
func (r *Replicator) Status() member.Status {
	status := member.Status{
		Origin:             r.origin(),
		Generation:         r.Generation(),
		Island:             r.isIsland(),
		Unshipped:          r.unshipped(),
		LogBytes:           uint64(r.originDir.Used()),
		LostEntries:        r.lostEntries(),
		SnapshotsInstalled: r.snapshotsInstalled.Load(),
		ClockOffset:        r.clock.offset(),
		Rules:              r.store.Rules(),
	}
	if cause := r.toleratedDamage.Load(); cause != nil {
		status.Damage = (*cause).Error()
	}
	if group := r.group.Load(); group != nil {
		status.Leader, status.Term, status.Members = group.Leader(), group.Term(), r.manager.Members(group.Members())
		status.HoldingRules = r.holdingLevel(group.Members(), status.Rules)
		status.HoldingTombstones = r.holdingHorizon(group)
	}
	return status
}

// unshipped sums up what this node has appended, in this run or an earlier one, and not yet seen applied.
func (r *Replicator) unshipped() (u member.Unshipped) {
	add := func(entries ident.Seq, since time.Time) {
		u.Entries += uint64(entries)
		if !since.IsZero() {
			u.Age = max(u.Age, time.Since(since))
		}
	}
	earlier, logs := r.shipper.Backlog()
	for _, log := range earlier {
		applied := min(r.store.Origin(log.Origin.Incarnation).AppliedThrough, log.Last)
		add(log.Last-applied, log.OldestAbove(applied))
	}
	for _, log := range logs {
		last, applied := log.Seqs()
		add(last-applied, log.OldestUnapplied())
	}
	return u
}

// lostEntries counts the lost entries of this node's origins. An island knows of them before the cluster does.
func (r *Replicator) lostEntries() (lost uint64) {
	st, node := r.store, r.origin().Node
	if fork := r.Fork(); fork != nil {
		st = fork.Store
	}
	for _, o := range st.Origins() {
		if o.Node == node {
			lost += o.Lost.Count()
		}
	}
	return lost
}

// Generation names the cluster. It is zero until the node has joined one.
func (r *Replicator) Generation() ident.Generation { return r.nodeFile.Generation() }

// Answers reports whether an origin is unsealed, and its node answers. It takes 300 ms at most.
func (r *Replicator) Answers(origin ident.Incarnation) bool {
	o := r.store.Origin(origin)
	return !o.Sealed && (origin == r.origin().Incarnation || r.manager.Ping(o.Node))
}

// IsBehind reports whether commits arrive faster than this node applies them.
func (r *Replicator) IsBehind() bool {
	group := r.group.Load()
	return group != nil && group.IsBehind()
}

// Meters returns the Replicator's counters.
func (r *Replicator) Meters() *stats.Replication { return &r.meters }

// Load returns the depths of the Replicator's queues, and its other gauges.
func (r *Replicator) Load() stats.Replica {
	log, group := r.shipper.Log(), r.group.Load()
	last, applied := log.Seqs()
	load := stats.Replica{
		Leads:     group != nil && group.Leads(),
		DiskFull:  r.diskFull.Load(),
		Queued:    meter.Queue{Depth: log.Queued(), Limit: limits.UnshippedBytes},
		Unapplied: meter.Queue{Depth: int(last - applied)},
		Pacing:    log.Pacing(),
	}
	if !r.config.LocalAck {
		load.Unapplied.Limit = limits.UnappliedEntries
	}
	return load
}

// ReportWith sets the function that makes this node's answer to another member's Reports.
func (r *Replicator) ReportWith(report func() member.Report) { r.manager.ReportWith(report) }

// Reports asks the members for their reports. One that does not answer before ctx ends has nil.
func (r *Replicator) Reports(ctx context.Context, members []member.Member) []*member.Report {
	return r.manager.Reports(ctx, members)
}
