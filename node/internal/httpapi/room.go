package httpapi

import (
	"context"
	"errors"

	"golang.org/x/sync/semaphore"

	"github.com/braidmq/braidmq/internal/limits"
)

var errNoRoom = errors.New("this node has too many large requests under way")

// room is a budget of memory.
type room struct {
	bytes *semaphore.Weighted
	size  int
}

func newRoom(size int) room { return room{semaphore.NewWeighted(int64(size)), size} }

// weight is what size counts for: nothing if it is small, and all of the room at most.
func (r room) weight(size int) int64 {
	if size <= limits.SmallBodyBytes {
		return 0
	}
	return int64(min(size, r.size))
}

func (r room) take(ctx context.Context, size int) (release func(), _ error) {
	weight := r.weight(size)
	if weight == 0 {
		return func() {}, nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, quorumPatience, errNoRoom)
	defer cancel()
	if r.bytes.Acquire(ctx, weight) != nil {
		return nil, context.Cause(ctx)
	}
	return func() { r.bytes.Release(weight) }, nil
}

// within reads an answer and takes room for it. Its size is known only once it is read,
// so one that must wait is let go of meanwhile, and read again.
func within[T any](ctx context.Context, a *API, read func() (_ T, size int, _ error)) (none T, release func(), _ error) {
	r := a.answers
	for held := int64(0); ; {
		answer, size, err := read()
		weight := r.weight(size)
		if err == nil && (weight <= held || r.bytes.TryAcquire(weight-held)) {
			return answer, func() { r.bytes.Release(max(weight, held)) }, nil
		}
		if r.bytes.Release(held); err != nil {
			return none, nil, err
		}
		if _, err := r.take(ctx, size); err != nil {
			return none, nil, a.unavailable(err)
		}
		held = weight
	}
}
