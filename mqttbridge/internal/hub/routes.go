package hub

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
)

// route takes a shared group's message to the one member that serves its lane, if
// that is on this node. Its cost does not depend on the number of members.
type route struct {
	routing state.Routing
	holders [ruleset.Lanes]*queue
}

// grant is called with the inbox's lock held.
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
	if h.route(q, granted); len(granted.Lanes) == 0 {
		delete(in.groups, granted.Pattern)
	}
}

// route points at q just the granted lanes that are not being handed over.
func (h *Hub) route(q *queue, granted state.Granted) {
	filter, _ := topic.Shared(granted.Pattern)
	routes, ok := h.routes.Get(filter)
	if !ok {
		routes = map[string]*route{}
		h.routes.Set(filter, routes)
	}
	r := routes[granted.Pattern]
	if r == nil {
		r = new(route)
		routes[granted.Pattern] = r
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
		delete(routes, granted.Pattern)
	}
	if len(routes) == 0 {
		h.routes.Delete(filter)
	}
}
