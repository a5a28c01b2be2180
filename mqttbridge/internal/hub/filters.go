package hub

import (
	"runtime"
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/small"
)

// subscribers are the inboxes that have one filter. The hub's lock guards them.
type subscribers struct {
	// Each of the inboxes keeps its index here with the pattern.
	inboxes []*Inbox
	// flood is nil until the filter has had enough subscribers for one.
	flood *flood
}

func (h *Hub) addFilters(in *Inbox, subscriptions []state.Subscription) {
	for i := range subscriptions {
		pattern := subscriptions[i].Pattern
		_, shared := topic.Shared(pattern) // A group's messages are routed by lane.
		if _, has := in.patterns.Get(pattern); has || shared {
			continue
		}
		s, ok := h.filters.Get(pattern)
		if !ok {
			s = new(subscribers)
			h.filters.Set(pattern, s)
		}
		in.patterns.Set(pattern, len(s.inboxes))
		s.inboxes = append(s.inboxes, in)
	}
}

func (h *Hub) removeFilter(in *Inbox, pattern string) {
	i, has := in.patterns.Get(pattern)
	if !has {
		return
	}
	s, _ := h.filters.Get(pattern)
	last := len(s.inboxes) - 1
	s.inboxes[i] = s.inboxes[last]
	s.inboxes[i].patterns.Set(pattern, i)
	s.inboxes[last], s.inboxes = nil, s.inboxes[:last]
	in.patterns.Delete(pattern)
	if last == 0 {
		h.filters.Delete(pattern)
	}
}

// removeSomeFilters removes as many of an inbox's filters as dispatch can afford to wait for.
func (h *Hub) removeSomeFilters(in *Inbox) {
	keep := in.patterns.Len() - limits.FiltersPerLock
	for pattern := range in.patterns.All() {
		if in.patterns.Len() == keep {
			return
		}
		h.removeFilter(in, pattern)
	}
}

// hasManyFilters reports whether adding a session's filters would hold up dispatch for too long, and is left to Resume.
func hasManyFilters(c state.Connected) bool {
	return c.Session.ManySubscriptions || len(c.Subscriptions) > limits.FiltersPerLock
}

// Resume must be given the Connected event with all its subscriptions, before the first Take. If they are many
// it adds them a part at a time, and the connection reads from the store what was dispatched meanwhile.
func (in *Inbox) Resume(connected state.Connected) {
	if !hasManyFilters(connected) {
		return
	}
	h := in.hub
	for part := range slices.Chunk(connected.Subscriptions, limits.FiltersPerLock) {
		h.mu.Lock()
		if !in.ended() {
			h.addFilters(in, part)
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

// route sends a shared group's message straight to the holder of its lane, if that is on this node. No other
// member sees the message, so its cost does not depend on their number.
type route struct {
	routing state.Routing
	holders [ruleset.Lanes]*queue
}

// routes has the groups of one filter, by pattern.
type routes = small.Map[string, *route]

// grant sets the lanes that an inbox holds in one group, as of position at. It needs the inbox's lock.
func (h *Hub) grant(in *Inbox, granted state.Granted, at ident.Position) {
	q := in.groups[granted.Pattern]
	if q == nil {
		if in.groups == nil {
			in.groups = map[string]*queue{}
		}
		q = &queue{inbox: in}
		in.groups[granted.Pattern] = q
	}
	if granted.Gained || len(granted.Lanes) == 0 {
		q.restart(at)
	}
	h.route(q, granted)
	if len(granted.Lanes) == 0 {
		delete(in.groups, granted.Pattern)
	}
}

// route makes q the holder of exactly those granted lanes that are not being handed over.
func (h *Hub) route(q *queue, granted state.Granted) {
	filter, _ := topic.Shared(granted.Pattern)
	byPattern, ok := h.routes.Get(filter)
	if !ok {
		byPattern = new(routes)
		h.routes.Set(filter, byPattern)
	}
	r, ok := byPattern.Get(granted.Pattern)
	if !ok {
		r = new(route)
		byPattern.Set(granted.Pattern, r)
	}
	for i, holder := range &r.holders {
		if holder == q {
			r.holders[i] = nil
		}
	}
	for _, lane := range granted.Lanes {
		if lane.Deadline == 0 {
			r.routing, r.holders[lane.Number] = granted.Routing, q
		}
	}
	if !slices.ContainsFunc(r.holders[:], func(holder *queue) bool { return holder != nil }) {
		byPattern.Delete(granted.Pattern)
	}
	if byPattern.Len() == 0 {
		h.routes.Delete(filter)
	}
}
