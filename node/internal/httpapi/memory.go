package httpapi

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/braidmq/braidmq/internal/platform/budget"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/meter"
)

// withBody passes the request's body to use, whatever its content type. The body counts against bodyMemory until use
// returns, so use should leave the sending of a large response to its caller.
func (a *API) withBody(w http.ResponseWriter, r *request, use func(body []byte) error) error {
	body, hold, err := a.readBody(w, r)
	if err != nil {
		w.Header().Set("Connection", "close") // Otherwise the response would wait for the rest of the body.
		return a.bodyError(r.Context(), err)
	}
	defer hold.Release()
	return use(body)
}

// readBody reserves memory only after the start of a large body has arrived, so a client that sends just a
// header holds none.
func (a *API) readBody(w http.ResponseWriter, r *request) ([]byte, *budget.Hold, error) {
	if r.ContentLength > int64(a.MaxBody) {
		return nil, nil, new(http.MaxBytesError)
	}
	source := http.MaxBytesReader(w, r.Body, int64(a.MaxBody))
	start, err := io.ReadAll(io.LimitReader(source, limits.SmallBodyBytes+1))
	if err != nil || len(start) <= limits.SmallBodyBytes {
		return start, nil, err
	}
	upload := budget.Upload{Size: int(r.ContentLength), Timeout: clusterTimeout}
	if upload.Size < 0 {
		upload.Size, upload.SizeUnknown = a.MaxBody, true
	}
	upload.From = io.MultiReader(onRead(func() { extendReadDeadline(w, upload.Size) }), bytes.NewReader(start), source)
	control := http.NewResponseController(w)
	upload.Evict = func() { _ = control.SetReadDeadline(time.Now()) }
	body, hold, err := a.bodyMemory.Read(r.Context(), upload)
	if err == nil {
		// If the deadline stayed, it would cancel the request while it waits for the cluster.
		_ = control.SetReadDeadline(time.Time{})
	}
	return body, hold, err
}

// extendReadDeadline can fail only on a closed connection, which the next read reports.
func extendReadDeadline(w http.ResponseWriter, size int) {
	_ = http.NewResponseController(w).SetReadDeadline(deadlineFor(size))
}

// onRead is an empty reader that starts the client's deadline when it is read, which is after the wait for memory.
type onRead func()

func (run onRead) Read([]byte) (int, error) {
	run()
	return 0, io.EOF
}

func (a *API) bodyError(ctx context.Context, err error) error {
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case tooLarge:
		return a.tooLargeError("the body")
	case errors.Is(err, os.ErrDeadlineExceeded):
		return failf(http.StatusRequestTimeout, "the body came too slowly, and nothing was written")
	case errors.Is(err, budget.ErrSpool):
		a.Logger.Error("cannot read a large body", "error", err)
		return a.unavailable(budget.ErrSpool)
	case errors.Is(err, budget.ErrTimeout), errors.Is(err, context.Cause(ctx)):
		return a.unavailable(err)
	}
	return failf(http.StatusBadRequest, "the body is cut short, and nothing was written: %w", err)
}

func (a *API) tooLargeError(what string) error {
	return failf(http.StatusRequestEntityTooLarge, "%s is larger than --max-packet-size, which is %d bytes", what, a.MaxBody)
}

var errBudgetFull = errors.New("this node has too many large requests under way")

// memoryBudget limits the bytes that requests hold at once.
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
