package originlog

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/meter"
)

func TestWhatGathersIsOneBatchWithRisingSeqsAndVersions(t *testing.T) {
	l := InMemory(origin, stoppedClock())
	for range 3 {
		mustAppend(t, l, publish("x"), nil)
	}
	if batch, _ := l.Next(true); batch.Count != 0 {
		t.Errorf("%d small entries passed for a full batch", batch.Count)
	}
	batch, err := l.Next(false)
	if err != nil || batch.First != 1 || batch.Count != 3 {
		t.Fatalf("got seq %d to %d (%v), want 1 to 3", batch.First, batch.Last(), err)
	}
	for seq, encoded := range batch.Entries() {
		if version := decode(t, encoded).Version; version != ident.Version(seq) {
			t.Errorf("seq %d has version %d", seq, version)
		}
	}

	mustAppend(t, l, publish("x"), nil)
	l.Close()
	if err := l.Append(t.Context(), publish("x"), nil); !errors.Is(err, ErrClosed) {
		t.Errorf("append after Close gave %v", err)
	}
	if batch, _ := l.Next(false); batch.First != 4 || batch.Count != 1 {
		t.Errorf("after Close, got seq %d to %d, want 4", batch.First, batch.Last())
	}
	if _, err := l.Next(false); !errors.Is(err, io.EOF) {
		t.Errorf("at the end, got %v", err)
	}
}

// The sizes lie on both sides of each width of the length prefix, and of a block's size.
func TestEncodingInPlaceGivesWhatBatchAddGivesAndChangesNoEarlierBatch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			c    encoder
			got  = [][]byte{nil}
			want = []entry.Batch{{}}
		)
		for i := range rapid.IntRange(1, 20).Draw(t, "entries") {
			size := rapid.SampledFrom([]int{0, 90, 16_350, 100_000, 3 * limits.BatchBytes}).Draw(t, "size") + rapid.IntRange(0, 30).Draw(t, "more")
			e := publish(strings.Repeat(string(rune('a'+i)), size))
			if staged := c.stage(e); !bytes.Equal(staged, e.Append(nil)) {
				t.Fatalf("entry %d is staged wrongly", i)
			}
			if rapid.Bool().Draw(t, "refused") {
				continue
			}
			if len(got[len(got)-1]) > limits.BatchBytes || rapid.Bool().Draw(t, "new batch") {
				c.startBatch()
				got, want = append(got, nil), append(want, entry.Batch{})
			}
			got[len(got)-1] = c.keep()
			want[len(want)-1].Add(e.Append(nil))
		}
		for i := range got {
			if !bytes.Equal(got[i], want[i].Body) {
				t.Fatalf("batch %d is wrong", i)
			}
		}
	})
}

func TestOnlyAppliedUnfencedEntriesAreAcknowledged(t *testing.T) {
	l := InMemory(origin, stoppedClock())
	var acknowledged []int
	for i := 1; i <= 6; i++ {
		mustAppend(t, l, publish("x"), func() { acknowledged = append(acknowledged, i) })
	}
	l.Applied(3, []ident.Seq{2})
	l.Applied(4, nil)
	l.DropAcks(5)
	l.Applied(6, nil)
	if want := []int{1, 3, 4, 6}; !slices.Equal(acknowledged, want) {
		t.Errorf("acknowledged %v, want %v", acknowledged, want)
	}
}

func TestOldestEntryOfEachBatchIsTimed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := InMemory(origin, stoppedClock())
		for range 2 {
			for _, acknowledge := range []func(){nil, func() {}, func() {}} {
				mustAppend(t, l, publish("x"), acknowledge)
				time.Sleep(time.Second)
			}
			if _, err := l.Next(false); err != nil {
				t.Fatal(err)
			}
		}
		l.Applied(6, nil)
		for latency, want := range map[*meter.Latency]float64{&l.meters.Commit: 6 + 3, &l.meters.Ack: 5 + 2} {
			if count, sum, atMost := latency.Load(); count != 2 || sum != want || atMost[1] != 0 || atMost[10] != 2 {
				t.Errorf("%d samples sum to %v s in %v, want 2 and %v s", count, sum, atMost, want)
			}
		}
	})
}

func TestFullLogPushesBackButLetsAConnectionEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := InMemory(origin, stoppedClock())
		mustAppend(t, l, publish(strings.Repeat("x", limits.UnshippedBytes)), nil)

		impatient, giveUp := context.WithCancel(t.Context())
		results := make(chan error, 2)
		for _, ctx := range []context.Context{impatient, t.Context()} {
			go func() { results <- l.Append(ctx, publish("x"), nil) }()
		}
		synctest.Wait()
		if len(results) > 0 {
			t.Fatalf("a full log did not wait: %v", <-results)
		}
		mustAppend(t, l, entry.Entry{Client: "c", Op: &entry.Disconnect{}}, nil)

		giveUp()
		if err := <-results; !errors.Is(err, context.Canceled) {
			t.Errorf("a cancelled append gave %v", err)
		}
		if _, err := l.Next(true); err != nil {
			t.Fatal(err)
		}
		l.Applied(1, nil)
		if err := <-results; err != nil {
			t.Errorf("once there was room, append gave %v", err)
		}
		if last, _ := l.Seqs(); last != 3 {
			t.Errorf("the log has %d entries, want 3", last)
		}
		if waits := l.meters.Waits.Load(); waits != 2 {
			t.Errorf("%d entries count as having waited, want 2", waits)
		}
	})
}

func TestCancelledWaiterIsKeptOnlyForItsGracePeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, acknowledged := InMemory(origin, stoppedClock()), map[string]bool{}
		wait := func(name string, leaves bool) {
			ctx, leave := context.WithCancel(t.Context())
			t.Cleanup(leave)
			if err := l.Append(ctx, publish("x"), func() { acknowledged[name] = true }); err != nil {
				t.Fatal(err)
			}
			if leaves {
				leave()
			}
		}
		addMany := func(n int) {
			for range n {
				wait("here", false)
			}
		}
		wait("long gone", true)
		addMany(10)
		time.Sleep(2 * cancelledWaiterGrace)
		wait("just gone", true)
		addMany(200)
		last, _ := l.Seqs()
		if l.Applied(last, nil); acknowledged["long gone"] || !acknowledged["just gone"] || !acknowledged["here"] {
			t.Errorf("acknowledged %v", acknowledged)
		}
	})
}
