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
	// After each run, a job rests for restRatio times as long as it took, and longestRest at most.
	restRatio   = 9
	longestRest = 500 * time.Millisecond
	// workPerRest is how long a paced job works before it rests for as long.
	workPerRest = 5 * time.Millisecond
)

// job is costly work that clients can ask for again and again. It has one run at a time, and
// rests between them, so it takes a bounded part of the node however many ask.
type job struct {
	running *semaphore.Weighted
	// restsUntil is guarded by running.
	restsUntil time.Time
}

func newJob() job { return job{running: semaphore.NewWeighted(1)} }

// run fails without calling work if ctx ends first.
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

// sharedJob is a job whose result is the same for all who ask. Each gets that of a run which began
// after it asked, so it sees all that came before its request, and waits for two runs at most.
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

// result returns what work does, or what another caller's did. work may stop early if ctx ends.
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

// pace keeps a long job that reads the disk to half of one core. Such a job takes no turns of the
// store's reads, since it would hold up every other read while it waits for the disk.
type pace struct {
	ctx context.Context
	// worked is the work since the last rest, up to since.
	worked time.Duration
	since  time.Time
}

func newPace(ctx context.Context) *pace { return &pace{ctx: ctx, since: time.Now()} }

// pause rests if that is due. It fails once the context has ended.
func (p *pace) pause() error {
	if p.worked += time.Since(p.since); p.worked >= workPerRest {
		wake.Sleep(p.ctx, p.worked)
		p.worked = 0
	}
	p.resume()
	return context.Cause(p.ctx)
}

// resume says that the time since the last pause was spent waiting, and not working.
func (p *pace) resume() { p.since = time.Now() }
