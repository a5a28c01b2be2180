package worker

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

func TestWakeupRunsOneWriterAtATimeAndMissesNoNews(t *testing.T) {
	const raisers, raises = 4, 5000
	pool := new(Pool)
	wakeup := &Wakeup{Pool: pool}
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

func TestRaisedMissesNoNews(t *testing.T) {
	synctest.Test(t, func(*testing.T) { // A Raise that is missed ends the test as a deadlock.
		var wakeup Wakeup
		for range 1000 {
			var news atomic.Bool
			wakeup.Reset()
			go func() {
				news.Store(true)
				wakeup.Raise()
			}()
			for !news.Load() {
				runtime.Gosched()
				<-wakeup.Raised()
			}
		}
	})
}
