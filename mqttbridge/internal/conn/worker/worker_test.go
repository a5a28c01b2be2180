package worker

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/braidmq/braidmq/internal/platform/wake"
)

func TestWakeupRunsOneWriterAtATimeAndMissesNoNews(t *testing.T) {
	const raisers, raises = 4, 5000
	pool := new(Pool)
	wakeup := &Wakeup{Signal: wake.NewSignal(), Pool: pool}
	var news, seen, writers atomic.Int32
	wakeup.Job = func() {
		for again := true; again; again = !wakeup.TrySleep() {
			if wakeup.Reset(); writers.Add(1) != 1 {
				t.Error("two writers ran at once")
			}
			seen.Store(news.Load())
			writers.Add(-1)
		}
	}
	wakeup.Job()
	var raising sync.WaitGroup
	for range raisers {
		raising.Go(func() {
			for range raises {
				news.Add(1)
				wakeup.Raise()
			}
		})
	}
	raising.Wait()
	if pool.Close(); seen.Load() != raisers*raises {
		t.Errorf("the writer left at %d of %d", seen.Load(), raisers*raises)
	}
}
