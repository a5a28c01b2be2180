package fair_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/platform/fair"
)

func TestQueueGivesEqualSharesWhateverTheSizeOfRequests(t *testing.T) {
	var (
		q        fair.Queue[int]
		costs    = []fair.Cost{1, 10, 1000}
		accounts = make([]fair.Account, len(costs))
		given    = make([]fair.Cost, len(costs))
	)
	for i, cost := range costs {
		q.Push(&accounts[i], cost, i)
	}
	for range 20_000 {
		i := q.Pop(costs[q.First().Value])
		given[i] += costs[i]
		q.Push(&accounts[i], costs[i], i)
	}
	if slices.Max(given)-slices.Min(given) > slices.Max(costs) {
		t.Errorf("the shares are %v", given)
	}
}

func TestStreamOfNewClientsStarvesNobody(t *testing.T) {
	var (
		q     fair.Queue[string]
		heavy fair.Account
	)
	heavy.Charge(100)
	q.Push(&heavy, 1, "heavy")
	for served := 0; ; served++ {
		q.Push(new(fair.Account), 1, "new")
		q.Push(new(fair.Account), 1, "new")
		if first, second := q.Pop(10), q.Pop(10); first == "heavy" || second == "heavy" {
			if served == 0 {
				t.Error("the heavy client went before the new ones")
			}
			return
		} else if served > 100 {
			t.Fatal("the heavy client is never served")
		}
	}
}

func TestLightClientGoesAheadOfHeavyOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := fair.NewScheduler(1)
		ctx, stop := context.WithCancel(t.Context())
		var heavy sync.WaitGroup
		for range 100 {
			heavy.Go(func() {
				for account := new(fair.Account); ctx.Err() == nil; {
					_, _ = fair.Do(ctx, s, account, func() (bool, error) { time.Sleep(time.Millisecond); return true, nil })
				}
			})
		}
		time.Sleep(time.Second + 50*time.Millisecond)
		asked := time.Now()
		turn, err := s.Wait(ctx, new(fair.Account))
		if waited := time.Since(asked); err != nil || waited > 2*time.Millisecond {
			t.Errorf("the light client waited %v (%v), behind %d others", waited, err, s.Waiting())
		}
		turn.End()
		stop()
		heavy.Wait()
	})
}

func TestSlotsBoundTheTurnsAndSurviveThoseWhoGiveUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, account := fair.NewScheduler(2), new(fair.Account)
		first, _ := s.Try(account)
		second, _ := s.Try(account)
		if _, ok := s.Try(account); ok {
			t.Fatal("two slots gave three turns")
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := s.Wait(ctx, account); !errors.Is(err, context.DeadlineExceeded) || s.Waiting() != 0 {
			t.Fatalf("giving up gave %v, and left %d waiting", err, s.Waiting())
		}
		first.End()
		second.End()
		for range 2 {
			if _, ok := s.Try(account); !ok {
				t.Error("a slot was lost")
			}
		}
	})
}

func TestLongWorkThatYieldsLetsOthersIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			s     = fair.NewScheduler(1)
			order []string
			other sync.WaitGroup
		)
		turn, _ := s.Try(new(fair.Account))
		other.Go(func() {
			_, _ = fair.Do(t.Context(), s, new(fair.Account), func() (bool, error) { order = append(order, "short"); return true, nil })
		})
		for range 3 {
			time.Sleep(600 * time.Microsecond)
			order = append(order, "long")
			turn.Yield()
		}
		turn.End()
		other.Wait()
		if got := strings.Join(order, " "); got != "long long short long" {
			t.Errorf("the order was %s", got)
		}
	})
}
