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

// Wakeup tells a connection that it has work. It starts Job if that is asleep, and raises Signal otherwise.
// A connection waits on Signal while it connects and while it ends.
type Wakeup struct {
	Signal wake.Signal
	Pool   *Pool
	// Job must be set before the first TrySleep.
	Job   func()
	state atomic.Int32
}

// Raise never blocks.
func (w *Wakeup) Raise() {
	if w.state.Load() != runningAndRaised && w.state.Swap(runningAndRaised) == asleep {
		w.Pool.Go(w.Job)
	} else {
		w.Signal.Raise()
	}
}

// Reset forgets earlier calls of Raise. Job calls it before it looks for work.
func (w *Wakeup) Reset() { w.state.Store(running) }

// TrySleep reports false if Raise was called since Reset. Otherwise Job must return, and the next Raise starts it again.
func (w *Wakeup) TrySleep() bool { return w.state.CompareAndSwap(running, asleep) }

// Raised returns the channel on which a connection waits for Raise while it connects and while it ends.
func (w *Wakeup) Raised() <-chan struct{} { return w.Signal }
