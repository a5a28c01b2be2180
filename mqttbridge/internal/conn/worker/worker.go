// Package worker gives a connection's writer a goroutine only while it has work, so that an idle connection
// has just its reader's. Start at Wakeup.
package worker

import (
	"sync"
	"sync/atomic"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// Pool runs each job at once, on a goroutine of its own. It keeps some goroutines for later jobs, because
// growing a new goroutine's stack costs more than most jobs do.
type Pool struct {
	jobs    chan func()
	idle    atomic.Int32
	workers sync.WaitGroup
}

// NewPool returns a Pool without goroutines.
func NewPool() *Pool { return &Pool{jobs: make(chan func())} }

// Go starts a job. It never blocks.
func (p *Pool) Go(job func()) {
	select {
	case p.jobs <- job:
	default:
		p.workers.Go(func() { p.work(job) })
	}
}

func (p *Pool) work(job func()) {
	for job != nil {
		job()
		if p.idle.Load() >= limits.SpareWriters {
			return
		}
		p.idle.Add(1)
		job = <-p.jobs
		p.idle.Add(-1)
	}
}

// Close waits for the jobs under way. No call of Go may follow.
func (p *Pool) Close() {
	close(p.jobs)
	p.workers.Wait()
}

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
	if w.state.Swap(runningAndRaised) == asleep {
		w.Pool.Go(w.Job)
	} else {
		w.Signal.Raise()
	}
}

// Reset forgets earlier calls of Raise. Job calls it before it looks for work.
func (w *Wakeup) Reset() { w.state.Store(running) }

// TrySleep reports false if Raise was called since Reset. Otherwise Job must return, and the next Raise starts it again.
func (w *Wakeup) TrySleep() bool { return w.state.CompareAndSwap(running, asleep) }
