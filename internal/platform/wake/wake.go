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

// Await receives from c, and reports false if ctx ended first.
func Await[T any](ctx context.Context, c <-chan T) bool {
	select {
	case <-c:
		return true
	case <-ctx.Done():
		return false
	}
}

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool { return Await(ctx, time.After(d)) }

var firstTick = time.Now()

// NextTick is Sleep for a loop that polls: it waits for the next multiple of every. All such loops
// then wake the process together, which matters because waking is most of an idle node's work.
func NextTick(ctx context.Context, every time.Duration) bool {
	return Sleep(ctx, every-time.Since(firstTick)%every)
}

// Pacer keeps a long job to a share of one core. It is for one goroutine.
type Pacer struct {
	ctx       context.Context
	work      time.Duration
	restRatio int
	// worked is the time spent working from the last rest until since.
	worked time.Duration
	since  time.Time
}

// NewPacer returns a Pacer that, after each stretch of work, rests for restRatio times as long.
func NewPacer(ctx context.Context, work time.Duration, restRatio int) *Pacer {
	return &Pacer{ctx: ctx, work: work, restRatio: restRatio, since: time.Now()}
}

// Pause sleeps if a rest is due. It fails once the context has ended.
func (p *Pacer) Pause() error {
	p.worked += time.Since(p.since)
	if p.worked >= p.work {
		Sleep(p.ctx, time.Duration(p.restRatio)*p.worked)
		p.worked = 0
	}
	p.Resume()
	return context.Cause(p.ctx)
}

// Resume says that the job has spent the time since its last Pause waiting, so that this does not count as work.
func (p *Pacer) Resume() { p.since = time.Now() }
