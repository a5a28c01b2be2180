package originlog

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/eventually"
	"github.com/braidmq/braidmq/internal/fsutil"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/limits"
)

const dir = "origin"

func create(t *testing.T, fsys vfs.FS, fail func(error)) *Log {
	t.Helper()
	shelf, _, err := OpenShelf(fsys, dir, origin.Node, stoppedClock())
	if err != nil {
		t.Fatal(err)
	}
	if fail == nil {
		fail = func(err error) { t.Error(err) }
	}
	l := shelf.Create(origin, stoppedClock(), fail)
	t.Cleanup(func() { l.Retire() })
	return l
}

// write appends each payload as a frame of its own.
func write(t *testing.T, l *Log, payloads ...string) {
	t.Helper()
	for _, payload := range payloads {
		synced := make(chan struct{})
		mustAppend(t, l, publish(payload), func() { close(synced) })
		<-synced
	}
}

// reopen returns the payloads that a restart finds.
func reopen(t *testing.T, fsys vfs.FS, clock *ident.Clock) ([]string, error) {
	t.Helper()
	_, leftovers, err := OpenShelf(fsys, dir, origin.Node, clock)
	var payloads []string
	for _, left := range leftovers {
		err = errors.Join(err, left.Each(func(_ ident.Seq, encoded []byte) error {
			payloads = append(payloads, string(decode(t, encoded).Op.(*entry.Publish).Payload))
			return nil
		}))
	}
	return payloads, err
}

func TestPowerLossKeepsEveryAcknowledgedEntry(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		fsys := vfs.NewCrashableMem()
		l := create(t, fsys, nil)
		var acknowledged atomic.Int64
		count := 1 + random.IntN(300)
		for i := range count {
			mustAppend(t, l, publish(strconv.Itoa(i)+strings.Repeat(" ", random.IntN(3000))), func() { acknowledged.Add(1) })
		}
		write(t, l, strconv.Itoa(count))
		for i := range 50 { // the crash comes while these are being written
			mustAppend(t, l, publish(strconv.Itoa(count+1+i)), func() { acknowledged.Add(1) })
		}
		promised := int(acknowledged.Load()) + 1
		crashed := fsys.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: random.IntN(100), RNG: random})

		clock := stoppedClock()
		payloads, err := reopen(t, crashed, clock)
		if err != nil || len(payloads) < promised {
			t.Fatalf("seed %d: %d entries survive of %d acknowledged: %v", seed, len(payloads), promised, err)
		}
		for i, payload := range payloads {
			if strings.TrimSpace(payload) != strconv.Itoa(i) {
				t.Fatalf("seed %d: entry %d is %q", seed, i, payload)
			}
		}
		if next := clock.Next(); next <= ident.Version(len(payloads)) {
			t.Fatalf("seed %d: after the restart the clock gave version %d again", seed, next)
		}
	}
}

func TestTornTailIsCutAndDamageBeforeItIsAnError(t *testing.T) {
	fsys := vfs.NewMem()
	l := create(t, fsys, nil)
	write(t, l, "one", "two", "six")
	path := l.Retire().segmentPath(1)
	sound, err := fsutil.ReadFile(fsys, path)
	if err != nil {
		t.Fatal(err)
	}
	frameSize := len(sound) / 3
	with := func(content []byte) ([]string, error) {
		if err := fsutil.WriteFile(fsys, path, content); err != nil {
			t.Fatal(err)
		}
		return reopen(t, fsys, stoppedClock())
	}

	for i := range sound {
		want := []string{"one", "two"}[:i/frameSize]
		if got, err := with(sound[:i]); err != nil || !slices.Equal(got, want) {
			t.Fatalf("cut at byte %d: got %q (%v), want %q", i, got, err, want)
		}
		flipped := slices.Clone(sound)
		flipped[i] ^= 0x10
		got, err := with(flipped)
		if inTail := len(want) == 2; inTail && (err != nil || !slices.Equal(got, want)) {
			t.Fatalf("byte %d of the tail flipped: got %q (%v), want %q", i, got, err, want)
		} else if cause := fmt.Sprintf("damaged at seq %d", len(want)+1); !inTail && (err == nil || !strings.Contains(err.Error(), cause)) {
			t.Fatalf("byte %d flipped: got %q (%v), want an error that says %q", i, got, err, cause)
		}
	}
}

func TestSegmentsAreShippedInOrderAndTrimmedOnceApplied(t *testing.T) {
	fsys := vfs.NewMem()
	l := create(t, fsys, nil)
	filler := strings.Repeat("x", limits.OriginSegmentBytes)
	write(t, l, filler, "2", filler, "4")

	var shipped []ident.Seq
	for len(shipped) < 4 {
		batch, err := l.Next(false)
		if err != nil || batch.Count == 0 {
			t.Fatalf("after %v: %d entries (%v)", shipped, batch.Count, err)
		}
		for seq := range batch.Entries() {
			shipped = append(shipped, seq)
		}
	}
	if !slices.Equal(shipped, []ident.Seq{1, 2, 3, 4}) {
		t.Fatalf("shipped %v", shipped)
	}

	for _, step := range []struct {
		applied  ident.Seq
		segments int
	}{{2, 2}, {4, 1}} {
		l.Applied(step.applied, nil)
		eventually.Check(t, func() error {
			if names, _ := fsys.List(l.disk.dir); len(names) != step.segments {
				return fmt.Errorf("applied through %d, the segments are %v", step.applied, names)
			}
			return nil
		})
	}
	l.Close()
	eventually.Check(t, func() error {
		if _, err := l.Next(false); !errors.Is(err, io.EOF) {
			return fmt.Errorf("a closed and shipped log gave %w", err)
		}
		return nil
	})
	if got, err := reopen(t, fsys, stoppedClock()); err != nil || !slices.Equal(got, []string{"4"}) {
		t.Errorf("a restart finds %d entries (%v), want the last segment's one", len(got), err)
	}
	if err := l.Retire().Remove(); err != nil {
		t.Fatal(err)
	}
	if names, _ := fsys.List(dir); len(names) > 0 {
		t.Errorf("a removed log left %v", names)
	}
}

func TestMissingSegmentIsAnError(t *testing.T) {
	fsys := vfs.NewMem()
	l := create(t, fsys, nil)
	filler := strings.Repeat("x", limits.OriginSegmentBytes)
	write(t, l, filler, filler, "3")
	if err := fsys.Remove(l.Retire().segmentPath(2)); err != nil {
		t.Fatal(err)
	}
	if _, err := reopen(t, fsys, stoppedClock()); err == nil || !strings.Contains(err.Error(), "lost seq 2 to 2") {
		t.Errorf("got %v, want the lost range", err)
	}
}

func TestFailedFsyncAcknowledgesNothingMore(t *testing.T) {
	var failing atomic.Bool
	fsys := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSyncData && failing.Swap(false) {
			return errorfs.ErrInjected
		}
		return nil
	}))
	failed := make(chan error, 1)
	l := create(t, fsys, func(err error) { failed <- err })
	write(t, l, "kept")

	failing.Store(true)
	never := func() { t.Error("acknowledged after a failed fsync") }
	mustAppend(t, l, publish("failed"), never)
	if err := <-failed; !errors.Is(err, errorfs.ErrInjected) {
		t.Errorf("the failure was reported as %v", err)
	}
	mustAppend(t, l, publish("the disk works again"), never)
	if last := l.Retire().Last; last != 1 {
		t.Errorf("%d entries count as durable, want 1", last)
	}
}

func TestPublishThatAwaitsTheQuorumIsNotAcknowledgedFromDisk(t *testing.T) {
	l := create(t, vfs.NewMem(), nil)
	var acknowledged atomic.Bool
	mustAppend(t, l, entry.Entry{Op: &entry.Publish{Topic: "t", QoS: 1, AwaitsQuorum: true}}, func() { acknowledged.Store(true) })
	write(t, l, "later")
	if acknowledged.Load() {
		t.Error("acknowledged before it was applied")
	}
	if l.Applied(1, nil); !acknowledged.Load() {
		t.Error("not acknowledged once it was applied")
	}
}
