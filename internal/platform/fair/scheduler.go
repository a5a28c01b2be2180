package fair

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/platform/meter"
)

const (
	// minCharge is what even the shortest turn is charged.
	minCharge = Cost(50 * time.Microsecond)
	// fullTurn is how long a turn lasts before Yield ends it.
	fullTurn = time.Millisecond
	// maxCharge caps the charge for a turn. A longer one was most likely held up by the disk or the
	// system, and its client would otherwise wait that long for each of the other clients.
	maxCharge = Cost(fullTurn)
)

// Scheduler lets a few pieces of work run at a time, and charges each client the time that its
// work takes. A piece should be short, and must never wait for a client or for the cluster.
type Scheduler struct {
	// Waited is the time that turns have waited for a slot, and Worked the time that they held it.
	Waited, Worked meter.Latency

	mu    sync.Mutex
	free  int
	queue Queue[chan struct{}]
}

// HalfTheCores returns a number of slots that leaves cores for Raft, apply and live delivery.
func HalfTheCores() int { return max(runtime.GOMAXPROCS(0)/2, 1) }

// NewScheduler returns a Scheduler that runs at most slots turns at once.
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
	expected  Cost
	began     time.Time
}

func (a *Account) nextTurn() Cost { return max(a.lastTurn, minCharge) }

// Try begins a turn if a slot is free.
func (s *Scheduler) Try(a *Account) (_ Turn, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.takeFreeSlot(a)
}

func (s *Scheduler) takeFreeSlot(a *Account) (_ Turn, ok bool) {
	if s.free == 0 {
		return Turn{}, false
	}
	s.free--
	expected := a.nextTurn()
	s.queue.Push(a, expected, nil)
	s.queue.Pop(expected)
	return Turn{s, a, expected, time.Now()}, true
}

// Wait begins a turn once the account is next. It fails only if ctx ends while it waits.
func (s *Scheduler) Wait(ctx context.Context, a *Account) (Turn, error) {
	s.mu.Lock()
	if turn, ok := s.takeFreeSlot(a); ok {
		s.mu.Unlock()
		return turn, nil
	}
	asked, granted, expected := time.Now(), make(chan struct{}), a.nextTurn()
	waiter := s.queue.Push(a, expected, granted)
	s.mu.Unlock()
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
	// Whatever else is ready to run goes first, so a busy node takes fewer turns.
	runtime.Gosched()
	s.Waited.Since(asked)
	return Turn{s, a, expected, time.Now()}, nil
}

// End charges the turn to its account, and passes the slot on.
func (t Turn) End() {
	s, took := t.scheduler, time.Since(t.began)
	s.Worked.Observe(took)
	s.mu.Lock()
	defer s.mu.Unlock()
	t.account.lastTurn = min(max(Cost(took), minCharge), maxCharge)
	t.account.Charge(t.account.lastTurn - t.expected)
	if s.queue.Len() == 0 {
		s.free++
	} else {
		close(s.queue.Pop(t.account.lastTurn))
	}
}

// Deadline returns when work that can stop anywhere should stop, or zero if nobody is waiting or the Turn is nil.
// A client's first turns are short, so that one which needs little does not wait long behind many new ones.
func (t *Turn) Deadline() time.Time {
	if t == nil || t.scheduler.Waiting() == 0 {
		return time.Time{}
	}
	return time.Now().Add(min(2*time.Duration(t.expected), fullTurn))
}

// Yield waits for the account's next turn if this one is used up and others are waiting. A nil Turn does nothing.
func (t *Turn) Yield() {
	if t != nil && time.Since(t.began) >= fullTurn && t.scheduler.Waiting() > 0 {
		t.End()
		*t, _ = t.scheduler.Wait(context.Background(), t.account) // That context never ends.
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
