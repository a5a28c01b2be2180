package originlog

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/faultfs"
)

// workload is the state of a log that takes seeded appends, rolls and trims its segments, and stops.
type workload struct {
	disk                  *faultfs.Disk
	acknowledged, flushed atomic.Uint64
	failure               error
}

const workloadEntries = 24

func runWorkload(t *testing.T, seed uint64, before func(*workload, *faultfs.Frozen, faultfs.Op) error) *workload {
	v, random := new(workload), rand.New(rand.NewPCG(seed, 0))
	v.disk = faultfs.New(func(d *faultfs.Frozen, op faultfs.Op) error { return before(v, d, op) })
	synctest.Test(t, func(t *testing.T) {
		r, err := tryStart(Config{FS: v.disk, Limit: 64 * limits.KiB})
		if v.failure = err; err != nil {
			return
		}
		l := r.Create(origin, func(err error) { v.failure = err })
		defer l.EndShipping()
		for seq := 1; seq <= workloadEntries && v.failure == nil; seq++ {
			mustAppend(t, l, publish(strconv.Itoa(seq)+strings.Repeat(" ", random.IntN(3000))), func() { v.acknowledged.Add(1) })
			if seq%10 == 0 {
				time.Sleep(time.Second)
				v.flushed.Store(v.acknowledged.Load() * uint64(5+random.IntN(6)) / 10)
				l.Trim(ident.Seq(v.flushed.Load()))
			}
			time.Sleep(time.Second) // also for space, in the test's own time
			synctest.Wait()         // which orders the writer's report of a failure before the next look
		}
	})
	return v
}

// crash is the disk as a power loss at one moment has left it.
type crash struct {
	when                  string
	fsys                  vfs.FS
	acknowledged, flushed ident.Seq
}

func (v *workload) crashes(d *faultfs.Frozen, seed uint64, op faultfs.Op) (crashes []crash) {
	for _, loss := range faultfs.Losses {
		when := fmt.Sprintf("seed %d, %v, with what was not synced %s", seed, op, loss)
		crashes = append(crashes, crash{when, d.PowerLoss(loss, seed), ident.Seq(v.acknowledged.Load()), ident.Seq(v.flushed.Load())})
	}
	return crashes
}

func keepAllThatWasAcknowledged(t *testing.T, crashes []crash) {
	t.Helper()
	for _, c := range crashes {
		r := start(t, Config{FS: c.fsys, Applied: func(ident.Incarnation) ident.Seq { return c.flushed }})
		payloads := r.found(t, c.flushed)
		last := c.flushed + ident.Seq(len(payloads))
		if last < c.acknowledged || len(r.logged.missing) > 0 {
			t.Fatalf("%s: the log ends at %d of %d, and lacks %v", c.when, last, c.acknowledged, r.logged.missing)
		}
		for n, payload := range payloads {
			if want := strconv.Itoa(int(c.flushed) + n + 1); strings.TrimSpace(payload) != want {
				t.Fatalf("%s: entry %s is %.10q", c.when, want, payload)
			}
		}
		if next := r.clock.Next(); len(payloads) > 0 && next <= ident.Version(last) {
			t.Fatalf("%s: after the restart the clock gave version %d again", c.when, next)
		}
	}
}

// The power goes before each change to the disk in turn.
func TestPowerLossKeepsEveryAcknowledgedEntryAndMakesNoGap(t *testing.T) {
	t.Parallel()
	for seed := range uint64(8) {
		var (
			crashes []crash
			trimmed bool
		)
		v := runWorkload(t, seed, func(v *workload, d *faultfs.Frozen, op faultfs.Op) error {
			crashes, trimmed = append(crashes, v.crashes(d, seed, op)...), trimmed || op.Verb == faultfs.Remove
			return nil
		})
		if v.failure != nil || v.acknowledged.Load() != workloadEntries || !trimmed {
			t.Fatalf("seed %d: %d were acknowledged, and trimmed is %t (%v)", seed, v.acknowledged.Load(), trimmed, v.failure)
		}
		keepAllThatWasAcknowledged(t, crashes)
	}
}

// Each change fails in turn, once.
func TestErrorEndsAcknowledgementsAndAFullDiskOnlyDelaysThem(t *testing.T) {
	t.Parallel()
	for _, cause := range []syscall.Errno{syscall.EIO, syscall.ENOSPC} {
		for number := 1; ; number++ {
			var (
				failed faultfs.Op
				before uint64
			)
			v := runWorkload(t, 0, func(v *workload, _ *faultfs.Frozen, op faultfs.Op) error {
				if op.Number != number {
					return nil
				}
				failed, before = op, v.acknowledged.Load()
				return cause
			})
			if failed.Number == 0 {
				break
			}
			starting := failed.Number <= 2
			harmless := before == workloadEntries && v.failure == nil || strings.HasSuffix(failed.Path, durableFileName)
			if got := v.acknowledged.Load(); harmless || cause == syscall.ENOSPC && !starting {
				if got != workloadEntries || v.failure != nil {
					t.Fatalf("%v at %v: %d were acknowledged (%v)", cause, failed, got, v.failure)
				}
			} else if got != before || !errors.Is(v.failure, cause) {
				t.Fatalf("%v at %v: acknowledgements went from %d to %d (%v)", cause, failed, before, got, v.failure)
			}
			v.disk.Freeze(func(d *faultfs.Frozen) { keepAllThatWasAcknowledged(t, v.crashes(d, 0, failed)) })
		}
	}
}

// The process is killed, so no empty segment marks the end of the log.
func TestDamageToAnyFileAfterAKillIsReportedOrHarmless(t *testing.T) {
	t.Parallel()
	r := start(t, Config{Limit: 8 * 140})
	l, written := r.create(t), []string{"one", "two", "six", "ten", "red"}
	write(t, l, written...)
	ended := l.EndShipping()
	must(t, r.fs.Remove(ended.segments.Path(ended.Last+1)))
	damages, err := faultfs.Damages(r.fs, 1000, ended.segments.Dir)
	must(t, err)
	for _, harm := range damages {
		must(t, harm.Do(r.fs))
		next := start(t, Config{FS: r.fs})
		want := slices.Clone(written)
		for seq := range next.logged.missing {
			want[seq-1] = gap
		}
		if got := next.found(t, 0); !slices.Equal(got, want) || slices.Equal(got, written) != (harm.Path == ended.durablePath()) {
			t.Fatalf("%v: found %q, and reported %v", harm, got, next.logged.missing)
		}
		must(t, harm.Undo(r.fs))
	}

	must(t, errors.Join(r.fs.Remove(ended.segments.Path(1)), r.fs.Remove(ended.segments.Path(4))))
	if next := start(t, Config{FS: r.fs}); len(next.logged.missing) != len(written) || len(next.found(t, 0)) != len(written) {
		t.Errorf("with every segment gone, found %q and reported %v", next.found(t, 0), next.logged.missing)
	}
}
