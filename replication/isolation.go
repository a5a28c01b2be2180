package replication

import (
	"context"
	"errors"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/membership"
	"github.com/braidmq/braidmq/replication/internal/shipper"
)

// watchLink is watchHealth under local acknowledgement. It raises decided once Raft may
// move the store: a node that ended as an island goes on as one, from where it was. Only
// that fork still has the connections whose wills are owed.
func (r *Replicator) watchLink(ctx context.Context, observer Observer, site Site, decided wake.Signal) (err error) {
	isolated := r.directory.Standing() == membership.Island && r.config.Store.Head().Index > 0
	if !isolated {
		decided.Raise()
	}
	for ctx.Err() == nil {
		if !isolated {
			if isolated, err = r.awaitIsolation(ctx); !isolated {
				return err
			}
		}
		r.setStanding(membership.Island)
		switch err := r.serveAsIsland(ctx, site, decided); {
		case errors.Is(err, errNoFork):
			if !errors.Is(r.health.get(), errNoFork) {
				r.health.set(errNoFork)
				r.config.Logger.Error("turning clients away", "error", err)
				observer.Interrupted(errNoFork)
			}
			isolated = !r.reachesQuorum(ctx)
		case errors.Is(err, errDamaged): // the link is no better for that
		case err != nil:
			return err
		default:
			isolated = false
		}
	}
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

// awaitIsolation also finds when a node that is starting has caught up. One that has a
// backlog to ship first serves as an island meanwhile.
func (r *Replicator) awaitIsolation(ctx context.Context) (isolated bool, _ error) {
	var (
		watch    = linkWatch{Replicator: r}
		starting time.Duration
		index    = r.config.Store.Head().Index
		hasState = index > 0 && r.directory.Standing() != membership.Newcomer
	)
	for !r.hasCaughtUp() {
		select {
		case <-r.shipper.Shipping():
			continue
		case <-time.After(healthEvery):
		case <-ctx.Done():
			return false, nil
		}
		leaderless, _ := watch.look()
		if head := r.config.Store.Head().Index; head != index && r.unshipped().Entries == 0 {
			starting, index = 0, head
		}
		if starting += healthEvery; hasState && (leaderless >= islandLeaderless || starting >= islandStalled) {
			return true, nil
		}
	}
	if err := r.becomeReady(); err != nil {
		return false, err
	}
	return watch.await(ctx, islandLeaderless, islandStalled), nil
}
