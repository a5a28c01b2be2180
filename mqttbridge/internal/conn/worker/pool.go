package worker

import (
	"sync"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// jobsInARow is how many jobs a worker runs before it lets other goroutines have the processor.
const jobsInARow = 32

// Pool starts jobs in their order, and none waits for another to end. A worker runs several jobs in a row, because
// most take less time than a switch of goroutines. Any job may block, though. So while jobs are queued, further workers
// have always been woken for them, and those take over as soon as the scheduler has a processor free.
//
// The queue needs no limit of its own, since a connection has only a few jobs at a time. The zero Pool is ready for use.
type Pool struct {
	workers sync.WaitGroup

	mu sync.Mutex
	// The queue is jobs[next:].
	jobs []func()
	next int
	// woken counts the workers that are about to look at the queue. There is one for every jobsInARow jobs in it.
	woken int
	// idle has the workers that are kept because it is costly to grow a new stack. The last is the likeliest to be in the cache.
	idle   []wake.Signal
	closed bool
}

// Go queues a job. It never blocks.
func (p *Pool) Go(job func()) {
	p.mu.Lock()
	if p.next > 0 && p.next >= len(p.jobs)/2 {
		kept := copy(p.jobs, p.jobs[p.next:])
		clear(p.jobs[kept:])
		p.jobs, p.next = p.jobs[:kept], 0
	}
	p.jobs = append(p.jobs, job)
	p.wakeAndUnlock()
}

// wakeAndUnlock wakes or starts one more worker if the queue needs it.
func (p *Pool) wakeAndUnlock() {
	if len(p.jobs)-p.next <= p.woken*jobsInARow {
		p.mu.Unlock()
		return
	}
	p.woken++
	last := len(p.idle) - 1
	if last < 0 {
		p.workers.Add(1) // Once the lock is free, another worker may finish the job, and Close may begin to wait.
		p.mu.Unlock()
		go p.work()
		return
	}
	worker := p.idle[last]
	p.idle = p.idle[:last]
	p.mu.Unlock()
	worker.Raise()
}

func (p *Pool) work() {
	defer p.workers.Done()
	for signal := wake.NewSignal(); ; <-signal {
		p.mu.Lock()
		p.woken--
		for ran := 0; ran < jobsInARow && p.next < len(p.jobs); ran++ {
			job := p.jobs[p.next]
			p.jobs[p.next] = nil
			p.next++
			p.wakeAndUnlock()
			job()
			p.mu.Lock()
		}
		if p.closed || len(p.idle) >= limits.SpareWorkers {
			p.mu.Unlock()
			return
		}
		p.idle = append(p.idle, signal)
		p.mu.Unlock()
	}
}

// Close waits for the jobs that are queued or under way. From its start, only those may call Go.
func (p *Pool) Close() {
	p.mu.Lock()
	for _, worker := range p.idle {
		p.woken++
		worker.Raise()
	}
	p.idle, p.closed = nil, true
	p.mu.Unlock()
	p.workers.Wait()
}
