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

// runDue gives each writer that is locked a goroutine of its own, since it may be reading the store or waiting for a hook.
func (q *delayQueue) runDue() {
	var waiting sync.WaitGroup
	defer waiting.Wait()
	calls := q.takeDue()
	for _, call := range calls {
		switch w, do := call.writer.Load(), call.do; {
		case w == nil:
		case w.mu.TryLock():
			w.runAndUnlock(do)
		default:
			waiting.Go(func() {
				w.mu.Lock()
				w.runAndUnlock(do)
			})
		}
	}
	clear(calls) // They are in the same array as the calls that are still to come.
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

func (w *Writer) runAndUnlock(do func(*Writer)) {
	w.expand()
	defer w.unlock()
	if !w.finished {
		do(w)
	}
}
