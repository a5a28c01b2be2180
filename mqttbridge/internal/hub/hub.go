// Package hub is a node's dispatcher. It matches each applied message once
// against the connected subscribers, and never waits for any of them.
package hub

import (
	"sync"
	"sync/atomic"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/meter"
	"github.com/braidmq/braidmq/store"
)

var (
	errLost      = packets.Code{Code: packets.ErrServerUnavailable.Code, Reason: "the cluster has declared this node lost"}
	errDisplaced = packets.Code{Code: packets.ErrSessionTakenOver.Code, Reason: "this producer has connected again"}
	errBroken    = packets.Code{Code: packets.ErrServerUnavailable.Code, Reason: "this node has lost a publish before it was logged: send again from braid-last-seq"}
	errCutOff    = packets.Code{Code: packets.ErrServerUnavailable.Code, Reason: "this node was cut off from its cluster before the replay began"}
)

// ErrBacklogDropped ends a connection that retention has dropped messages of.
var ErrBacklogDropped = packets.Code{Code: packets.ErrQuotaExceeded.Code, Reason: "retention has dropped messages that this client had yet to get"}

// ErrDeleted ends the connection of a session that an operator has deleted.
var ErrDeleted = packets.Code{Code: packets.ErrAdministrativeAction.Code, Reason: "an operator has deleted this session"}

type inboxes map[*Inbox]struct{}

// Hub is safe for concurrent use.
type Hub struct {
	fork atomic.Pointer[store.Fork]
	// changes counts the commits that were dispatched, and the times that the store was replaced.
	changes atomic.Uint64
	// freed counts the bytes that have left the inboxes, a queue at a time.
	freed      meter.Counter
	broadcasts *fair.Scheduler
	payloads   payloads
	// IsBehind, if not nil, reports whether commits are waiting for this node to apply them. It is set
	// before the first Dispatch.
	IsBehind func() bool

	mu sync.Mutex
	// head moves only after everything up to it is in the inboxes. It is replaced when an
	// island ends, since positions then mean something else.
	head    *atomic.Uint64
	island  *island
	byEpoch map[ident.Epoch]*Inbox
	// heirs are the inboxes that wait for a connection, on any node, to end.
	heirs                    map[ident.Epoch]inboxes
	connected, mostConnected int
	// queued counts the bytes that have entered the inboxes, and overflows the queues that were full.
	queued, overflows uint64
	filters           topic.Index[*audience]
	// routes has the shared groups with a lane on this node, by filter and then by pattern.
	routes  topic.Index[map[string]*route]
	touched []*Inbox
}

// New returns a hub for a log that ends at head.
func New(head ident.Position) *Hub {
	return &Hub{
		broadcasts: fair.NewScheduler(fair.HalfTheCores()),
		head:       newHead(head), byEpoch: map[ident.Epoch]*Inbox{}, heirs: map[ident.Epoch]inboxes{},
	}
}

// Dispatch hands out the events of one commit of the cluster's.
func (h *Hub) Dispatch(applied state.Applied) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.island != nil {
		h.island.overhear(applied)
	} else {
		h.dispatch(applied)
	}
}

func (h *Hub) dispatch(applied state.Applied) {
	h.changes.Add(1)
	var runEnd ident.Position
	for i, event := range applied.Events {
		switch e := event.(type) {
		case *state.Message:
			if e.Position > runEnd {
				runEnd = endOfRun(applied.Events[i:])
			}
			h.message(e, runEnd)
		case state.SessionEvent:
			h.sessionEvent(e)
		}
	}
	h.head.Store(uint64(applied.Head.Position))
	for _, in := range h.touched {
		in.touched = false
		in.wake.Raise()
	}
	clear(h.touched)
	h.touched = h.touched[:0]
}

func (h *Hub) message(m *state.Message, runEnd ident.Position) {
	var shared *state.Message
	give := func(q *queue, isBroadcast bool) {
		if shared == nil {
			if shared = m.Detach(); h.island == nil {
				shared = h.OmitPayload(shared)
			}
		}
		q.add(shared, isBroadcast)
		h.touch(q.inbox)
	}
	h.filters.Match(m.Topic, func(subscribers *audience) {
		if h.leavesToStore(subscribers, m, runEnd) {
			return
		}
		for in := range subscribers.inboxes {
			if in.matched != m.Position && m.Position > in.leftThrough && !in.ended {
				in.matched = m.Position
				give(&in.own, len(subscribers.inboxes) > broadcastAbove)
			}
		}
	})
	h.routes.Match(m.Topic, func(routes map[string]*route) {
		for _, r := range routes {
			if q := r.holders[r.routing.Lane(m)]; q != nil {
				give(q, false)
			}
		}
	})
}

func (h *Hub) sessionEvent(e state.SessionEvent) {
	if _, ended := e.Change.(state.Ended); ended {
		for heir := range h.heirs[e.Epoch] {
			heir.tell(e)
			h.touch(heir)
		}
	}
	in := h.byEpoch[e.Epoch]
	if in == nil {
		return
	}
	switch change := e.Change.(type) {
	case state.Connected:
		in.client, in.connected, h.connected = e.Client, true, h.connected+1
		h.mostConnected = max(h.mostConnected, h.connected)
		if !isLeftToResume(change) {
			h.subscribe(in, change.Subscriptions)
		}
	case state.Evicted:
		in.interrupt(packets.ErrSessionTakenOver)
		return
	case state.BacklogDropped:
		in.interrupt(ErrBacklogDropped)
		return
	case state.LanesRevoked:
		in.interrupt(errLost)
		return
	case state.ProducerReplaced:
		in.interrupt(errDisplaced)
		return
	case state.PublishLost:
		in.interrupt(errBroken)
		return
	case state.NeedsQuorum:
		// The connection gets the event too, because it pairs events with its requests in order.
		in.interrupt(errCutOff)
	case state.Granted:
		if h.island != nil {
			return
		}
	case state.Ended:
		switch change.Cause {
		case state.Lost:
			h.end(in, e.At, errLost)
		case state.Deleted:
			h.end(in, e.At, ErrDeleted)
		default:
			h.end(in, e.At, packets.ErrSessionTakenOver)
		}
		return
	case state.Subscribed:
		h.subscribe(in, change.Subscriptions)
	case state.Unsubscribed:
		for _, pattern := range change.Patterns {
			h.unsubscribe(in, pattern)
		}
	}
	// One step, so that no Take sees a queue restarted without the event that says why.
	in.mu.Lock()
	in.events = append(in.events, e)
	switch change := e.Change.(type) {
	case state.Connected:
		if in.own.restart(e.At); h.island != nil {
			h.maroon(in, e.At)
		}
	case state.Granted:
		h.grant(in, change, e.At)
	}
	in.mu.Unlock()
	h.touch(in)
}

func (h *Hub) touch(in *Inbox) {
	if !in.touched {
		in.touched, h.touched = true, append(h.touched, in)
	}
}

func (h *Hub) subscribe(in *Inbox, subscriptions []state.Subscription) {
	for _, sub := range subscriptions {
		if _, shared := topic.Shared(sub.Pattern); shared {
			continue // its messages come with its lanes
		}
		subscribers, ok := h.filters.Get(sub.Pattern)
		if !ok {
			subscribers = &audience{inboxes: inboxes{}}
			h.filters.Set(sub.Pattern, subscribers)
		}
		subscribers.inboxes[in], in.patterns[sub.Pattern] = struct{}{}, struct{}{}
	}
}

func (h *Hub) unsubscribe(in *Inbox, pattern string) {
	delete(in.patterns, pattern)
	if subscribers, ok := h.filters.Get(pattern); ok {
		if delete(subscribers.inboxes, in); len(subscribers.inboxes) == 0 {
			h.filters.Delete(pattern)
		}
	}
}

// end takes an inbox out of the hub, having given it everything up to at.
func (h *Hub) end(in *Inbox, at ident.Position, cause error) {
	if h.byEpoch[in.epoch] != in {
		return
	}
	delete(h.byEpoch, in.epoch)
	if delete(h.heirs[in.holder], in); len(h.heirs[in.holder]) == 0 {
		delete(h.heirs, in.holder)
	}
	if in.connected {
		h.connected--
	}
	if h.island != nil && h.island.byClient[in.client] == in {
		delete(h.island.byClient, in.client)
	}
	if in.ended = true; !isMany(len(in.patterns)) {
		h.removeFilters(in)
	}
	in.mu.Lock()
	for pattern, q := range in.groups {
		h.route(q, state.Granted{Pattern: pattern})
	}
	in.limit = at
	h.freed.Add(in.bytes) // nobody may come for them
	in.mu.Unlock()
	if cause != nil {
		in.interrupt(cause)
	}
}

// Interrupt ends every connection, including those that wait for their connect. An
// island's connections do not follow the cluster's store, and go on.
func (h *Hub) Interrupt(cause error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.changes.Add(1)
	if h.island != nil {
		h.island.blind = true
	} else {
		h.endAll(cause)
	}
}

func (h *Hub) endAll(cause error) {
	for _, in := range h.byEpoch {
		h.end(in, ident.Position(h.head.Load()), cause)
	}
}

// Changes rises whenever the store that the node serves from may have changed.
func (h *Hub) Changes() uint64 { return h.changes.Load() }

// Load counts as connections the clients that have their session on this node.
func (h *Hub) Load() stats.Hub {
	h.mu.Lock()
	defer h.mu.Unlock()
	return stats.Hub{Connections: h.connected, MostConnections: h.mostConnected, Bytes: int(h.queued - h.freed.Load()), Overflows: h.overflows}
}
