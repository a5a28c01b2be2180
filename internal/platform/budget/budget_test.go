package budget_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/platform/budget"
)

// The sleeps here pass the clock of a synctest bubble.

// taker asks for its share in the background, and gives it back if it is evicted.
type taker struct {
	granted, evicted chan struct{}
	hold             *budget.Hold
}

func take(t *testing.T, b *budget.Budget, size int) *taker {
	k := &taker{granted: make(chan struct{}), evicted: make(chan struct{})}
	go func() {
		var err error
		if k.hold, err = b.Take(t.Context(), size, func() { close(k.evicted) }); err != nil {
			return
		}
		defer k.hold.Release()
		close(k.granted)
		select {
		case <-k.evicted:
		case <-t.Context().Done():
		}
	}()
	synctest.Wait()
	return k
}

func happened(c chan struct{}) bool {
	synctest.Wait()
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestHolderIsEvictedOnlyIfItLagsWhileAnotherWaits(t *testing.T) {
	const size = 6000
	for name, c := range map[string]struct {
		everySecond    func(*budget.Hold)
		other, evicted bool
	}{
		"silent and alone":     {func(*budget.Hold) {}, false, false},
		"silent":               {func(*budget.Hold) {}, true, true},
		"trickling":            {func(h *budget.Hold) { h.Moved(1) }, true, true},
		"moving":               {func(h *budget.Hold) { h.Moved(size / 50) }, true, false},
		"waiting for the node": {(*budget.Hold).StopClock, true, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := budget.New(size)
				holder := take(t, b, size)
				var other *taker
				if c.other {
					other = take(t, b, size/2)
				}
				for range 30 {
					c.everySecond(holder.hold)
					time.Sleep(time.Second)
				}
				if got := happened(holder.evicted); got != c.evicted || c.other && happened(other.granted) != c.evicted {
					t.Fatalf("evicted: %t, want %t, and the other granted just then", got, c.evicted)
				}
			})
		})
	}
}

func TestPacketOverTheBudgetGoesAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := budget.New(10)
		if large, small := take(t, b, 100), take(t, b, 1); !happened(large.granted) || happened(small.granted) {
			t.Fatal("want the large one granted, and the small one waiting")
		}
	})
}

func TestNewestAndSmallestWaitersGoAheadOfACrowd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := budget.New(100)
		var crowd []*taker
		join := func() {
			for range 50 {
				crowd = append(crowd, take(t, b, 100))
			}
		}
		join()
		smallest := take(t, b, 99)
		join()
		newest := take(t, b, 100)
		time.Sleep(4 * time.Second) // Three holders are evicted meanwhile.
		if !happened(smallest.granted) || !happened(newest.granted) {
			t.Fatal("they wait behind the crowd")
		}
		time.Sleep(3 * time.Minute)
		if slices.ContainsFunc(crowd, func(k *taker) bool { return !happened(k.granted) }) {
			t.Fatal("one of the crowd never had its turn")
		}
	})
}

func TestLargeWaiterGetsItsTurnInAStreamOfSmallerOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := budget.New(100)
		var streams sync.WaitGroup
		t.Cleanup(streams.Wait)
		for range 20 {
			streams.Go(func() {
				for t.Context().Err() == nil {
					hold, _ := b.Take(t.Context(), 10, nil) // It fails only when the test has ended.
					time.Sleep(time.Millisecond)
					hold.Release()
				}
			})
		}
		synctest.Wait()
		large := take(t, b, 20)
		take(t, b, 10) // The large one is no longer the newest.
		if time.Sleep(100 * time.Millisecond); !happened(large.granted) {
			t.Fatal("hundreds of smaller uploads have passed it")
		}
	})
}

func TestWaiterThatGivesUpCostsTheHolderNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := budget.New(10)
		holder := take(t, b, 10)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := b.Take(ctx, 1, nil); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("Take returned %v", err)
		}
		if time.Sleep(time.Minute); happened(holder.evicted) {
			t.Fatal("evicted for a waiter that has gone")
		}
	})
}

// A connection that is ending still reads its client's last packets, and its DISCONNECT behind them.
func TestAnEndedContextStopsOnlyTheWait(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	b := budget.New(10)
	for range 100 {
		h, err := b.Take(ended, 10, func() {})
		if err != nil {
			t.Fatalf("with all of the budget free: %v", err)
		}
		if _, err := b.Take(ended, 1, func() {}); err == nil {
			t.Fatal("got more than the budget")
		}
		h.Release()
	}
}

func TestSlowHolderOutlastsACrowdThatWaitsForTheNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := budget.New(100)
		slow := take(t, b, 25)
		for range 3 {
			take(t, b, 25).hold.StopClock()
		}
		waiter := take(t, b, 25)
		if time.Sleep(time.Hour); happened(slow.evicted) || happened(waiter.granted) {
			t.Fatal("the slow holder had to make way")
		}
	})
}

func TestSmallUploadPassesLargeOnesThatWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := budget.New(160)
		take(t, b, 160)
		large, small, another := take(t, b, 160), take(t, b, 10), take(t, b, 10)
		if happened(large.granted) || !happened(small.granted) || happened(another.granted) {
			t.Fatal("want only the first small one granted, since the reserve is then full")
		}
	})
}
