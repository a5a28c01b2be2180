package store_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/faultfs"
	"github.com/braidmq/braidmq/store"
)

var segmentFiller = strings.Repeat("x", limits.SegmentBytes)

// nextSegment logs a value, a tombstone and a late message, and ends their segment.
func (f *fixture) nextSegment() {
	v := f.Head().Version
	f.ship(a1, put(fmt.Sprint("value/", uint64(v)), "kept", v+2), put("deleted", "", v+3), publish("deleted", "late", v+1),
		publish("filler", segmentFiller, v+4))
}

func (f *fixture) segments() int {
	names, err := f.fs.List(f.fs.PathJoin(f.dir, "current/log"))
	check(f.t, err)
	return len(names) / 2
}

func (f *fixture) reclaimed(values int) error {
	keys := stored(f, countKeys, nil)
	if n := f.segments(); n != 1 || keys["values"] != values || keys["newest"]+keys["index"]+keys["refs"]+keys["cut-points"] > 0 {
		return fmt.Errorf("%d segments and the keys %v are left", n, keys)
	}
	return nil
}

func TestSegmentsAndVoidKeysGoUnasked(t *testing.T) {
	t.Parallel()
	f := onDisk(t)
	f.nextSegment()
	f.nextSegment()
	f.flush()
	same(t, "segments", 2, f.segments())
	f.sweepAll(store.SweepTerms{Shipped: f.Head().Version})
	before := f.digest()
	eventually.Check(t, func() error { return f.reclaimed(2) })
	f.reopen()
	same(t, "digest", before, f.digest())
	f.checkValues([]string{"value/0", "value/4", "deleted"})
}

func TestCollectionSparesARecordThatHasBegunAnew(t *testing.T) {
	f := fresh(t)
	f.ship(a1, put("t", "", 1))
	f.sweepAll(store.SweepTerms{Shipped: 1})
	f.flush()
	check(t, f.CollectAround(func() { f.ship(a1, put("t", "new", 2)) }))
	f.checkValues([]string{"t"})
	same(t, "records", 1, stored(f, countKeys, nil)["newest"])
}

func TestVoidKeysThatASnapshotBringsGoToo(t *testing.T) {
	leader, follower := fresh(t), fresh(t)
	isReclaimed := func() error {
		follower.FlushSoon()
		return follower.reclaimed(0)
	}
	for _, f := range []*fixture{leader, follower} {
		f.ship(a1, put("t", "", 1))
		f.sweepAll(store.SweepTerms{Shipped: 1})
	}
	eventually.Check(t, isReclaimed)
	leader.commit(entry.Barrier{})
	follower.install(leader.export())
	eventually.Check(t, isReclaimed)
}

// A crash takes the store back to its last flush, where the log was still needed.
func TestNothingGoesBeforeItsSweepIsDurable(t *testing.T) {
	t.Parallel()
	var (
		hold    atomic.Bool
		release = make(chan struct{})
	)
	f := open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSyncData && hold.Load() {
			<-release
		}
		return nil
	})))
	defer close(release)
	f.nextSegment()
	f.ship(a1, publish("t", "x", 9))
	f.flush()
	keys := stored(f, countKeys, sessionTables)
	hold.Store(true)
	f.sweepAll(store.SweepTerms{Shipped: 9})
	check(t, f.ReclaimFlushed())
	same(t, "segments", 2, f.segments())
	same(t, "keys", keys, stored(f, countKeys, sessionTables))
}

func TestCrashAtEachStepOfASweepAndItsTrimReopensWhole(t *testing.T) {
	t.Parallel()
	var (
		sweeping atomic.Bool
		crashes  []crash
	)
	disk := faultfs.New(func(d *faultfs.Frozen, op faultfs.Op) error {
		if sweeping.Load() && (op.Verb == faultfs.Sync || op.Verb == faultfs.Remove) {
			for _, loss := range []faultfs.Loss{faultfs.Gone, faultfs.Kept} {
				crashes = append(crashes, crash{when: fmt.Sprint(op, loss), disk: d.PowerLoss(loss, 1)})
			}
		}
		return nil
	})
	f := open(t, disk)
	f.offlineSession("device", "deleted")
	f.nextSegment()
	f.ship(a1, publish("t", "in the second segment", 9))
	f.commit(entry.Floor{To: f.Retention().Tail})
	before := f.digest()
	sweeping.Store(true)
	var sweep entry.Command
	f.sweep(store.SweepTerms{Shipped: 9, Commit: func(command entry.Command) error {
		sweep = command
		f.commit(command)
		return nil
	}})
	check(t, f.Reclaim())
	after, outcomes := f.digest(), map[state.Digest]bool{}
	disk.Freeze(func(*faultfs.Frozen) { sweeping.Store(false) })
	for _, crash := range crashes {
		r := open(t, crash.disk)
		if outcomes[r.digest()] = true; r.Head() == before.Head {
			r.hasLog(f.log)
			r.commit(sweep)
		}
		check(t, r.Reclaim())
		same(t, "digest after a crash "+crash.when, after, r.digest())
		check(t, r.reclaimed(1))
		sameMessages(t, "carried", f.log[1:3], r.carried(ownerNamed("device")))
		r.close()
	}
	same(t, "states that crashes left", map[state.Digest]bool{before: true, after: true}, outcomes)
}

func TestReadThatBeganBeforeASweepOutlivesItsTrim(t *testing.T) {
	t.Parallel()
	var (
		pause          atomic.Bool
		paused, resume = make(chan struct{}), make(chan struct{})
	)
	f := open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpOpen && op.Path == firstSegment && pause.Swap(false) {
			close(paused)
			<-resume
		}
		return nil
	})))
	f.nextSegment()
	f.ship(a1, publish("t", "x", 9))
	pause.Store(true)
	done := make(chan error, 2)
	go func() {
		_, err := f.Messages([]ident.Position{3})
		done <- err
	}()
	<-paused
	readers := f.OpenViews()
	f.sweepAll(store.SweepTerms{})
	go func() { done <- f.Reclaim() }()
	eventually.Check(t, func() error {
		if f.OpenViews() == readers {
			return errors.New("no trim has begun")
		}
		return nil
	})
	f.digest() // gives a trim that does not wait the time to show it
	close(resume)
	check(t, errors.Join(<-done, <-done))
	same(t, "segments", 1, f.segments())
}

func TestReadsAndExportsBesideTrimAreWholeOrPruned(t *testing.T) {
	t.Parallel()
	f, done := onDisk(t), make(chan struct{})
	f.nextSegment()
	var beside sync.WaitGroup
	repeat := func(what string, do func() error) {
		beside.Go(func() {
			for {
				select {
				case <-done:
					return
				default:
				}
				if err := do(); err != nil {
					t.Errorf("%s: %v", what, err)
					return
				}
			}
		})
	}
	repeat("read", func() error {
		after := f.Retention().Trimmed.Position
		if _, err := f.Backlog([]string{"#"}, after, min(after+3, f.Head().Position)); err != nil && !errors.Is(err, state.ErrPruned) {
			return err
		}
		_, _, err := f.Value("value/0")
		return err
	})
	follower := onDisk(t)
	repeat("export", func() error {
		stream, _, err := f.Export()
		if err != nil {
			return err
		}
		if err := errors.Join(follower.Receive(stream), stream.Close()); err != nil {
			return err
		}
		if _, err := follower.Install(); err != nil {
			return err
		}
		_, err = follower.Backlog([]string{"#"}, follower.Retention().Trimmed.Position, follower.Head().Position)
		return err
	})
	defer beside.Wait()
	defer close(done)
	for range 5 {
		f.sweepAll(store.SweepTerms{Shipped: f.Head().Version})
		f.nextSegment()
		check(t, f.Reclaim())
	}
	same(t, "segments", 2, f.segments())
}

func TestExportOutlivesTheTrimOfItsSegmentsAndALaterOneLeavesThemOut(t *testing.T) {
	t.Parallel()
	f, follower := onDisk(t), fresh(t)
	f.nextSegment()
	f.ship(a1, publish("t", "x", 9))
	stream, _, err := f.Export()
	check(t, err)
	f.sweepAll(store.SweepTerms{Shipped: 9})
	later := f.export()
	check(t, f.Reclaim())
	earlier, err := io.ReadAll(stream)
	check(t, errors.Join(err, stream.Close()))

	follower.install(earlier)
	follower.hasLog(f.log)
	follower.install(later)
	same(t, "segments", 1, follower.segments())
	same(t, "digest", f.digest(), follower.digest())
}

// A message to a new topic leaves two keys of garbage, or three if it is late or retained.
func TestCollectorDeletesMoreThanTheCommitBeforeItLeft(t *testing.T) {
	const messages = 1000
	f, entries := open(t, vfs.NewMem()), make([]entry.Entry, messages)
	for i := range entries {
		entries[i] = publish(fmt.Sprint("t/", i), "x", ident.Version(i+1))
	}
	f.ship(a1, entries...)
	busy, err := f.KeysPerDelete()
	idle, idleErr := f.KeysPerDelete()
	if err := errors.Join(err, idleErr); err != nil || busy <= 3*messages || idle >= messages {
		t.Errorf("a turn takes %d keys after %d messages, and %d after none (%v)", busy, messages, idle, err)
	}
}
