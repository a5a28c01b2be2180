package replication

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/island"
	"github.com/braidmq/braidmq/replication/internal/membership"
	"github.com/braidmq/braidmq/replication/internal/originlog"
	"github.com/braidmq/braidmq/replication/internal/shipper"
	"github.com/braidmq/braidmq/store"
)

// Under local acknowledgement, a node that is cut off becomes an island. It forks its store, applies
// its own origin log to the fork, and serves its clients from there. The shipper knows nothing of
// the fork: when the link returns, the cluster applies the same entries, and once it has them all
// the clients are switched back. A restart builds the fork again, so no origin log is trimmed meanwhile.

const (
	// These take the place of leaderlessLimit and stalledLimit. They are shorter, because an island
	// costs its clients little, and they get none of each other's messages until it begins.
	islandLeaderless = 2 * time.Second
	islandStalled    = 5 * time.Second
	// spacePause is how often a fork checks a full disk for space.
	spacePause = time.Second
)

var (
	errIsland = errors.New("the node is an island, and this needs a quorum")
	errNoFork = fmt.Errorf("%w, nor become an island", errCutOff)
)

// Site is the clients that a node goes on serving while it is cut off. Its methods must not block.
type Site interface {
	// Cut is called between two commits of the cluster, when the island begins. Until Rejoined, the
	// clients are served from fork, and ForkApplied is called for each of its commits.
	Cut(fork *store.Fork)
	ForkApplied(state.Applied)
	// Rejoined is called between two commits too, when the island ends. The fork is closed afterwards.
	Rejoined(state.Head)
	// Stranded is called instead of Rejoined if the island ends early. No connection can then go on.
	Stranded(head state.Head, cause error)
}

type islandState struct {
	fork atomic.Pointer[store.Fork]
	// cancel is nil unless the node is an island. Replicator.applying guards it.
	cancel context.CancelCauseFunc
	// earlier is how far the last island of this run got. Replicator.trimming guards it.
	earlier island.LogPoint
}

// end ends the island early, if there is one. Its caller holds Replicator.applying.
func (s *islandState) end(cause error) {
	if s.cancel != nil {
		s.cancel(cause)
	}
}

// Fork is the store from which an island serves, or nil. A read of it fails if the island ends meanwhile.
func (r *Replicator) Fork() *store.Fork { return r.island.fork.Load() }

func (r *Replicator) isIsland() bool { return r.Fork() != nil }

// watchIsolation takes the place of watchHealth under local acknowledgement. It makes the node an
// island whenever it is cut off.
//
// A node that stopped as an island starts as one, and raises raftMayStart only after it has forked.
// Once the store has caught up, it no longer has the connections whose wills that island must publish.
func (r *Replicator) watchIsolation(ctx context.Context, observer Observer, site Site, raftMayStart wake.Signal) (err error) {
	isolated := r.nodeFile.SyncState() == membership.Island && r.store.Head().Index > 0
	if !isolated {
		raftMayStart.Raise()
	}
	for ctx.Err() == nil {
		if !isolated {
			isolated, err = r.awaitIsolation(ctx)
		}
		if !isolated {
			return err
		}
		r.setSyncState(membership.Island)
		err := r.serveAsIsland(ctx, site, raftMayStart)
		switch {
		case errors.Is(err, errNoFork):
			if !errors.Is(r.health.get(), errNoFork) {
				r.health.set(errNoFork)
				r.logger.Error("turning clients away", "error", err)
				observer.Interrupted(errNoFork)
			}
			isolated = !r.reachesQuorum(ctx)
		case errors.Is(err, errDamaged): // The node is still cut off, so it forks again.
		case err != nil:
			return err
		default:
			isolated = false
		}
	}
	return nil
}

// awaitIsolation makes the node ready once it has caught up, and waits until it is cut off. A node
// that is starting counts as cut off if it has a state to serve, and either finds no leader or does
// not catch up in time, as when it has a backlog to ship.
func (r *Replicator) awaitIsolation(ctx context.Context) (isolated bool, _ error) {
	var (
		watch    = linkWatch{Replicator: r}
		starting time.Duration
		index    = r.store.Head().Index
		hasState = index > 0 && r.nodeFile.SyncState() != membership.NeverCaughtUp
	)
	for !isClosed(r.shipper.CaughtUp()) {
		select {
		case <-r.shipper.CaughtUp():
			continue
		case <-time.After(healthEvery):
		case <-ctx.Done():
			return false, nil
		}
		leaderless, _ := watch.check()
		if head := r.store.Head().Index; head != index && r.unshipped().Entries == 0 {
			starting, index = 0, head // A node with nothing to ship may take as long as it makes progress.
		}
		starting += healthEvery
		if hasState && (leaderless >= islandLeaderless || starting >= islandStalled) {
			return true, nil
		}
	}
	if err := r.becomeReady(); err != nil {
		return false, err
	}
	return watch.awaitCutOff(ctx, islandLeaderless, islandStalled), nil
}

// serveAsIsland returns once the node has rejoined its cluster, or the island has ended early. Of its
// errors, errNoFork and errDamaged are not fatal. It raises forked once it has tried to fork.
func (r *Replicator) serveAsIsland(ctx context.Context, site Site, forked wake.Signal) error {
	r.trimming.Lock()
	defer r.trimming.Unlock()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	i, err := r.startIsland(ctx, site, cancel)
	forked.Raise()
	if err != nil {
		return fmt.Errorf("%w: %w", errNoFork, err)
	}
	if err = i.Load(ctx); err == nil {
		r.health.set(errIsland)
		r.logger.Warn("cut off from the quorum; serving as an island", "position", uint64(i.Island.Base))
		err = i.Follow(ctx)
	}
	err = r.rejoin(ctx, i, site, err)
	if errors.Is(err, context.Canceled) || errors.Is(err, errSealed) || errors.Is(err, originlog.ErrClosed) {
		err = nil
	}
	r.island.earlier = i.Reached()
	cancel(nil) // Close would otherwise wait for a flush that waits for space.
	if err := i.Close(); err != nil {
		r.logger.Warn("cannot remove the island's fork; the next start will", "error", err)
	}
	return err
}

func (r *Replicator) startIsland(ctx context.Context, site Site, cancel context.CancelCauseFunc) (*island.Island, error) {
	if r.originDir.DiskIsNearlyFull() { // A fork that waited for space would hold up the cluster's commits.
		return nil, syscall.ENOSPC
	}
	r.applying.Lock()
	defer r.applying.Unlock()
	ended, logs := r.shipper.Backlog()
	if len(logs) == 0 {
		return nil, originlog.ErrClosed
	}
	log := logs[len(logs)-1]
	for _, sealed := range logs[:len(logs)-1] { // Someone else has sealed these, and they are not yet finished.
		ended = append(ended, sealed.End())
	}
	i, err := island.Open(island.Config{
		Store: r.store, EndedLogs: ended, Log: log, PreviousIsland: r.island.earlier,
		Applied: func(applied state.Applied) {
			if log.NoteLost(r.Fork().Origin(log.Origin().Incarnation).Lost) {
				cancel(errDamaged)
			}
			// After a lost entry the connections are about to end, and must be told nothing more.
			// One that lost a subscribe would take the next subscribe's answer for that one's.
			if !errors.Is(context.Cause(ctx), errDamaged) {
				site.ForkApplied(applied)
			}
		},
		AwaitSpace: func() {
			for wake.Sleep(ctx, spacePause) && r.originDir.DiskIsNearlyFull() {
				continue
			}
		},
	})
	if err != nil {
		return nil, err
	}
	r.island.cancel = cancel
	r.island.fork.Store(i.Fork)
	site.Cut(i.Fork)
	return i, nil
}

// rejoin switches the site back to the cluster's store, between two commits. If the island has ended
// early, it ends the site's connections instead, and returns the cause.
func (r *Replicator) rejoin(ctx context.Context, i *island.Island, site Site, cause error) error {
	r.applying.Lock()
	defer r.applying.Unlock()
	cause = cmp.Or(cause, context.Cause(ctx))
	if cause == nil && r.store.Origin(i.Incarnation()).Sealed {
		cause = errSealed
	} else if cause == nil {
		cause = i.Finish()
	}
	r.island.fork.Store(nil)
	r.island.cancel = nil
	if cause != nil {
		forClients := errCutOff // Any other cause is only for the operator.
		if errors.Is(cause, errDamaged) || errors.Is(cause, errSealed) {
			forClients = cause
		}
		r.health.set(errCutOff)
		site.Stranded(r.store.Head(), forClients)
		return cause
	}
	site.Rejoined(r.store.Head())
	r.health.set(nil)
	r.logger.Info("rejoined the cluster, which has all that the island had", "position", uint64(r.store.Head().Position))
	return nil
}

func (r *Replicator) reachesQuorum(ctx context.Context) bool {
	group := r.group.Load()
	if group == nil {
		wake.Sleep(ctx, islandLeaderless)
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, islandStalled)
	defer cancel()
	return shipper.Commit(ctx, group, entry.Barrier{}) == nil
}

// localProblem turns a problem of the node's health into why it cannot acknowledge locally, or nil.
func (r *Replicator) localProblem(problem error) error {
	if problem == nil || errors.Is(problem, errIsland) {
		return r.originDir.Problem()
	}
	if errors.Is(problem, errNoFork) { // A full disk is the likely cause.
		return cmp.Or(r.originDir.Problem(), problem)
	}
	return problem
}

func (r *Replicator) setSyncState(s membership.SyncState) {
	if err := r.nodeFile.SetSyncState(s); err != nil {
		r.logger.Warn("cannot record whether this node is an island", "error", err)
	}
}
