package replication

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/internal/wake"
	"github.com/braidmq/braidmq/replication/internal/consensus"
	"github.com/braidmq/braidmq/replication/internal/island"
	"github.com/braidmq/braidmq/replication/internal/originlog"
	"github.com/braidmq/braidmq/replication/internal/shipper"
	"github.com/braidmq/braidmq/store"
)

// spacePause is how long a fork that has met a full disk waits before it looks again.
const spacePause = time.Second

var (
	errIsland = errors.New("the node is an island, and this needs a quorum")
	errNoFork = fmt.Errorf("%w, nor become an island", errCutOff)
)

// Site is the clients that a node goes on serving while it is cut off. Its methods must not block.
type Site interface {
	// Cut is called between two commits of the cluster. Until Rejoined, the clients are
	// served from fork, and ForkApplied is called for each of its commits.
	Cut(fork *store.Fork)
	ForkApplied(state.Applied)
	// Rejoined is called between two commits too. The fork is closed afterwards.
	Rejoined(state.Head)
	// Stranded takes its place if the island ends early, and no connection can go on.
	Stranded(head state.Head, cause error)
}

// Fork is the store with this node's own entries, while it is an island, and else nil.
// A read of it fails if the island ends meanwhile.
func (r *Replicator) Fork() *store.Fork { return r.fork.Load() }

// watchLink is watchHealth under local acknowledgement.
func (r *Replicator) watchLink(ctx context.Context, group *consensus.Group, observer Observer, site Site) error {
	for r.awaitIsolation(ctx, group) {
		err := r.serveAsIsland(ctx, site)
		if errors.Is(err, errNoFork) {
			r.health.set(errNoFork)
			r.config.Logger.Error("turning clients away", "error", err)
			observer.Interrupted(errNoFork)
		}
		for errors.Is(err, errNoFork) && !reachesQuorum(ctx, group) && ctx.Err() == nil {
			err = r.serveAsIsland(ctx, site)
		}
		if err != nil && !errors.Is(err, errNoFork) {
			return err
		}
	}
	return nil
}

func reachesQuorum(ctx context.Context, group *consensus.Group) bool {
	ctx, cancel := context.WithTimeout(ctx, islandStalled)
	defer cancel()
	return shipper.Commit(ctx, group, entry.Barrier{}) == nil
}

// awaitIsolation also finds when a node that is starting has caught up. One that has a
// backlog to ship first serves as an island meanwhile.
func (r *Replicator) awaitIsolation(ctx context.Context, group *consensus.Group) bool {
	var (
		watch    = linkWatch{Replicator: r, group: group}
		starting time.Duration
		index    = r.config.Store.Head().Index
	)
	for !r.hasCaughtUp() {
		select {
		case <-r.shipper.Shipping():
			continue
		case <-time.After(healthEvery):
		case <-ctx.Done():
			return false
		}
		leaderless, _ := watch.look()
		if head := r.config.Store.Head().Index; head != index && r.unshipped().Entries == 0 {
			starting, index = 0, head
		}
		// A node that has never been part of its cluster has no state to serve from.
		if starting += healthEvery; index > 0 && (leaderless >= islandLeaderless || starting >= islandStalled) {
			return true
		}
	}
	r.becomeReady()
	return watch.await(ctx, islandLeaderless, islandStalled)
}

func (r *Replicator) hasCaughtUp() bool {
	select {
	case <-r.shipper.Shipping():
		return true
	default:
		return false
	}
}

// serveAsIsland returns once the node has rejoined its cluster, or with errNoFork.
func (r *Replicator) serveAsIsland(ctx context.Context, site Site) error {
	r.tidying.Lock()
	defer r.tidying.Unlock()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	i, err := r.cut(ctx, site, stop)
	if err != nil {
		return fmt.Errorf("%w: %w", errNoFork, err)
	}
	if err = i.Load(ctx); err == nil {
		r.health.set(errIsland)
		r.config.Logger.Warn("cut off from the quorum; serving as an island", "position", uint64(i.Island.Base))
		err = i.Follow(ctx)
	}
	if err = r.rejoin(i, site, err); errors.Is(err, context.Canceled) || errors.Is(err, errSealed) || errors.Is(err, originlog.ErrClosed) {
		err = nil
	}
	return errors.Join(err, i.Close())
}

func (r *Replicator) cut(ctx context.Context, site Site, stop context.CancelCauseFunc) (*island.Island, error) {
	r.applying.Lock()
	defer r.applying.Unlock()
	leftovers, logs := r.shipper.Backlog()
	for ; len(logs) > 1; logs = logs[1:] { // sealed by someone else, and not yet rescued
		leftovers = append(leftovers, logs[0].End())
	}
	if len(logs) == 0 {
		return nil, originlog.ErrClosed
	}
	i, err := island.Open(island.Config{
		Store: r.config.Store, Leftovers: leftovers, Log: logs[0], Applied: site.ForkApplied,
		AwaitSpace: func() {
			for wake.After(ctx, spacePause) && r.shelf.DiskIsFull() {
				continue
			}
		},
	})
	if err != nil {
		return nil, err
	}
	r.leaveIsland = func() { stop(errSealed) }
	r.fork.Store(i.Fork)
	site.Cut(i.Fork)
	return i, nil
}

// rejoin hands the clients back to the cluster, or ends their connections if cause is not nil.
func (r *Replicator) rejoin(i *island.Island, site Site, cause error) error {
	r.applying.Lock()
	defer r.applying.Unlock()
	if cause == nil && r.config.Store.Origin(i.Own()).Sealed {
		cause = errSealed
	} else if cause == nil {
		cause = i.Finish()
	}
	r.fork.Store(nil)
	r.leaveIsland = nil
	if cause != nil {
		r.health.set(errCutOff)
		site.Stranded(r.config.Store.Head(), errCutOff)
		return cause
	}
	site.Rejoined(r.config.Store.Head())
	r.health.set(nil)
	r.config.Logger.Info("rejoined the cluster, which has all that the island had", "position", uint64(r.config.Store.Head().Position))
	return nil
}
