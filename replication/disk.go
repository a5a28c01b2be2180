package replication

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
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
	// A full disk has room again once a file of probeBytes fits. Asking the file system would
	// miss a quota, and going on at the first free byte would stop again at once.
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

// diskProblem is errDiskFull, store.ErrDiscarded or nil.
func (r *Replicator) diskProblem() error {
	switch {
	case r.diskFull.Load():
		return errDiskFull
	case r.raftLog.AwaitsSnapshot():
		return store.ErrDiscarded
	}
	return nil
}

// storeTrouble leaves out damage to the only voter's store. No quorum could rebuild that node,
// so it serves what it can still read, and stops only when it cannot apply.
func (r *Replicator) storeTrouble() error {
	trouble := r.config.Store.Trouble()
	switch group := r.group.Load(); {
	case !errors.Is(trouble, damage.Err):
		return trouble
	case group == nil: // too early to tell
	case r.damageBorne.Load() != nil: // also once it shares the vote with an heir, who needs it for a quorum
	case !group.IsOnlyVoter():
		return trouble
	case r.damageBorne.CompareAndSwap(nil, &trouble):
		r.config.Logger.Error("the store is damaged, and this is the only voter: it goes on, and whatever needs the damaged part gets an error", "error", trouble)
	}
	return nil
}

// diskTrouble is the damage or the failed write that ends this run, or else the write that lacks space.
func (r *Replicator) diskTrouble() (fatal, full error) {
	fatal, full = r.raftLog.Err(), r.raftLog.Full()
	trouble := r.storeTrouble()
	if fsutil.IsFull(trouble) {
		return fatal, cmp.Or(full, trouble)
	}
	return cmp.Or(fatal, trouble), full
}

// watchDisk returns what the node cannot go on after. A full disk only takes it out of service.
func (r *Replicator) watchDisk(ctx context.Context, observer Observer) error {
	r.removeProbe()
	originFull, turnedAway := false, false
	for probed := time.Now(); wake.NextTick(ctx, diskEvery); {
		turnedAway = r.followDiscard(observer, turnedAway)
		// The origin log lacks space before the Raft log does, which must go on to free it.
		// A publisher whose write is stuck there would wait for as long as that lasts.
		was := originFull
		if originFull = r.shelf.Problem() != nil && r.shelf.SpareIsGone(); originFull && !was {
			r.turnAway(observer)
		}
		switch fatal, full := r.diskTrouble(); {
		case fatal != nil:
			return fatal
		case full == nil:
		case !r.diskFull.Swap(true):
			r.raftLog.SetFull(full)
			r.config.Logger.Error("the disk is full; turning clients away until there is space", "error", full)
			probed = time.Now()
			r.turnAway(observer)
		case time.Since(probed) >= probeEvery && r.storeTrouble() == nil:
			if probed = time.Now(); !fsutil.IsFull(r.probe()) { // a real write will tell of any other fault
				r.raftLog.SetFull(nil)
				r.diskFull.Store(false)
				r.config.Logger.Info("the disk has space again")
			}
		}
	}
	return nil
}

// followDiscard ends every connection once the store has been deleted to make room for a snapshot.
// It ends an island too, whose fork would keep those files on the disk. It is called again and
// again: it reports whether the clients have been turned away, and is given its last result.
func (r *Replicator) followDiscard(observer Observer, turnedAway bool) bool {
	if !r.raftLog.AwaitsSnapshot() {
		return false
	}
	// An install holds the lock while it waits for space, which only the caller can announce.
	if turnedAway && r.Fork() == nil || !r.applying.TryLock() {
		return turnedAway
	}
	defer r.applying.Unlock()
	if !turnedAway {
		r.config.Logger.Warn("the disk has no room for a snapshot beside the store, so the store is deleted; turning clients away until a snapshot is installed")
	}
	if observer.Interrupted(store.ErrDiscarded); r.leaveIsland != nil {
		r.leaveIsland(fmt.Errorf("%w: %w", errNoFork, store.ErrDiscarded))
	}
	return true
}

// turnAway spares an island, whose subscribers can go on.
func (r *Replicator) turnAway(observer Observer) {
	if r.Fork() == nil {
		observer.Interrupted(errDiskFull)
	}
}

func (r *Replicator) probe() error {
	file, err := r.config.Host.FS.Create(filepath.Join(r.config.Dir, probeFile), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	defer r.removeProbe()
	noise := make([]byte, probeBytes) // which no file system can compress
	rand.Read(noise)
	_, err = file.Write(noise)
	return errors.Join(err, file.Sync(), file.Close())
}

func (r *Replicator) removeProbe() {
	_ = r.config.Host.FS.Remove(filepath.Join(r.config.Dir, probeFile)) // there is one only after a crash
}

// scrub looks for damage where nobody reads, so that it is found while the other copies are sound.
func (r *Replicator) scrub(ctx context.Context) {
	for pause := firstScrub; wake.Sleep(ctx, pause); {
		err := r.raftLog.Verify(ctx)
		if err == nil {
			err = r.config.Store.Verify(ctx)
		}
		switch pause = scrubEvery; {
		case errors.Is(err, damage.Err): // watchDisk decides what follows
		case err == nil:
			r.config.Logger.Info("checked the data directory, and found no damage")
		case ctx.Err() == nil:
			r.config.Logger.Warn("cannot check the data directory; will try again", "error", err)
			pause = scrubRetry
		}
	}
}

// stopWaiting lets a node that is stopping get past the writes that wait for space. They then
// fail, which loses nothing: whatever was acknowledged is in a log.
func (r *Replicator) stopWaiting(asked bool) {
	if _, full := r.diskTrouble(); full != nil && asked {
		r.fail(errStoppedFull)
	}
	r.raftLog.StopWaiting()
	r.config.Store.StopWaiting()
}

// outcome is what Run returns. Damage comes before all else, which may only follow from it.
func (r *Replicator) outcome(err error) error {
	c := r.config
	for _, cause := range []error{r.raftLog.Err(), r.storeTrouble(), err} {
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
