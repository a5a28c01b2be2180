package writer

import (
	"sync"
	"sync/atomic"
	"time"
)

// slackDivisor says by what part of its delay a call may be late, so that it runs together with others. Their progress
// entries then share a commit.
const slackDivisor = 20

// delayQueue has the calls that all of a node's writers have delayed by one duration, which are therefore due in order.
// With a timer for each call, a fleet would start a goroutine for each message, and keep the timers while it is idle.
type delayQueue struct {
	delay time.Duration
	start time.Time

	mu sync.Mutex
	// A writer has at most one call of each kind here. A timer is running unless there are none.
	calls []delayedCall
}

type delayedCall struct {
	// writer is emptied when that finishes, so that the queue does not keep its connection in memory.
	writer *atomic.Pointer[Writer]
	do     func(*Writer)
	// due counts from the queue's start.
	due time.Duration
}

// after runs do under the lock after delay, unless the writer has finished by then. Few distinct delays may be used.
func (w *Writer) after(delay time.Duration, do func(*Writer)) {
	if w.self == nil {
		w.self = new(atomic.Pointer[Writer])
		w.self.Store(w)
	}
	q := w.Shared.delayQueue(delay)
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.calls) == 0 {
		time.AfterFunc(delay, q.runDue)
	}
	q.calls = append(q.calls, delayedCall{w.self, do, time.Since(q.start) + delay})
}

func (s *Shared) delayQueue(delay time.Duration) *delayQueue {
	q, ok := s.delayQueues.Load(delay)
	if !ok {
		q, _ = s.delayQueues.LoadOrStore(delay, &delayQueue{delay: delay, start: time.Now()})
	}
	return q.(*delayQueue)
}

// runDue leaves the writers that are locked until last, since one may be reading the store.
func (q *delayQueue) runDue() {
	calls := q.takeDue()
	for _, mayWait := range [...]bool{false, true} {
		for i, call := range calls {
			if call.writer != nil && call.run(mayWait) {
				calls[i] = delayedCall{}
			}
		}
	}
}

func (q *delayQueue) takeDue() (due []delayedCall) {
	q.mu.Lock()
	defer q.mu.Unlock()
	n, now := 0, time.Since(q.start)
	for n < len(q.calls) && q.calls[n].due <= now {
		n++
	}
	if due, q.calls = q.calls[:n], q.calls[n:]; len(q.calls) == 0 {
		q.calls = nil
	} else {
		time.AfterFunc(max(q.calls[0].due-now, q.delay/slackDivisor), q.runDue)
	}
	return due
}

// run reports false if the writer is locked and it may not wait.
func (c delayedCall) run(mayWait bool) bool {
	w := c.writer.Load()
	switch {
	case w == nil:
		return true
	case mayWait:
		w.mu.Lock()
	case !w.mu.TryLock():
		return false
	}
	w.expand()
	defer w.unlock()
	if !w.finished {
		c.do(w)
	}
	return true
}
