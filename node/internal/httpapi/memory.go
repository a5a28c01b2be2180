package httpapi

import (
	"context"
	"errors"

	"golang.org/x/sync/semaphore"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/meter"
)

var errBudgetFull = errors.New("this node has too many large requests under way")

// memoryBudget limits the bytes that requests hold in memory at once.
type memoryBudget struct {
	bytes *semaphore.Weighted
	size  int
	used  meter.Gauge
	waits meter.Counter
}

func newMemoryBudget(size int) *memoryBudget {
	return &memoryBudget{bytes: semaphore.NewWeighted(int64(size)), size: size}
}

// readWithinBudget calls read, and charges the result to a.answerMemory until the caller calls release. The size
// is known only after the read. If it does not fit, the result is dropped during the wait for memory, and read
// is called again.
func readWithinBudget[T any](ctx context.Context, a *API, read func() (_ T, size int, _ error)) (none T, release func(), _ error) {
	memory := a.answerMemory
	for held := 0; ; {
		answer, size, err := read()
		weight := memory.weight(size)
		if err == nil && (weight <= held || memory.tryAcquire(weight-held)) {
			return answer, func() { memory.release(max(weight, held)) }, nil
		}
		memory.release(held)
		if err != nil {
			return none, nil, err
		}
		if _, err := memory.acquire(ctx, size); err != nil {
			return none, nil, a.unavailable(err)
		}
		held = weight
	}
}

// acquire waits for size bytes, for at most clusterTimeout. The caller may call release even after an error.
func (b *memoryBudget) acquire(ctx context.Context, size int) (release func(), _ error) {
	weight := b.weight(size)
	release = func() { b.release(weight) }
	if weight == 0 || b.tryAcquire(weight) {
		return release, nil
	}
	b.waits.Add(1)
	ctx, cancel := context.WithTimeoutCause(ctx, clusterTimeout, errBudgetFull)
	defer cancel()
	if b.bytes.Acquire(ctx, int64(weight)) != nil {
		return func() {}, context.Cause(ctx)
	}
	b.used.Add(weight)
	return release, nil
}

// weight returns the charge for size bytes: nothing for a small size, and at most the whole budget.
func (b *memoryBudget) weight(size int) int {
	if size <= limits.SmallBodyBytes {
		return 0
	}
	return min(size, b.size)
}

func (b *memoryBudget) tryAcquire(weight int) bool {
	taken := b.bytes.TryAcquire(int64(weight))
	if taken {
		b.used.Add(weight)
	}
	return taken
}

func (b *memoryBudget) release(weight int) {
	b.used.Add(-weight)
	b.bytes.Release(int64(weight))
}
