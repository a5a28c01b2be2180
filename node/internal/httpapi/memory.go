package httpapi

import (
	"context"
	"errors"

	"golang.org/x/sync/semaphore"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/meter"
)

var errNoRoom = errors.New("this node has too many large requests under way")

// room is a budget of memory.
type room struct {
	bytes *semaphore.Weighted
	size  int
	used  meter.Gauge
	waits meter.Counter
}

func newRoom(size int) *room { return &room{bytes: semaphore.NewWeighted(int64(size)), size: size} }

// within reads an answer and takes room for it. Its size is known only once it is read,
// so one that must wait is let go of meanwhile, and read again.
func within[T any](ctx context.Context, a *API, read func() (_ T, size int, _ error)) (none T, release func(), _ error) {
	r := a.answers
	for held := 0; ; {
		answer, size, err := read()
		weight := r.weight(size)
		if err == nil && (weight <= held || r.tryTake(weight-held)) {
			return answer, func() { r.give(max(weight, held)) }, nil
		}
		r.give(held)
		if err != nil {
			return none, nil, err
		}
		if _, err := r.take(ctx, size); err != nil {
			return none, nil, a.unavailable(err)
		}
		held = weight
	}
}

func (r *room) take(ctx context.Context, size int) (release func(), _ error) {
	weight := r.weight(size)
	release = func() { r.give(weight) }
	if weight == 0 || r.tryTake(weight) {
		return release, nil
	}
	r.waits.Add(1)
	ctx, cancel := context.WithTimeoutCause(ctx, quorumPatience, errNoRoom)
	defer cancel()
	if r.bytes.Acquire(ctx, int64(weight)) != nil {
		return func() {}, context.Cause(ctx)
	}
	r.used.Add(weight)
	return release, nil
}

// weight is what size counts for: nothing if it is small, and all of the room at most.
func (r *room) weight(size int) int {
	if size <= limits.SmallBodyBytes {
		return 0
	}
	return min(size, r.size)
}

func (r *room) tryTake(weight int) bool {
	taken := r.bytes.TryAcquire(int64(weight))
	if taken {
		r.used.Add(weight)
	}
	return taken
}

func (r *room) give(weight int) {
	r.used.Add(-weight)
	r.bytes.Release(int64(weight))
}
