// Package budget bounds the memory and disk that large MQTT packets and HTTP bodies take until they are in the origin
// log. A client may be as slow as it likes until it keeps others waiting, and is then evicted. Start with Budget.Read.
package budget

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/meter"
)

const (
	// An upload lags if it is more than slack behind a pace that would finish it within uploadTime.
	uploadTime = time.Minute
	slack      = time.Second
)

// Budget is a number of bytes that uploads share. It is safe for concurrent use.
type Budget struct {
	size  int
	waits meter.Counter
	spool *spool // nil if all uploads are in memory

	mu sync.Mutex
	// used is the bytes that are held of size, and reserved those that are held of the reserve.
	used, reserved int
	// lagging is the bytes of the holds that lagged when they were last checked.
	lagging  int
	waiters  []*Hold
	nextSize int  // of the waiter that is next
	granted  uint // waiters so far
}

// New returns a Budget of size bytes. It has a reserve of a sixteenth more for uploads of up to
// limits.WholeBytes, so that those need not wait behind much larger ones.
func New(size int) *Budget { return &Budget{size: size} }

// Load returns the bytes that are held, and how many uploads have had to wait.
func (b *Budget) Load() (_ meter.Queue, waits uint64) {
	waits = b.waits.Load()
	if b.spool != nil {
		waits += b.spool.loaded.waits.Load()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return meter.Queue{Depth: b.used, Limit: b.size}, waits
}

// Hold is one upload's share. Its methods are for one goroutine, and those of a nil Hold do nothing.
type Hold struct {
	budget  *Budget
	size    int
	evict   func()
	granted chan struct{}
	// memory is the upload's share of a spool's memory, if it has one. Each method acts on it too.
	memory *Hold

	// The rest is guarded by the budget's lock.
	// counter is the budget's used or reserved while the share is held, and else nil.
	counter *int
	// deadline is when the upload starts to lag. It is zero while its clock is stopped.
	deadline time.Time
	timer    *time.Timer
	lagging  bool
}

// Take waits for size bytes, or for all of the budget if that is less. evict is called, on
// another goroutine, if the holder is to give them back. It must not block or use the Budget.
func (b *Budget) Take(ctx context.Context, size int, evict func()) (*Hold, error) {
	h := &Hold{budget: b, size: min(size, b.size), evict: evict, granted: make(chan struct{})}
	b.mu.Lock()
	b.waiters = append(b.waiters, h)
	b.grant()
	if h.counter == nil && size <= limits.WholeBytes && b.reserved+size <= b.size/16 {
		b.admit(h, &b.reserved)
	}
	waits := h.counter == nil
	b.mu.Unlock()
	if !waits { // Even if ctx has ended: a connection that is closing still reads its last packets.
		return h, nil
	}
	b.waits.Add(1)
	select {
	case <-h.granted:
		return h, nil
	case <-ctx.Done():
		h.Release()
		return nil, context.Cause(ctx)
	}
}

// tryTake returns nil unless size bytes are free. The holder is never evicted.
func (b *Budget) tryTake(size int) *Hold {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.used+size > b.size {
		return nil
	}
	b.used += size
	return &Hold{budget: b, size: size, counter: &b.used}
}

// next picks the smallest, the newest and the oldest waiter in rotation. Always taking the oldest would put a working
// client behind thousands that have stalled. Never taking it would let smaller uploads starve a large one.
func (b *Budget) next() *Hold {
	switch b.granted % 3 {
	case 0:
		return slices.MinFunc(b.waiters, func(x, y *Hold) int { return cmp.Compare(x.size, y.size) })
	case 1:
		return b.waiters[len(b.waiters)-1]
	default:
		return b.waiters[0]
	}
}

func (b *Budget) grant() {
	for len(b.waiters) > 0 {
		h := b.next()
		b.nextSize = h.size
		if b.used+h.size > b.size {
			return
		}
		b.admit(h, &b.used)
		b.granted++
	}
}

func (b *Budget) admit(h *Hold, counter *int) {
	b.removeWaiter(h)
	*counter += h.size
	h.counter, h.deadline, h.timer = counter, time.Now().Add(slack), time.AfterFunc(slack, h.evictIfLagging)
	close(h.granted)
}

func (b *Budget) removeWaiter(h *Hold) {
	b.waiters = slices.DeleteFunc(b.waiters, func(other *Hold) bool { return other == h })
}

// evictIfLagging acts only if lagging uploads are why others wait: they hold over half of the budget, or leave too
// little for the next waiter. So a slow client is not evicted merely because many fast ones are waiting.
func (h *Hold) evictIfLagging() {
	b := h.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if h.counter == nil {
		return
	}
	h.setLagging(!h.deadline.IsZero() && time.Now().After(h.deadline))
	if h.lagging && len(b.waiters) > 0 && b.lagging > b.size-max(b.size/2, b.nextSize) {
		h.evict()
	} else {
		h.timer.Reset(slack / 4)
	}
}

func (h *Hold) setLagging(lagging bool) {
	if h.lagging {
		h.budget.lagging -= h.size
	}
	h.lagging = lagging
	if lagging {
		h.budget.lagging += h.size
	}
}

// change runs do on the Hold and on its memory, each under its budget's lock.
func (h *Hold) change(do func(*Hold)) {
	for ; h != nil; h = h.memory {
		h.budget.mu.Lock()
		do(h)
		h.budget.mu.Unlock()
	}
}

// Moved extends the upload's deadline for n bytes that have arrived.
func (h *Hold) Moved(n int) {
	h.change(func(h *Hold) {
		credit := max(time.Until(h.deadline), 0) + time.Duration(float64(uploadTime)*float64(n)/float64(h.size))
		h.deadline = time.Now().Add(min(credit, 2*slack))
	})
}

// StopClock suspends the deadline while the upload waits for the broker, and not for its client.
func (h *Hold) StopClock() { h.change(func(h *Hold) { h.deadline = time.Time{} }) }

// StartClock undoes StopClock.
func (h *Hold) StartClock() { h.change(func(h *Hold) { h.deadline = time.Now().Add(slack) }) }

// Release gives the share back, or gives up waiting for it. It may be called again.
func (h *Hold) Release() {
	h.change(func(h *Hold) {
		if h.counter == nil {
			h.budget.removeWaiter(h)
		} else {
			*h.counter -= h.size
		}
		h.counter = nil
		if h.timer != nil {
			h.timer.Stop()
		}
		h.setLagging(false)
		h.budget.grant()
	})
}
