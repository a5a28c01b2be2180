package fair

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/meter"
)

// leastTurn is what even the shortest turn is charged.
const leastTurn = Cost(50 * time.Microsecond)

// Scheduler lets a few pieces of work run at a time, and charges each client the time that its
// work takes. A piece should be short, and must never wait for a client or for the cluster.
type Scheduler struct {
	// Waited is the time that turns have waited for a slot, and Worked the time that they held it.
	Waited, Worked meter.Latency

	mu    sync.Mutex
	free  int
	queue Queue[chan struct{}]
}

// HalfTheCores is a number of slots that leaves Raft, apply and live delivery a core to run on.
func HalfTheCores() int { return max(runtime.GOMAXPROCS(0)/2, 1) }

// NewScheduler returns a Scheduler with so many slots.
func NewScheduler(slots int) *Scheduler { return &Scheduler{free: slots} }

// Waiting counts the turns that wait for a slot.
func (s *Scheduler) Waiting() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queue.Len()
}

// Turn holds a slot until End.
type Turn struct {
	scheduler *Scheduler
	account   *Account
	began     time.Time
}

// Try begins a turn if a slot is free.
func (s *Scheduler) Try(a *Account) (_ Turn, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.free == 0 {
		return Turn{}, false
	}
	s.free--
	s.queue.Push(a, leastTurn, nil)
	s.queue.Pop(leastTurn)
	return Turn{s, a, time.Now()}, true
}

// Wait begins a turn once it is the account's. It fails only if ctx ends while it waits.
func (s *Scheduler) Wait(ctx context.Context, a *Account) (Turn, error) {
	asked, granted := time.Now(), make(chan struct{})
	s.mu.Lock()
	waiter := s.queue.Push(a, leastTurn, granted)
	waits := s.free == 0
	if !waits {
		s.free--
		s.queue.Pop(leastTurn)
	}
	s.mu.Unlock()
	if !waits {
		return Turn{s, a, asked}, nil
	}
	select {
	case <-granted:
	case <-ctx.Done():
		s.mu.Lock()
		gaveUp := s.queue.Remove(waiter)
		s.mu.Unlock()
		if gaveUp {
			return Turn{}, context.Cause(ctx)
		}
	}
	// Whatever else is ready to run goes first. So a busy node takes fewer turns.
	runtime.Gosched()
	s.Waited.Since(asked)
	return Turn{s, a, time.Now()}, nil
}

// End charges the turn to its account, and passes the slot on.
func (t Turn) End() {
	s, took := t.scheduler, time.Since(t.began)
	s.Worked.Observe(took)
	s.mu.Lock()
	defer s.mu.Unlock()
	t.account.Charge(Cost(took) - leastTurn)
	if s.queue.Len() == 0 {
		s.free++
	} else {
		close(s.queue.Pop(Cost(took)))
	}
}

// Do runs work in one turn, and returns its results. It fails without running work if ctx ends first.
func Do[T any](ctx context.Context, s *Scheduler, a *Account, work func() (T, error)) (result T, _ error) {
	turn, err := s.Wait(ctx, a)
	if err != nil {
		return result, err
	}
	defer turn.End()
	return work()
}
