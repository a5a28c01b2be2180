package store_test

import (
	"bytes"
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/testkit/faultfs"
)

func TestPowerLossGoesBackToAFlushAndApplyingAgainGivesTheSameState(t *testing.T) {
	t.Parallel()
	var (
		s               = newExpectation(t)
		crashes         []crash
		previous        faultfs.Op
		seen            ident.Index
		rolled, trimmed bool
	)
	l := s.newLifecycle(func(l *lifecycle, d *faultfs.Frozen, op faultfs.Op) error {
		promised := ident.Index(l.promised.Load())
		// Only a sync changes what is left when all else is gone.
		if promised > seen || previous.Verb == faultfs.Sync && (strings.HasPrefix(previous.Path, logDir) || faultfs.InSample(op.Number, 2)) {
			crashes = append(crashes, l.crash(d, faultfs.Gone, op))
		}
		for i, loss := range []faultfs.Loss{faultfs.Torn, faultfs.Kept} {
			if faultfs.InSample(2*op.Number+i, 6) {
				crashes = append(crashes, l.crash(d, loss, op))
			}
		}
		if strings.HasPrefix(op.Path, logDir) {
			rolled = rolled || op.Verb == faultfs.Create && op.Path > firstSegment
			trimmed = trimmed || op.Verb == faultfs.Remove && op.Path == firstSegment
		}
		previous, seen = op, promised
		return nil
	})
	check(t, l.run())
	reached := map[ident.Index]bool{}
	for _, c := range crashes {
		reached[s.recovers(t, c)] = true
	}
	t.Logf("%d power losses among %d changes", len(crashes), previous.Number)
	if !rolled || !trimmed || !reached[0] || !reached[installAt-2] || !reached[snapshotAt] || reached[installAt] {
		t.Errorf("the workload misses something: rolled %t, trimmed %t, crashes went back to %v", rolled, trimmed, reached)
	}
}

// The disk fails once, and works again at once, which must not tempt the store to go on.
func TestErrorAtAnyChangeIsReportedAndLosesNothingThatWasFlushed(t *testing.T) {
	t.Parallel()
	s := newExpectation(t)
	for _, target := range s.ops(t) {
		if !faultfs.InSample(target.Number, 8) {
			continue
		}
		var (
			failed   faultfs.Op
			promised uint64
		)
		l := s.newLifecycle(func(l *lifecycle, _ *faultfs.Frozen, op faultfs.Op) error {
			if op.Number != target.Number {
				return nil
			}
			failed, promised = op, l.promised.Load()
			return syscall.EIO
		})
		err := l.run()
		if err != nil && (!errors.Is(err, syscall.EIO) || errors.Is(err, damage.Err)) {
			t.Errorf("%v was reported as %v", failed, err)
		}
		// A compaction's sync may fail just as a sound flush returns.
		inFlush := strings.HasPrefix(failed.Path, logDir) || strings.HasSuffix(failed.Path, ".log")
		if failed.Verb == faultfs.Sync && strings.HasPrefix(failed.Path, dir+"/current") && (err == nil || inFlush && l.promised.Load() > promised) {
			t.Errorf("after %v had failed, the store went on from %d to %d (%v)", failed, promised, l.promised.Load(), err)
		}
		l.disk.Freeze(func(d *faultfs.Frozen) {
			s.recovers(t, l.crash(d, faultfs.Losses[target.Number%len(faultfs.Losses)], failed))
		})
	}
}

// The simulated power loss undoes every removal that was not synced. This stops an
// install where a real one need not: with the old state gone and the new one not in place.
func TestOpenFinishesAnInstallThatWasCutShort(t *testing.T) {
	leader, _ := reference(t)
	disk := vfs.NewMem()
	f := open(t, errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpRename && op.Path == dir+"/next" {
			return errors.New("cut short")
		}
		return nil
	})))
	f.commit(workload()[0])
	check(t, f.Receive(bytes.NewReader(leader.export())))
	_, err := f.Install()
	failsWith(t, "Install", err, "cut short")
	f.fs = disk
	stopped(t, f, "cut short")
	same(t, "digest", leader.digest(), f.digest())
}

func TestCommitsAtOrBelowTheHeadAreSkipped(t *testing.T) {
	f, digests := reference(t)
	for i, command := range workload() {
		applied, err := f.Apply(ident.Index(i+1), entry.Commit{Time: 999, Commands: []entry.Command{command}})
		check(t, err)
		same(t, "outcome", state.Applied{Head: digests[len(digests)-1].Head}, applied)
	}
	f.commit(entry.Barrier{})
	want, _ := reference(t)
	want.commit(entry.Barrier{})
	same(t, "digest", want.digest(), f.digest())
}
