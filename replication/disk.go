package replication

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/store"
)

const (
	diskEvery = 100 * time.Millisecond
	// A full disk counts as having space again once a file of probeBytes fits. Asking the file system
	// would miss a quota, and a node that went on at the first free byte would stop again at once.
	probeFile  = "probe.tmp"
	probeBytes = 4 * limits.MiB
	probeEvery = 500 * time.Millisecond

	firstScrub = 2 * time.Second
	scrubEvery = 24 * time.Hour
	scrubRetry = 10 * time.Minute
)

var (
	errDiskFull    = errors.New("the disk is full, so this node acknowledges nothing until there is space")
	errStoppedFull = errors.New("the node was stopped while its disk was full")
)

func (r *Replicator) diskProblem() error {
	switch {
	case r.diskFull.Load():
		return errDiskFull
	case r.raftLog.AwaitsSnapshot():
		return store.ErrDiscarded
	}
	return nil
}

// watchDisk returns the error after which the node cannot go on. A full disk only takes it out of service for a time.
func (r *Replicator) watchDisk(ctx context.Context, observer Observer) error {
	r.removeProbe()
	originFull, discarded := false, false
	for probed := time.Now(); wake.NextTick(ctx, diskEvery); {
		discarded = r.interruptIfDiscarded(observer, discarded)
		// The origin log stops before the disk is quite full, so that the Raft log can go on and free
		// it. A publisher whose write waits there would otherwise hang for as long as that lasts.
		wasFull := originFull
		originFull = r.originDir.Problem() != nil && r.originDir.DiskIsNearlyFull()
		if originFull && !wasFull {
			r.interruptAsFull(observer)
		}
		switch fatal, full := r.diskErrors(); {
		case fatal != nil:
			return fatal
		case full == nil:
		case !r.diskFull.Load():
			r.diskFull.Store(true)
			r.raftLog.SetFull(full)
			r.logger.Error("the disk is full; turning clients away until there is space", "error", full)
			probed = time.Now()
			r.interruptAsFull(observer)
		case time.Since(probed) >= probeEvery && r.storeError() == nil:
			probed = time.Now()
			if err := r.probe(); !fsutil.IsFull(err) { // A real write will report any other error.
				r.raftLog.SetFull(nil)
				r.diskFull.Store(false)
				r.logger.Info("the disk has space again")
			}
		}
	}
	return nil
}

func (r *Replicator) diskErrors() (fatal, full error) {
	fatal, full = r.raftLog.Err(), r.raftLog.Full()
	err := r.storeError()
	if fsutil.IsFull(err) {
		return fatal, cmp.Or(full, err)
	}
	return cmp.Or(fatal, err), full
}

// storeError is the store's error, unless that is damage and this node is the only voter. No quorum
// could rebuild such a node, so it serves what it can still read, and stops only when it cannot apply.
func (r *Replicator) storeError() error {
	err := r.store.Trouble()
	switch group := r.group.Load(); {
	case !errors.Is(err, damage.Err):
		return err
	case group == nil: // It is too early to tell.
	case r.toleratedDamage.Load() != nil: // The node goes on when its replacement gets a vote, which needs it for a quorum.
	case !group.IsOnlyVoter():
		return err
	case r.toleratedDamage.CompareAndSwap(nil, &err):
		r.logger.Error("the store is damaged, and this is the only voter: it goes on, and whatever needs the damaged part gets an error", "error", err)
	}
	return nil
}

// interruptIfDiscarded ends every connection once the store has been deleted for a snapshot, and any island, whose fork
// would keep those files on the disk. done is what it returned last time.
func (r *Replicator) interruptIfDiscarded(observer Observer, done bool) bool {
	if !r.raftLog.AwaitsSnapshot() {
		return false
	}
	// This must not wait for the lock. An install holds it until watchDisk finds space again.
	if done && !r.isIsland() || !r.applying.TryLock() {
		return done
	}
	defer r.applying.Unlock()
	if !done {
		r.logger.Warn("the disk has no room for a snapshot beside the store, so the store is deleted; turning clients away until a snapshot is installed")
	}
	observer.Interrupted(store.ErrDiscarded)
	r.island.end(fmt.Errorf("%w: %w", errNoFork, store.ErrDiscarded))
	return true
}

// interruptAsFull ends every connection, except on an island, whose subscribers can go on.
func (r *Replicator) interruptAsFull(observer Observer) {
	if !r.isIsland() {
		observer.Interrupted(errDiskFull)
	}
}

func (r *Replicator) probe() error {
	file, err := r.config.Host.FS.Create(r.config.path(probeFile), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	defer r.removeProbe()
	noise := make([]byte, probeBytes) // Random bytes cannot be compressed by the file system.
	rand.Read(noise)
	_, err = file.Write(noise)
	return errors.Join(err, file.Sync(), file.Close())
}

func (r *Replicator) removeProbe() {
	_ = r.config.Host.FS.Remove(r.config.path(probeFile)) // Usually there is none.
}

// scrub finds damage to data that nobody reads, while the other nodes' copies are still sound.
func (r *Replicator) scrub(ctx context.Context) {
	for pause := firstScrub; wake.Sleep(ctx, pause); {
		err := r.raftLog.Verify(ctx)
		if err == nil {
			err = r.store.Verify(ctx)
		}
		pause = scrubEvery
		switch {
		case errors.Is(err, damage.Err): // watchDisk sees it too, and decides what follows.
		case err == nil:
			r.logger.Info("checked the data directory, and found no damage")
		case ctx.Err() == nil:
			r.logger.Warn("cannot check the data directory; will try again", "error", err)
			pause = scrubRetry
		}
	}
}

// stopWaiting fails the writes that wait for space, so that the node can stop. That loses nothing,
// because whatever was acknowledged is in a log. asked means that the stop is not due to a failure.
func (r *Replicator) stopWaiting(asked bool) {
	if _, full := r.diskErrors(); full != nil && asked {
		r.fail(errStoppedFull)
	}
	r.raftLog.StopWaiting()
	r.store.StopWaiting()
}

// explain turns the error of a run into what Run returns. Damage comes first, since it may have caused the others.
func (r *Replicator) explain(err error) error {
	c := r.config
	for _, cause := range []error{r.raftLog.Err(), r.storeError(), err} {
		if errors.Is(cause, damage.Err) {
			if err := damage.Record(c.Host.FS, c.Dir, cause); err != nil {
				c.Logger.Warn("cannot note the damage in the data directory", "error", err)
			}
			return damage.Explain(c.Dir, cause)
		}
	}
	if errors.Is(context.Cause(r.failed), errStoppedFull) {
		c.Logger.Warn("stopping with the disk full; the next start needs some space")
		return nil
	}
	return err
}
