package replication

import (
	"context"
	"errors"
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
	// retentionRetry is how long retention waits after a failure, and between tries to
	// move only the horizon, which a delayed will can hold back unseen.
	retentionRetry = 2 * time.Second
	pulseEvery     = 500 * time.Millisecond
	// After a sweep that was blocked, the next waits blockedRest times as long as that took,
	// within these bounds.
	blockedRest      = 20
	leastBlockedRest = time.Second
	mostBlockedRest  = time.Minute
)

// retainer moves the floor and sweeps below it, while this node leads.
type retainer struct {
	*Replicator
	group *consensus.Group
	// triedHorizon is when the last sweep ended.
	triedHorizon time.Time
	// stuckAt is where the log started when a sweep last met damage, plus one.
	stuckAt ident.Position
	// blocked is why the last sweep has left part of the log below the floor, or nil.
	// The next try is at retryBlocked.
	blocked      *store.BlockedError
	retryBlocked time.Time
	// named is the last owner that was logged as blocking, until the sweeps have caught up.
	named entry.Owner
}

func (r *Replicator) retain(ctx context.Context, group *consensus.Group) {
	t := retainer{Replicator: r, group: group}
	for wake.NextTick(ctx, tickEvery) {
		var err error
		for more := true; more && err == nil && group.Leads(); {
			more, err = t.step(ctx)
		}
		if err != nil && ctx.Err() == nil && group.Leads() {
			r.config.Logger.Error("retention has failed, and will try again", "error", err)
			wake.Sleep(ctx, retentionRetry)
		}
	}
}

// step reports whether it did something that may leave more to do. Only the log's size
// lets a sweep drop what is owed.
func (t *retainer) step(ctx context.Context) (more bool, err error) {
	st, policy, now := t.config.Store, t.config.Retention, t.config.Store.Now()
	floor, err := st.NextFloor(policy, now)
	if err != nil {
		return false, err
	}
	excess, err := st.Excess(policy)
	r, rise := st.Retention(), floor.Position != 0
	due := r.Trimmed != r.Floor && (rise || store.SweepDue(r, policy) <= now)
	if r.Trimmed == r.Floor {
		t.blocked, t.named = nil, entry.Owner{}
	}
	switch {
	case err != nil:
		return false, err
	case excess != 0 && (due || excess < r.Floor.Position):
		return true, t.sweep(ctx, r, store.SweepTerms{Through: excess, Room: store.RoomForOwed(r, policy)})
	case due && (t.blocked == nil || time.Now().After(t.retryBlocked)):
		return true, t.sweepAged(ctx, r)
	case rise:
		return true, t.group.Decide(ctx, entry.Floor{To: floor})
	case r.Trimmed == r.Floor && r.Horizon < r.Trimmed.Version && time.Since(t.triedHorizon) >= retentionRetry && r.Horizon < t.shippedByAll():
		return false, t.sweep(ctx, r, store.SweepTerms{Lossless: true})
	}
	return false, nil
}

// sweepAged drops nothing that is owed. A session may block it for days, so a further try reads
// only up to the next mark.
func (t *retainer) sweepAged(ctx context.Context, r state.Retention) error {
	terms, began := store.SweepTerms{Lossless: true}, time.Now()
	if t.blocked != nil {
		terms.Through = r.Trimmed.Position + 1
	}
	err := t.sweep(ctx, r, terms)
	if t.blocked, _ = errors.AsType[*store.BlockedError](err); t.blocked == nil {
		return err
	}
	t.retryBlocked = time.Now().Add(min(max(blockedRest*time.Since(began), leastBlockedRest), mostBlockedRest))
	if owner := t.blocked.Owner; owner != t.named {
		t.named = owner
		t.config.Logger.Info("keeping the log past its age, since a session or group has yet to get it",
			"owner", owner.Name, "after_position", uint64(t.blocked.After))
	}
	return nil
}

// sweep fills in the rest of terms. It gives up an unreadable message only after another voter
// has had the chance to lead, whose copy is most likely sound.
func (t *retainer) sweep(ctx context.Context, r state.Retention, terms store.SweepTerms) error {
	terms.Policy, terms.Shipped, terms.GiveUp = t.config.Retention, t.shippedByAll(), t.stuckAt == r.Trimmed.Position+1
	terms.Commit = func(command entry.Command) error { return t.group.Decide(ctx, command) }
	err := t.config.Store.Sweep(terms)
	t.triedHorizon = time.Now()
	if _, damaged := errors.AsType[*state.UnreadableError](err); damaged {
		t.config.Logger.Error("retention has met a damaged message; unless another node takes over, it will count as lost", "error", err)
		t.stuckAt = r.Trimmed.Position + 1
		ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
		defer cancel()
		return errors.Join(err, t.group.HandOver(ctx, t.agent.Alive))
	}
	return err
}

// shipped is, for each member, a version that it will write nothing at or below: a node
// ships its origins one after the other, and each in version order.
func (r *Replicator) shipped(group *consensus.Group) map[string]ident.Version {
	// Read before the seats. A node that joins later stamps above all that is applied by then.
	origins, byNode := r.config.Store.Origins(), map[string]ident.Version{}
	for _, seat := range group.Seats() {
		byNode[seat.ID.Name()] = 0
	}
	for _, o := range origins {
		if version, seated := byNode[o.Node]; seated {
			byNode[o.Node] = max(version, o.Version)
		}
	}
	return byNode
}

func (t *retainer) shippedByAll() ident.Version {
	lowest := ident.Version(math.MaxUint64)
	for _, version := range t.shipped(t.group) {
		lowest = min(lowest, version)
	}
	return lowest
}

// behind names the members that have not shipped past version.
func (r *Replicator) behind(group *consensus.Group, version ident.Version) (names []string) {
	for name, shipped := range r.shipped(group) {
		if shipped < version {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// pulse lets tombstones be collected while this node has nothing to ship.
func (r *Replicator) pulse(ctx context.Context) {
	for wake.NextTick(ctx, pulseEvery) {
		log := r.shipper.Log()
		if last, applied := log.Marks(); last == applied && r.inQuorum() == nil &&
			r.config.Store.Origin(log.Origin().Incarnation).Version < r.config.Store.Retention().Floor.Version {
			// It fails only if the origin has ended, and the next one tries again.
			_ = r.appendPulse(ctx, nil)
		}
	}
}

// logDropped writes one line a commit, which can drop messages of a thousand sessions.
func (r *Replicator) logDropped(dropped []state.Dropped) {
	if len(dropped) == 0 {
		return
	}
	var total uint64
	worst := dropped[0]
	for _, d := range dropped {
		if total += d.Count; d.Count > worst.Count {
			worst = d
		}
	}
	r.config.Logger.Warn("retention dropped messages that were owed", "messages", total, "owners", len(dropped),
		"worst", worst.Owner.Name, "worst_messages", worst.Count)
}
