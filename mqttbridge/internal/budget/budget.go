// Package budget shares out the memory for large packets that are still arriving. While there is
// enough, a client may be as slow as it likes. Once someone waits, a holder has to keep moving.
package budget

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/meter"
)

const (
	// A holder must move at a pace that brings all its bytes within wholeTime, and may
	// fall behind that by slack.
	wholeTime = time.Minute
	slack     = time.Second
)

// Budget is safe for concurrent use.
type Budget struct {
	size  int
	waits meter.Counter

	mu      sync.Mutex
	used    int
	waiters []*Hold
	// byAge says that the newest waiter is next, and not the smallest. First come, first served
	// would put a working client behind thousands that have stalled.
	byAge bool
}

// New returns a Budget of size bytes.
func New(size int) *Budget { return &Budget{size: size} }

// Load is the bytes that are held, and how many packets have had to wait.
func (b *Budget) Load() (_ meter.Queue, waits uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return meter.Queue{Depth: b.used, Limit: b.size}, b.waits.Load()
}

// Hold is one packet's share. The methods of a nil Hold do nothing.
type Hold struct {
	budget  *Budget
	size    int
	evict   func()
	granted chan struct{}

	// Guarded by the budget's lock. due is zero while nothing is expected of the client, and
	// timer is nil unless the share is held.
	due   time.Time
	timer *time.Timer
}

// Take waits for size bytes, or for all of the budget if that is less. evict is called, on
// another goroutine, if the holder is to give them back.
func (b *Budget) Take(ctx context.Context, size int, evict func()) (*Hold, error) {
	h := &Hold{budget: b, size: min(size, b.size), evict: evict, granted: make(chan struct{})}
	b.mu.Lock()
	b.waiters = append(b.waiters, h)
	b.grant()
	waits := h.timer == nil
	b.mu.Unlock()
	if !waits { // whatever ctx says: a connection that is ending still reads its last packets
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

func (b *Budget) grant() {
	for len(b.waiters) > 0 {
		h := b.waiters[len(b.waiters)-1]
		if !b.byAge {
			h = slices.MinFunc(b.waiters, func(x, y *Hold) int { return cmp.Compare(x.size, y.size) })
		}
		if b.used+h.size > b.size {
			return
		}
		b.dismiss(h)
		b.used, b.byAge = b.used+h.size, !b.byAge
		h.due, h.timer = time.Now().Add(slack), time.AfterFunc(slack, h.look)
		close(h.granted)
	}
}

func (b *Budget) dismiss(h *Hold) {
	b.waiters = slices.DeleteFunc(b.waiters, func(other *Hold) bool { return other == h })
}

func (h *Hold) look() {
	var overdue bool
	h.change(func() {
		if overdue = h.timer != nil && len(h.budget.waiters) > 0 && !h.due.IsZero() && time.Now().After(h.due); !overdue && h.timer != nil {
			h.timer.Reset(slack / 4)
		}
	})
	if overdue {
		h.evict()
	}
}

func (h *Hold) change(do func()) {
	if h != nil {
		h.budget.mu.Lock()
		defer h.budget.mu.Unlock()
		do()
	}
}

// Moved credits the holder with n bytes that have come.
func (h *Hold) Moved(n int) {
	h.change(func() {
		credit := max(time.Until(h.due), 0) + time.Duration(float64(wholeTime)*float64(n)/float64(h.size))
		h.due = time.Now().Add(min(credit, 2*slack))
	})
}

// Pause says that the packet waits for the broker, and not for its client.
func (h *Hold) Pause() { h.change(func() { h.due = time.Time{} }) }

// Resume undoes Pause.
func (h *Hold) Resume() { h.change(func() { h.due = time.Now().Add(slack) }) }

// Release gives the share back, or gives up waiting for it.
func (h *Hold) Release() {
	h.change(func() {
		if b := h.budget; h.timer == nil {
			b.dismiss(h)
		} else {
			h.timer.Stop()
			h.timer, b.used = nil, b.used-h.size
		}
		h.budget.grant()
	})
}
