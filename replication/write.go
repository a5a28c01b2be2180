package replication

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/originlog"
	"github.com/braidmq/braidmq/replication/internal/shipper"
	"github.com/braidmq/braidmq/store"
)

var (
	errSnapshot = errors.New("this node fell behind and was restored from a snapshot")
	errSealed   = errors.New("the cluster has sealed this node's origin")
	errDamaged  = errors.New("this node's disk has lost entries of its origin log")
)

// writer is both ends of a node's writes: it takes entries into the origin log, and acknowledges them
// once they are applied. It knows nothing of Raft, so Replicator and Simulated can share it.
type writer struct {
	store    *store.Store
	logger   *slog.Logger
	clock    *clusterClock
	versions *ident.Clock
	splitter *originlog.Splitter
	meters   stats.Replication
	// shipper has the origin log. The writer's owner sets it, before any other use.
	shipper *shipper.Shipper
	// originFailed is called after the Observer has been told that the origin is sealed or has lost entries.
	originFailed func(cause error)
}

func newWriter(st *store.Store, wall func() time.Time, logger *slog.Logger) *writer {
	w := &writer{store: st, logger: logger, clock: newClusterClock(wall, st.Now), splitter: originlog.NewSplitter(), originFailed: func(error) {}}
	w.versions = ident.NewClock(w.clock.versionTime)
	w.versions.Observe(st.Head().Version)
	return w
}

// AppendFor adds an entry to the origin log. While that is busy, accounts take turns, and the one that
// has written least goes first.
//
// acknowledge, if not nil, is called once the entry is applied. For a publish that does not await the
// quorum, it is called once the entry is on the local disk. It is never called for a fenced entry,
// and must not block.
func (w *writer) AppendFor(ctx context.Context, account *fair.Account, e entry.Entry, acknowledge func()) error {
	log := w.shipper.Log()
	if e.Epoch.Origin != log.Origin().Incarnation {
		return errSealed // A connection does not outlive its origin.
	}
	if originlog.IsLarge(e) && w.store.Rules() >= ruleset.Level2 {
		return w.splitter.Append(ctx, log, account, e, acknowledge)
	}
	return log.AppendFor(ctx, account, e, acknowledge)
}

// Append is AppendFor for a caller that has only this one entry.
func (w *writer) Append(ctx context.Context, e entry.Entry, acknowledge func()) error {
	return w.AppendFor(ctx, new(fair.Account), e, acknowledge)
}

// TryTurn reports whether it is the account's turn to append a progress or a disconnect of about this
// cost. Such an entry takes its turn before it is made, and AppendFor does not hold it back.
func (w *writer) TryTurn(account *fair.Account, cost int) bool {
	return w.shipper.Log().TryTurn(account, cost)
}

// AwaitTurn waits for that turn, or until ctx ends. The account is nil if no client waits for the entry.
func (w *writer) AwaitTurn(ctx context.Context, account *fair.Account, cost int) {
	w.shipper.Log().AwaitTurn(ctx, account, cost)
}

// NewEpoch returns the epoch of a new connection on this node, which is later than previous.
func (w *writer) NewEpoch(previous ident.Epoch) ident.Epoch {
	w.versions.Observe(previous.Version)
	return ident.Epoch{Version: w.versions.Next(), Origin: w.origin().Incarnation}
}

func (w *writer) origin() ident.Origin { return w.shipper.Log().Origin() }

// Barrier returns once this node has applied all that the cluster had committed, and all that this
// node had appended, at the call. It appends a no-op, so barriers share commits as other entries do.
func (w *writer) Barrier(ctx context.Context) error {
	applied := wake.NewSignal()
	if err := w.appendNoop(ctx, applied.Raise); err != nil {
		return err
	}
	if !wake.Await(ctx, applied) {
		return context.Cause(ctx)
	}
	return nil
}

func (w *writer) appendNoop(ctx context.Context, applied func()) error {
	return w.Append(ctx, entry.Entry{Epoch: w.NewEpoch(ident.Epoch{}), Op: new(entry.Noop)}, applied)
}

// applied acknowledges this node's entries in a commit, and passes the commit to the observer.
func (w *writer) applied(applied state.Applied, observer Observer) {
	w.versions.Observe(applied.Head.Version)
	w.meters.Applied.Add(&applied.Counts)
	own := w.origin().Incarnation
	var (
		fenced  []ident.Seq
		dropped []state.Dropped
	)
	for _, event := range applied.Events {
		switch e := event.(type) {
		case state.Fenced:
			if e.Origin == own {
				fenced = append(fenced, e.Seq)
			}
		case state.Dropped:
			dropped = append(dropped, e)
		case state.Sealed:
			if len(e.Lost) > 0 {
				w.logger.Warn("origin was sealed with entries missing", "origin", e.Origin.String(), "missing", e.Lost.Count())
			}
		}
	}
	logDropped(w.logger, dropped)
	logSkipped(w.logger, applied.Skipped)
	w.acknowledge(fenced, observer)
	observer.Applied(applied)
}

// installed acknowledges none of the entries that a snapshot covers, since it does not say which were fenced.
func (w *writer) installed(head state.Head, observer Observer) {
	w.logger.Info("installed a snapshot", "position", uint64(head.Position))
	w.versions.Observe(head.Version)
	w.shipper.Log().DropAcks(w.store.Origin(w.origin().Incarnation).AppliedThrough)
	w.acknowledge(nil, observer)
	observer.Interrupted(errSnapshot)
	observer.Applied(state.Applied{Head: head})
}

// acknowledge tells the origin log how far it is applied, and which of those entries were fenced. It
// ends every connection if the origin has lost entries or is sealed.
func (w *writer) acknowledge(fenced []ident.Seq, observer Observer) {
	log := w.shipper.Log()
	origin := w.store.Origin(log.Origin().Incarnation)
	cause := errDamaged
	if origin.Sealed { // A seal moves AppliedThrough past lost entries, so it acknowledges nothing.
		if !w.shipper.ReplaceSealed() {
			return
		}
		w.logger.Warn("this node's origin was sealed; going on as a new incarnation", "origin", origin.String())
		cause = errSealed
	} else {
		log.Applied(origin.AppliedThrough, fenced)
		if !log.NoteLost(origin.Lost) {
			return
		}
	}
	observer.Interrupted(cause)
	w.originFailed(cause)
}
