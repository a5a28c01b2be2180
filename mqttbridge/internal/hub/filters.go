package hub

import (
	"runtime"
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// isMany reports whether so many filters would hold up dispatch for too long. Their
// connection then adds or removes them itself, a part at a time.
func isMany(filters int) bool { return filters > limits.FiltersPerLock }

func isLeftToResume(c state.Connected) bool {
	return c.Session.ManySubscriptions || isMany(len(c.Subscriptions))
}

// Resume must follow the Connected event with its subscriptions, before the first Take. If they are
// many or unlisted it adds them, and the connection reads from the store what was dispatched meanwhile.
func (in *Inbox) Resume(connected state.Connected) {
	if !isLeftToResume(connected) {
		return
	}
	h := in.hub
	for part := range slices.Chunk(connected.Subscriptions, limits.FiltersPerLock) {
		h.mu.Lock()
		if !in.ended {
			h.subscribe(in, part)
		}
		h.mu.Unlock()
		runtime.Gosched()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	in.mu.Lock()
	defer in.mu.Unlock()
	in.own.restart(min(ident.Position(in.head.Load()), in.limit))
}

// removeFilters takes up to limits.FiltersPerLock of an inbox's filters out, and reports whether more
// are left. It is called with the hub's lock held.
func (h *Hub) removeFilters(in *Inbox) (more bool) {
	removed := 0
	for pattern := range in.patterns {
		if removed++; isMany(removed) {
			return true
		}
		h.unsubscribe(in, pattern)
	}
	return false
}
