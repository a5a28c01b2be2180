package conn

import (
	"sync"
	"sync/atomic"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// crew runs each job at once, on a goroutine of its own. It keeps some that are done, since
// growing a new one's stack costs more than most jobs do.
type crew struct {
	jobs    chan func()
	waiting atomic.Int32
	members sync.WaitGroup
}

func (c *crew) do(job func()) {
	select {
	case c.jobs <- job:
	default:
		c.members.Go(func() { c.work(job) })
	}
}

func (c *crew) work(job func()) {
	for job != nil {
		if job(); c.waiting.Load() >= limits.SpareWriters {
			return
		}
		c.waiting.Add(1)
		job = <-c.jobs
		c.waiting.Add(-1)
	}
}

// close must follow the last job's start.
func (c *crew) close() {
	close(c.jobs)
	c.members.Wait()
}

// The states of a bell.
const (
	heeded int32 = iota
	rung
	unmanned
)

// bell tells a connection of news. While it connects or says goodbye it waits on signal. In
// between, its writer runs only when there is work, so an idle connection has just one goroutine.
type bell struct {
	state  atomic.Int32
	signal wake.Signal
	crew   *crew
	writer func()
}

// Raise never blocks.
func (b *bell) Raise() {
	if b.state.Swap(rung) == unmanned {
		b.crew.do(b.writer)
	} else {
		b.signal.Raise()
	}
}

// heed comes before the writer looks for work.
func (b *bell) heed() { b.state.Store(heeded) }

// leave reports whether the writer may stop: nothing has come since heed.
func (b *bell) leave() bool { return b.state.CompareAndSwap(heeded, unmanned) }
