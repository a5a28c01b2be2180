package kv_test

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/testkit/faultfs"
	"github.com/braidmq/braidmq/store/internal/disk"
	"github.com/braidmq/braidmq/store/internal/kv"
)

const (
	dir     = "/db"
	commits = 7
	// allCommits has two large ones more, for which Pebble begins a new log and keeps the old.
	allCommits = commits + 2
)

var quiet = slog.New(slog.DiscardHandler)

func valueOf(commit int) []byte {
	if commit > commits {
		return bytes.Repeat([]byte{byte(commit)}, 150<<10)
	}
	return []byte{byte(commit)}
}

// runCommits makes commits, each with a key of its own, while Pebble writes tables, compacts them,
// and begins and reuses logs. done is told of each commit that has succeeded.
func runCommits(fsys vfs.FS, health *disk.Health, commits int, done func(commit int)) error {
	db, err := kv.Open(fsys, dir, quiet, health)
	if err != nil {
		return err
	}
	health.WaitForSpace(true)
	for commit := 1; commit <= commits && err == nil; commit++ {
		db.Set([]byte{'k', byte(commit)}, valueOf(commit))
		db.Freeze()
		if err = db.Commit(func(func(_, _ []byte)) {}); err != nil {
			break
		}
		db.Thaw()
		switch done(commit); commit {
		case 1, 2, 4, 6:
			err = db.FlushMemtable()
		case 3:
			err = db.Compact()
		}
	}
	closed := db.Close()
	return cmp.Or(health.Failure(), err, closed)
}

// reopen says how many commits the database has, which must be the first ones.
func reopen(t *testing.T, fsys vfs.FS, when any) (found int, _ error) {
	t.Helper()
	db, err := kv.Open(fsys, dir, quiet, new(disk.Health))
	if err != nil {
		return 0, err
	}
	err = db.Scan(nil, nil, func(key, value []byte) bool {
		if found++; int(key[1]) != found || !bytes.Equal(value, valueOf(found)) {
			t.Errorf("%v: key %d is %q", when, found, key)
		}
		return true
	})
	return found, errors.Join(err, db.Close())
}

func keeps(t *testing.T, fsys vfs.FS, promised int64, when string) {
	t.Helper()
	var err error
	if promised > 0 {
		err = kv.Inspect(fsys, dir, func(kv.Reader) error { return nil })
	}
	if found, failure := reopen(t, fsys, when); err != nil || failure != nil || found < int(promised) {
		t.Fatalf("%s: %d of %d commits are left (%v)", when, found, promised, errors.Join(err, failure))
	}
}

// Without disk.FailStop, most of these errors are a panic in Pebble.
func TestErrorOrPowerLossAtAnyChangeKeepsEveryCommit(t *testing.T) {
	t.Parallel()
	for number, reached := 1, true; reached; number++ {
		if !faultfs.InSample(number, 2) {
			continue
		}
		var (
			promised atomic.Int64
			failed   faultfs.Op
			before   int64
			torn     vfs.FS
		)
		fsys := faultfs.New(func(d *faultfs.Frozen, op faultfs.Op) error {
			if op.Number != number {
				return nil
			}
			failed, before, torn = op, promised.Load(), d.PowerLoss(faultfs.Torn, 1)
			return syscall.EIO
		})
		err := runCommits(fsys, new(disk.Health), commits, func(commit int) { promised.Store(int64(commit)) })
		if reached = failed.Number > 0; !reached {
			break
		}
		if failed.Verb != faultfs.Remove && !errors.Is(err, syscall.EIO) || errors.Is(err, damage.Err) {
			t.Fatalf("%v was reported as %v", failed, err)
		}
		keeps(t, torn, before, fmt.Sprint("power loss at ", failed))
		fsys.Freeze(func(d *faultfs.Frozen) {
			loss := faultfs.Losses[number%len(faultfs.Losses)]
			keeps(t, d.PowerLoss(loss, 1), promised.Load(), fmt.Sprint("error at ", failed, ", ", loss))
		})
	}
}

func TestFullDiskAtAnyChangeOnlyDelays(t *testing.T) {
	t.Parallel()
	for number, reached := 1, true; reached; number++ {
		if !faultfs.InSample(number, 4) {
			continue
		}
		var health disk.Health
		health.WaitForSpace(true)
		reached = false
		fsys := faultfs.New(func(_ *faultfs.Frozen, op faultfs.Op) error {
			if reached || op.Number < number || !op.NeedsSpace() || op.Path == dir {
				return nil
			}
			reached = true
			return syscall.ENOSPC
		})
		if err := errors.Join(runCommits(fsys, &health, commits, func(int) {}), health.Trouble()); err != nil {
			t.Fatalf("full at change %d: %v", number, err)
		}
		fsys.Freeze(func(d *faultfs.Frozen) {
			keeps(t, d.PowerLoss(faultfs.Gone, 1), commits, fmt.Sprint("full at change ", number))
		})
	}
}

// Pebble by itself opens with later commits and without earlier ones, if its manifest is truncated or a log is missing. A
// power loss may have taken the file "flushed.N", so the check must not depend on it.
func TestDamagedManifestOrLogLeavesNoHole(t *testing.T) {
	t.Parallel()
	sound := vfs.NewCrashableMem()
	if err := runCommits(sound, new(disk.Health), allCommits, func(int) {}); err != nil {
		t.Fatal(err)
	}
	sound = sound.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(1, 1))})
	damages, err := faultfs.Damages(sound, 8, dir)
	if err != nil {
		t.Fatal(err)
	}
	holes := 0
	for _, harm := range damages {
		if info, err := sound.Stat(harm.Path); err == nil && info.Size() > 100<<10 && strings.HasPrefix(harm.How, "flipped") {
			continue // Pebble takes half a second to work out which bit it was
		}
		for _, hasFlushFile := range []bool{true, false} {
			fsys := sound.CrashClone(vfs.CrashCloneCfg{})
			err := harm.Do(fsys)
			for n := 0; n <= allCommits && !hasFlushFile; n++ {
				_ = fsys.Remove(fmt.Sprint(dir, "/flushed.", n)) // most are not there
			}
			if err != nil {
				t.Fatal(err)
			}
			found := 0
			if err = kv.Inspect(fsys, dir, func(kv.Reader) error { return nil }); err == nil {
				found, err = reopen(t, fsys, harm)
			}
			if err != nil && !errors.Is(err, damage.Err) || err == nil && hasFlushFile && found != allCommits {
				t.Fatalf("%v: %d commits are left (%v)", harm, found, err)
			} else if err != nil && strings.Contains(err.Error(), "missing before the last") {
				holes++
			}
		}
	}
	if holes == 0 {
		t.Error("no damage made a hole")
	}
}
