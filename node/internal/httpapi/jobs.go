package httpapi

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/braidmq/braidmq/internal/platform/wake"
)

const (
	// After each run, a job rests for restRatio times as long as the run took, but at most longestRest.
	restRatio   = 9
	longestRest = 500 * time.Millisecond
	workPerRest = 5 * time.Millisecond
)

// job is costly work that clients can request repeatedly, such as a digest, a backup or a profile. It runs once
// at a time and rests between runs, so it takes a bounded part of the node however many clients ask.
type job struct {
	running *semaphore.Weighted
	// restsUntil is guarded by running.
	restsUntil time.Time
}

func newJob() job { return job{running: semaphore.NewWeighted(1)} }

// run waits for other runs and the rest after them. It fails without calling work if ctx ends first.
func (j *job) run(ctx context.Context, work func()) error {
	if j.running.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer j.running.Release(1)
	return j.runAfterRest(ctx, work)
}

// runAfterRest is run for a caller that holds j.running.
func (j *job) runAfterRest(ctx context.Context, work func()) error {
	if !wake.Sleep(ctx, time.Until(j.restsUntil)) {
		return context.Cause(ctx)
	}
	began := time.Now()
	work()
	j.restsUntil = time.Now().Add(min(restRatio*time.Since(began), longestRest))
	return nil
}

// sharedJob is a job whose callers share results. Each caller gets the result of a run that started after it
// asked, so the result reflects everything before its request, and the caller waits for at most two runs.
type sharedJob[T any] struct {
	job
	started atomic.Uint64
	// last is guarded by running.
	last struct {
		number uint64
		result T
		err    error
	}
}

func newSharedJob[T any]() *sharedJob[T] { return &sharedJob[T]{job: newJob()} }

// result returns the result of work, or that of another caller's run. work may stop early if ctx ends, so its
// result is then not shared.
func (j *sharedJob[T]) result(ctx context.Context, work func() (T, error)) (result T, err error) {
	tooOld := j.started.Load()
	if j.running.Acquire(ctx, 1) != nil {
		return result, context.Cause(ctx)
	}
	defer j.running.Release(1)
	if j.last.number > tooOld {
		return j.last.result, j.last.err
	}
	gaveUp := j.runAfterRest(ctx, func() {
		number := j.started.Add(1)
		result, err = work()
		if ctx.Err() == nil {
			j.last.number, j.last.result, j.last.err = number, result, err
		}
	})
	return result, cmp.Or(gaveUp, err)
}

// newPacer limits a long job that reads the disk to half of one core. Such a job does not use a readQueue, because
// it would hold up every other read while it waits for the disk.
func newPacer(ctx context.Context) *wake.Pacer { return wake.NewPacer(ctx, workPerRest, 1) }
