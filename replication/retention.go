package replication

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/consensus"
	"github.com/braidmq/braidmq/store"
)

const (
	// retentionRetry is how long retention waits after a failure. It is also the time between attempts
	// to move only the horizon, which may fail because a delayed will holds the horizon back.
	retentionRetry = 2 * time.Second
	idleCheckEvery = 500 * time.Millisecond
	// After a blocked sweep, the next waits blockedWaitFactor times as long as that one took, within these bounds.
	blockedWaitFactor = 20
	minBlockedWait    = time.Second
	maxBlockedWait    = time.Minute
)

// retainer is the leader's part in dropping old messages. It first commits a higher floor, below which
// no replay may start. It then commits sweeps, which carry over what is still owed below the floor.
// The last sweep also moves the horizon, below which tombstones count as absent. After that each
// node deletes the rest in its own time.
type retainer struct {
	*Replicator
	group     *consensus.Group
	lastSweep time.Time
	// damagedAt is the first position of the log when a sweep last met a damaged message.
	damagedAt ident.Position
	// blocked is why the last sweep left part of the log below the floor, or nil. retryBlocked is when to try again.
	blocked      *store.BlockedError
	retryBlocked time.Time
	// loggedOwner is the last session or group that was logged as blocking, until the sweeps catch up.
	loggedOwner entry.Owner
}

func (r *Replicator) retain(ctx context.Context, group *consensus.Group) {
	t := retainer{Replicator: r, group: group}
	for wake.NextTick(ctx, tickEvery) {
		var err error
		for more := true; more && err == nil && group.Leads(); {
			more, err = t.step(ctx)
		}
		if err != nil && ctx.Err() == nil && group.Leads() {
			r.logger.Error("retention has failed, and will try again", "error", err)
			wake.Sleep(ctx, retentionRetry)
		}
	}
}

// step sweeps, raises the floor or moves the horizon, and reports whether there may be more to do.
// A sweep may drop what is owed only if the log is over its size.
func (t *retainer) step(ctx context.Context) (more bool, err error) {
	st, policy, now := t.store, t.config.Retention, t.store.Now()
	floor, err := st.NextFloor(policy, now)
	if err != nil {
		return false, err
	}
	excess, err := st.Excess(policy)
	r, rise := st.Retention(), floor.Position != 0
	due := r.Trimmed != r.Floor && (rise || store.SweepDue(r, policy) <= now)
	if r.Trimmed == r.Floor {
		t.blocked, t.loggedOwner = nil, entry.Owner{}
	}
	switch {
	case err != nil:
		return false, err
	case excess != 0 && (due || excess < r.Floor.Position):
		return true, t.sweep(ctx, r, store.SweepTerms{Through: excess, Room: store.RoomForOwed(r, policy)})
	case due && (t.blocked == nil || time.Now().After(t.retryBlocked)):
		return true, t.sweepAged(ctx, r)
	case rise:
		return true, t.group.CommitAsLeader(ctx, entry.Floor{To: floor})
	case r.Trimmed == r.Floor && r.Horizon < r.Trimmed.Version && time.Since(t.lastSweep) >= retentionRetry && r.Horizon < t.shippedByAll():
		return false, t.sweep(ctx, r, store.SweepTerms{Lossless: true})
	}
	return false, nil
}

// sweepAged is a lossless sweep of what is past its age: it stops before any owed message that it cannot carry over.
// The floor goes on rising meanwhile, and the sweep is retried until the message is taken or the log reaches its size.
// That may take days, so a retry reads only up to the next cut point.
func (t *retainer) sweepAged(ctx context.Context, r state.Retention) error {
	terms, began := store.SweepTerms{Lossless: true}, time.Now()
	if t.blocked != nil {
		terms.Through = r.Trimmed.Position + 1
	}
	err := t.sweep(ctx, r, terms)
	t.blocked, _ = errors.AsType[*store.BlockedError](err)
	if t.blocked == nil {
		return err
	}
	t.retryBlocked = time.Now().Add(min(max(blockedWaitFactor*time.Since(began), minBlockedWait), maxBlockedWait))
	if owner := t.blocked.Owner; owner != t.loggedOwner {
		t.loggedOwner = owner
		t.logger.Info("keeping the log past its age, since a session or group has yet to get it",
			"owner", owner.Name, "after_position", uint64(t.blocked.After))
	}
	return nil
}

// sweep completes terms, and commits the sweeps. At a damaged message it hands over leadership,
// because another voter's copy is most likely sound. It gives the message up only the second time.
func (t *retainer) sweep(ctx context.Context, r state.Retention, terms store.SweepTerms) error {
	terms.Policy, terms.Shipped, terms.GiveUp = t.config.Retention, t.shippedByAll(), t.damagedAt == r.Trimmed.Position+1
	terms.Commit = func(command entry.Command) error { return t.group.CommitAsLeader(ctx, command) }
	err := t.store.Sweep(terms)
	t.lastSweep = time.Now()
	if _, damaged := errors.AsType[*state.UnreadableError](err); damaged {
		t.logger.Error("retention has met a damaged message; unless another node takes over, it will count as lost", "error", err)
		t.damagedAt = r.Trimmed.Position + 1
		ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
		defer cancel()
		return errors.Join(err, t.group.HandOver(ctx, t.manager.Alive))
	}
	return err
}

// shipped returns, for each member, a version at or below which it will write nothing more. That is
// its highest applied version, since a node ships its origins one after the other, each in version order.
func (r *Replicator) shipped(group *consensus.Group) map[string]ident.Version {
	// The origins are read before the members. A node that joins later stamps above all that is applied by then.
	origins, byNode := r.store.Origins(), map[string]ident.Version{}
	for _, m := range group.Members() {
		byNode[m.ID.Name()] = 0
	}
	for _, o := range origins {
		if version, isMember := byNode[o.Node]; isMember {
			byNode[o.Node] = max(version, o.Version)
		}
	}
	return byNode
}

// shippedByAll is how far the horizon may move: a tombstone must outlast any older write that may still arrive.
func (t *retainer) shippedByAll() ident.Version {
	lowest := ident.Version(math.MaxUint64)
	for _, version := range t.shipped(t.group) {
		lowest = min(lowest, version)
	}
	return lowest
}

func (r *Replicator) holdingHorizon(group *consensus.Group) (names []string) {
	version := r.store.Retention().Trimmed.Version
	for name, shipped := range r.shipped(group) {
		if shipped < version {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// appendWhileIdle appends a no-op when the floor passes all that this node has shipped, so that the horizon can move.
func (r *Replicator) appendWhileIdle(ctx context.Context) {
	for wake.NextTick(ctx, idleCheckEvery) {
		log := r.shipper.Log()
		if last, applied := log.Seqs(); last == applied && r.inQuorum() == nil &&
			r.store.Origin(log.Origin().Incarnation).Version < r.store.Retention().Floor.Version {
			// This fails only if the origin has ended, and the next round uses the new one.
			_ = r.appendNoop(ctx, nil)
		}
	}
}

// logDropped writes one line for a whole commit, which can drop messages of a thousand sessions.
func logDropped(logger *slog.Logger, dropped []state.Dropped) {
	if len(dropped) == 0 {
		return
	}
	var total uint64
	worst := slices.MaxFunc(dropped, func(a, b state.Dropped) int { return cmp.Compare(a.Count, b.Count) })
	for _, d := range dropped {
		total += d.Count
	}
	logger.Warn("retention dropped messages that were owed", "messages", total, "owners", len(dropped),
		"worst", worst.Owner.Name, "worst_messages", worst.Count)
}
