package originlog

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// writers are goroutines that write until the test ends.
type writers struct {
	t   *testing.T
	log *Log
	all sync.WaitGroup
}

func newWriters(t *testing.T, l *Log) *writers {
	w := &writers{t: t, log: l}
	t.Cleanup(w.all.Wait)
	return w
}

// flood appends payloads of one size, count times or until the test ends.
func (w *writers) flood(size, count int) {
	w.all.Go(func() {
		var account fair.Account
		e := publish(strings.Repeat("x", size))
		for n := 0; n < count && w.log.AppendFor(w.t.Context(), &account, e, nil) == nil; n++ {
			continue
		}
	})
}

// shipOne ships a batch once all writers wait, and applies it after a while.
func shipOne(t *testing.T, l *Log, takes time.Duration) entry.Batch {
	t.Helper()
	synctest.Wait()
	batch, err := l.Next(false)
	must(t, err)
	time.Sleep(takes)
	l.Applied(batch.Last(), nil)
	return batch
}

// passesAtOnce appends under a context that has ended, which fails if it has to wait.
func passesAtOnce(l *Log, account *fair.Account, e entry.Entry) bool {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return l.AppendFor(ctx, account, e, nil) == nil
}

func TestLightWriterPassesAFloodAndIsInTheNextBatch(t *testing.T) {
	for _, flooders := range []int{1, 100} {
		synctest.Test(t, func(t *testing.T) {
			l := InMemory(origin, stoppedClock())
			w := newWriters(t, l)
			for range flooders {
				w.flood(256, 20_000)
			}
			shipOne(t, l, time.Millisecond)
			var light fair.Account
			for round := range 10 {
				shipOne(t, l, 20*time.Millisecond)
				if synctest.Wait(); l.Pacing().Writers != flooders {
					t.Fatalf("%d of %d flooders wait", l.Pacing().Writers, flooders)
				}
				if !passesAtOnce(l, &light, publish("light")) {
					t.Fatalf("beside %d flooders, the light writer had to wait in round %d", flooders, round)
				}
				last, _ := l.Seqs()
				if batch := shipOne(t, l, 20*time.Millisecond); batch.Last() < last && round > 2 {
					t.Errorf("beside %d flooders, entry %d missed the batch that ends at %d", flooders, last, batch.Last())
				}
			}
		})
	}
}

func TestFloodersGetEqualCostWhateverTheirEntries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := InMemory(origin, stoppedClock())
		mustAppend(t, l, publish(strings.Repeat("x", limits.BatchBytes)), nil)
		w := newWriters(t, l)
		sizes := []int{10, 20, 30, 1000, 40_000}
		// Turns are fair among those who wait. With more writers than fit in one batch, some always do.
		for range limits.GatheredCost / limits.TurnCost {
			for _, size := range sizes {
				w.flood(size, 100_000)
			}
		}
		had, total := map[int]int{}, 0
		for range 100 {
			for _, encoded := range shipOne(t, l, time.Millisecond).Entries() {
				had[len(payloadOf(t, encoded))] += entry.Cost(encoded)
				total += entry.Cost(encoded)
			}
		}
		for _, size := range sizes {
			if share := had[size] * 100 / total; share < 12 || share > 28 {
				t.Errorf("the writer of %d bytes had %d%% of the log, want a fifth", size, share)
			}
		}
	})
}

func TestShippingStopsAtTheWindowUntilSomeIsApplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := InMemory(origin, stoppedClock())
		newWriters(t, l).flood(256, 100_000)
		for range 10 {
			synctest.Wait()
			_, err := l.Next(false)
			must(t, err)
		}
		window := l.Pacing().Window
		if window.Depth < window.Limit/2 || window.Depth > 2*window.Limit {
			t.Errorf("%d is in flight under a window of %d", window.Depth, window.Limit)
		}
	})
}

func TestProgressEntriesOfManySessionsTakeTurnsAndLeaveAPublisherItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// A turn reserves no capacity, so a few hundred sessions may take theirs before the first has appended.
		const sessions, messages = 4000, 100
		l := InMemory(origin, stoppedClock())
		w := newWriters(t, l)
		report := entry.Entry{Op: &entry.Progress{Inflight: make([]entry.Inflight, limits.Window)}}
		for range sessions {
			w.all.Go(func() {
				var account fair.Account
				l.AwaitTurn(t.Context(), nil, entry.ProgressCost(limits.Window))
				must(t, l.AppendFor(t.Context(), &account, report, nil))
			})
		}
		synctest.Wait()
		if last, _ := l.Seqs(); last > sessions/2 {
			t.Errorf("%d reports are queued", last)
		}
		w.flood(256, messages)
		for reported, published := 0, 0; reported < sessions || published < messages; {
			batch := shipOne(t, l, time.Millisecond)
			for _, encoded := range batch.Entries() {
				if payloadOf(t, encoded) == gap {
					reported++
				} else if published++; reported > sessions/2 {
					t.Fatalf("message %d came after %d reports", published, reported)
				}
			}
			if batch.Count == 0 {
				t.Fatalf("only %d sessions have reported", reported)
			}
		}
	})
}

func TestLogOnDiskPacesWritersOnlyWhileTheClusterKeepsUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 20_000
		l := start(t, Config{}).create(t)
		newWriters(t, l).flood(256, count)
		for range 5 {
			shipOne(t, l, time.Millisecond)
		}
		if last, applied := l.Seqs(); last-applied > count/10 {
			t.Errorf("the writer is %d entries ahead of a cluster that keeps up", last-applied)
		}
		time.Sleep(maxPacedTime)
		synctest.Wait()
		if durable, _ := l.Durable(); durable != count {
			t.Errorf("%d of %d entries are on disk while the cluster is away", durable, count)
		}
	})
}

// A client that publishes at QoS 0 and reconnects at once is evicted with messages still unread. Its
// reader has only a moment to get to the acknowledgements and the DISCONNECT behind them.
func TestQoS0OfAnEndingConnectionNeedsCapacityButNoTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, began := InMemory(origin, stoppedClock()), time.Now()
		var account fair.Account
		for passesAtOnce(l, &account, entry.Entry{Op: &entry.Publish{Topic: "t", Payload: make([]byte, 4000)}}) {
			continue
		}
		if queued := l.Queued(); queued < limits.UnshippedBytes || time.Since(began) > 0 {
			t.Errorf("it gave up after %d bytes and %v, want a full log and no wait", queued, time.Since(began))
		}
	})
}

func TestCloseReleasesEveryWaitingWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := InMemory(origin, stoppedClock())
		w := newWriters(t, l)
		for range 10 {
			w.flood(256, 100_000)
		}
		synctest.Wait()
		l.Close()
		w.all.Wait()
	})
}

func TestConnectsOfManyClientsLeaveAPublisherItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const connects, messages = 3000, 100
		l := InMemory(origin, stoppedClock())
		w := newWriters(t, l)
		for range connects {
			w.all.Go(func() { must(t, l.AppendFor(t.Context(), nil, entry.Entry{Op: new(entry.Connect)}, nil)) })
		}
		synctest.Wait()
		w.flood(256, messages)
		for arrived, published := 0, 0; arrived < connects; {
			for _, encoded := range shipOne(t, l, time.Millisecond).Entries() {
				if payloadOf(t, encoded) != gap {
					published++
				} else if arrived++; arrived == connects*2/3 && published < messages {
					t.Errorf("only %d messages came before %d connects", published, arrived)
				}
			}
		}
	})
}
