package worker

import (
	"container/list"
	"context"
	"sync"
)

// Limited runs a bounded number of jobs at once. The others wait in order, and without a goroutine.
type Limited struct {
	pool *Pool

	mu      sync.Mutex
	free    int
	waiting list.List // of *limitedJob
}

type limitedJob struct {
	run func(done func())
	// stopWatching keeps the job's context from starting it. If it reports false, that has started it already.
	stopWatching func() bool
}

// NewLimited returns a Limited that runs limit jobs at once.
func NewLimited(pool *Pool, limit int) *Limited { return &Limited{pool: pool, free: limit} }

// Go starts a job in its turn, or outside the limit as soon as ctx ends. The job calls done, once, to end its turn.
func (l *Limited) Go(ctx context.Context, run func(done func())) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.free > 0 {
		l.free--
		l.pool.Go(func() { run(l.passOn) })
		return
	}
	job := &limitedJob{run: run}
	place := l.waiting.PushBack(job)
	job.stopWatching = context.AfterFunc(ctx, func() {
		l.mu.Lock()
		l.waiting.Remove(place) // This does nothing if passOn has removed it.
		l.mu.Unlock()
		l.pool.Go(func() { run(func() {}) })
	})
}

func (l *Limited) passOn() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.waiting.Len() > 0 {
		job := l.waiting.Remove(l.waiting.Front()).(*limitedJob)
		if wasWaiting := job.stopWatching(); wasWaiting {
			l.pool.Go(func() { job.run(l.passOn) })
			return
		}
	}
	l.free++
}
