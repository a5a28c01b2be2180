package store_test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store"
)

func (f *fixture) hasNoScratch() {
	f.t.Helper()
	left, _ := f.fs.List(f.fs.PathJoin(f.dir, "scratch")) // it need not exist
	same(f.t, "scratch files", nil, left)
}

// diverge has a store and its fork log different bytes at the same positions.
func diverge(f, forked *fixture, rounds int) {
	for i := range rounds {
		f.ship(b2, put("t", fmt.Sprint("majority ", i), f.Head().Version+1))
		forked.ship(a1, put("t", fmt.Sprint("island ", i), forked.Head().Version+1))
		f.flush()
		forked.flush()
	}
	for _, side := range []*fixture{f, forked} {
		side.hasLog(side.log)
		side.checkValues([]string{"t"})
	}
}

// These run on a disk, since hard links are what could go wrong.
func TestForkAndItsStoreNeverDisturbEachOther(t *testing.T) {
	for name, c := range map[string]struct{ before, during func(*fixture) }{
		"an empty log": {},
		"all that apply does": {before: func(f *fixture) {
			for _, command := range workload() {
				f.commit(command)
			}
		}},
		"a log that is all gone": {before: func(f *fixture) {
			f.ship(a1, put("t", "carried", 1))
			f.sweepAll(store.SweepTerms{})
			check(f.t, f.Reclaim())
		}},
		"a full segment, and a trim": {before: (*fixture).nextSegment, during: func(f *fixture) {
			f.sweepAll(store.SweepTerms{Shipped: f.Head().Version})
			check(f.t, f.Reclaim())
			same(f.t, "segments", 1, f.segments())
		}},
		"an install": {before: func(f *fixture) { f.ship(a1, put("t", "shared", 1)) }, during: func(f *fixture) {
			leader := fresh(f.t)
			leader.install(f.export())
			leader.log = slices.Clone(f.log)
			leader.ship(b1, put("t", "from the leader", 100))
			same(f.t, "replaced", true, f.install(leader.export()))
			f.log = leader.log
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := onDisk(t)
			if c.before != nil {
				c.before(f)
			}
			forked, fork := f.fork("a")
			same(t, "terms", state.Island{Site: ident.SiteOf("a"), Base: f.Head().Position}, fork.Island)
			same(t, "digest of a new fork", f.digest(), forked.digest())
			if diverge(f, forked, 2); c.during != nil {
				c.during(f)
			}
			diverge(f, forked, 2)

			want := f.digest()
			forked.Store = nil
			check(t, fork.Close())
			f.hasNoScratch()
			f.reopen()
			same(t, "digest", want, f.digest())
			f.hasLog(f.log)
		})
	}
}

func TestForkThatACrashLeftIsRemovedAtTheNextOpen(t *testing.T) {
	disk := vfs.NewCrashableMem()
	f := open(t, disk)
	f.ship(a1, put("t", "shared", 1))
	forked, _ := f.fork("a")
	diverge(f, forked, 1)

	after := open(t, disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: newLateWriter(1).Rand}))
	after.hasNoScratch()
	same(t, "digest", f.digest(), after.digest())
	after.hasLog(f.log)
}

func TestForkThatFailsAtAnyStepLeavesNothing(t *testing.T) {
	var left atomic.Int64
	f := open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		// Pebble's own files are left alone: it ends the process at some errors.
		if strings.Contains(op.Path, "scratch") && strings.Contains(op.Path, "/log") && op.Kind != errorfs.OpFileClose && left.Add(-1) == 0 {
			return errorfs.ErrInjected
		}
		return nil
	})))
	f.ship(a1, put("t", "shared", 1))
	failures := 0
	for step, through := int64(1), false; !through; step++ {
		left.Store(step)
		fork, err := f.Fork("a", func() {})
		if through = left.Swap(0) > 0; err != nil {
			failures++
			failsWith(t, "a fork", err, "fork the store")
		} else {
			check(t, fork.Close())
		}
		f.hasNoScratch()
	}
	same(t, "whether any failed", true, failures > 0)
	f.ship(a1, put("t", "later", 2))
	f.hasLog(f.log)
}

func TestForkWaitsOutAFullDisk(t *testing.T) {
	var full atomic.Bool
	f := open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if full.Load() && slices.Contains([]errorfs.OpKind{errorfs.OpCreate, errorfs.OpFileWrite, errorfs.OpFileWriteAt}, op.Kind) {
			return syscall.ENOSPC
		}
		return nil
	})))
	var waits atomic.Int64
	fork, err := f.Fork("a", func() { waits.Add(1); full.Store(false) })
	check(t, err)
	forked := &fixture{Store: fork.Store, t: t}
	full.Store(true)
	forked.ship(a1, put("t", "kept", 1))
	full.Store(true)
	forked.flush()
	forked.hasLog(forked.log)
	same(t, "waits", 1, waits.Load())
	check(t, fork.Close())
}

func TestForkIsClosedWithoutAFlush(t *testing.T) {
	f := open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSyncData && strings.Contains(op.Path, "scratch") && strings.HasSuffix(op.Path, ".seg") {
			return syscall.ENOSPC
		}
		return nil
	})))
	forked, fork := f.fork("a")
	forked.ship(a1, put("t", "never flushed", 1))
	forked.Store = nil
	check(t, fork.Close())
	f.hasNoScratch()
}

func TestForksClockGoesOnFromItsStores(t *testing.T) {
	f := fresh(t)
	f.now = 5000
	f.commit(entry.Barrier{})
	before := f.Now()
	if forked, _ := f.fork("a"); forked.Now() < before {
		t.Errorf("the fork's time is %d after %d", forked.Now(), before)
	}
}

func TestReachFindsTheLastMessageThatIsNotNewer(t *testing.T) {
	f := fresh(t)
	f.ship(b1, publish("t", "below the base", 500))
	forked, fork := f.fork("a")
	forked.steps("t", 9, 10, 10)
	for after := fork.Island.Base; after <= 10; after++ {
		for through := ident.Position(0); through <= 10; through++ {
			for version := ident.Version(0); version <= 100; version += 5 {
				got, err := fork.Reach(after, through, version)
				check(t, err)
				same(t, fmt.Sprint("reach of version ", uint64(version), " from ", after, " to ", through), max(after, min(through, 1+ident.Position(version/10))), got)
			}
		}
	}
	_, beyond := fork.Reach(1, 30, 100)
	forked.Store = nil
	check(t, fork.Close())
	_, closed := fork.Reach(1, 10, 100)
	failsWith(t, "past the end", beyond, "not in the log")
	failsWith(t, "once it is closed", closed, "closed")
}
