// Package wake has the small primitives that goroutines wait on: signals, broadcasts and pauses.
package wake

import (
	"context"
	"time"
)

// Signal wakes one waiter. Raising it never blocks, and raising it twice before
// the waiter looks is the same as once.
type Signal chan struct{}

// NewSignal returns a Signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise wakes the waiter.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Broadcast wakes all who wait for some state to change. Its user guards it
// with the lock of that state. The zero Broadcast is ready for use.
type Broadcast struct{ changed chan struct{} }

// Changed returns a channel that the next Notify closes.
func (b *Broadcast) Changed() <-chan struct{} {
	if b.changed == nil {
		b.changed = make(chan struct{})
	}
	return b.changed
}

// Notify wakes the waiters.
func (b *Broadcast) Notify() {
	if b.changed != nil {
		close(b.changed)
		b.changed = nil
	}
}

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

var firstTick = time.Now()

// NextTick is Sleep for a loop that polls: it waits for the next multiple of every. All such loops
// then wake the process together, which matters because waking is most of an idle node's work.
func NextTick(ctx context.Context, every time.Duration) bool {
	return Sleep(ctx, every-time.Since(firstTick)%every)
}
