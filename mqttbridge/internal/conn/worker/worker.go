// Package worker gives a connection's reader and its writer a goroutine only while they have work, so that an idle
// connection has none. Start at Pool.
package worker

import (
	"sync/atomic"

	"github.com/braidmq/braidmq/internal/platform/wake"
)

// The states of a Wakeup.
const (
	running int32 = iota
	runningAndRaised
	asleep
)

// Wakeup tells a connection that it has work. It starts Job if that is asleep. A connection
// that is connecting or ending keeps its goroutine, and waits on Raised instead.
type Wakeup struct {
	Pool *Pool
	// Job must be set before the first TrySleep.
	Job   func()
	state atomic.Int32
	// signal is nil unless Raised was called since Reset, so an idle connection has no channel.
	signal atomic.Pointer[wake.Signal]
}

// Raise never blocks.
func (w *Wakeup) Raise() {
	if w.state.Load() != runningAndRaised && w.state.Swap(runningAndRaised) == asleep {
		w.Pool.Go(w.Job)
	} else if signal := w.signal.Load(); signal != nil {
		signal.Raise()
	}
}

// Reset forgets earlier calls of Raise. Job calls it before it looks for work.
func (w *Wakeup) Reset() {
	w.state.Store(running)
	if w.signal.Load() != nil {
		w.signal.Store(nil)
	}
}

// TrySleep reports false if Raise was called since Reset. Otherwise Job must return, and the next Raise starts it again.
func (w *Wakeup) TrySleep() bool { return w.state.CompareAndSwap(running, asleep) }

// Raised returns a channel that is ready after a Raise, and may also be ready without one. It is for one goroutine at a time.
func (w *Wakeup) Raised() <-chan struct{} {
	if w.signal.Load() == nil {
		signal := wake.NewSignal()
		signal.Raise() // The caller may have missed a Raise since it last looked for work.
		w.signal.Store(&signal)
	}
	return *w.signal.Load()
}
