package replication

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/island"
	"github.com/braidmq/braidmq/replication/internal/originlog"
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

// serveAsIsland returns once the node has rejoined its cluster, or the island has ended early.
// Of its errors, errNoFork and errDamaged are not fatal. It raises decided after the cut.
func (r *Replicator) serveAsIsland(ctx context.Context, site Site, decided wake.Signal) error {
	r.tidying.Lock()
	defer r.tidying.Unlock()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	i, err := r.cut(ctx, site, stop)
	if decided.Raise(); err != nil {
		return fmt.Errorf("%w: %w", errNoFork, err)
	}
	if err = i.Load(ctx); err == nil {
		r.health.set(errIsland)
		r.config.Logger.Warn("cut off from the quorum; serving as an island", "position", uint64(i.Island.Base))
		err = i.Follow(ctx)
	}
	if err = r.rejoin(ctx, i, site, err); errors.Is(err, context.Canceled) || errors.Is(err, errSealed) || errors.Is(err, originlog.ErrClosed) {
		err = nil
	}
	r.islandMark = i.Mark()
	stop(nil) // or Close would wait for a flush that waits for space
	if err := i.Close(); err != nil {
		r.config.Logger.Warn("cannot remove the island's fork; the next start will", "error", err)
	}
	return err
}

func (r *Replicator) cut(ctx context.Context, site Site, stop context.CancelCauseFunc) (*island.Island, error) {
	if r.shelf.SpareIsGone() { // a fork that waited for space would hold up the cluster's commits
		return nil, syscall.ENOSPC
	}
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
		Store: r.config.Store, Leftovers: leftovers, Log: logs[0], Earlier: r.islandMark,
		Applied: func(applied state.Applied) {
			if logs[0].Forsake(r.Fork().Origin(logs[0].Origin().Incarnation).Lost) {
				stop(errDamaged)
			}
			// The connections are about to end, and must hear nothing that follows a lost entry.
			// One that lost a subscribe would take the next one's answer for it.
			if !errors.Is(context.Cause(ctx), errDamaged) {
				site.ForkApplied(applied)
			}
		},
		AwaitSpace: func() {
			for wake.Sleep(ctx, spacePause) && r.shelf.SpareIsGone() {
				continue
			}
		},
	})
	if err != nil {
		return nil, err
	}
	r.leaveIsland = stop
	r.fork.Store(i.Fork)
	site.Cut(i.Fork)
	return i, nil
}

// rejoin hands the clients back to the cluster, or ends their connections if cause is not nil.
func (r *Replicator) rejoin(ctx context.Context, i *island.Island, site Site, cause error) error {
	r.applying.Lock()
	defer r.applying.Unlock()
	if cause = cmp.Or(cause, context.Cause(ctx)); cause == nil && r.config.Store.Origin(i.Own()).Sealed {
		cause = errSealed
	} else if cause == nil {
		cause = i.Finish()
	}
	r.fork.Store(nil)
	r.leaveIsland = nil
	if cause != nil {
		told := errCutOff // any other cause is for the operator
		if errors.Is(cause, errDamaged) || errors.Is(cause, errSealed) {
			told = cause
		}
		r.health.set(errCutOff)
		site.Stranded(r.config.Store.Head(), told)
		return cause
	}
	site.Rejoined(r.config.Store.Head())
	r.health.set(nil)
	r.config.Logger.Info("rejoined the cluster, which has all that the island had", "position", uint64(r.config.Store.Head().Position))
	return nil
}
