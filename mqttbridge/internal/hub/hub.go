// Package hub hands what a node applies to its connections. It matches each message once against the connected
// subscribers, and queues one shared copy in their inboxes. It never waits for a connection: a full queue is dropped,
// and its connection reads that part of the log from the store. Start at Hub.Dispatch, and at Inbox.Take for the other side.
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
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/meter"
	"github.com/braidmq/braidmq/store"
)

// These end a connection.
var (
	ErrBacklogDropped = packets.Code{Code: packets.ErrQuotaExceeded.Code, Reason: "retention has dropped messages that this client had yet to get"}
	ErrDeleted        = packets.Code{Code: packets.ErrAdministrativeAction.Code, Reason: "an operator has deleted this session"}

	errNodeLost         = packets.Code{Code: packets.ErrServerUnavailable.Code, Reason: "the cluster has declared this node lost"}
	errProducerReplaced = packets.Code{Code: packets.ErrSessionTakenOver.Code, Reason: "this producer has connected again"}
	errPublishLost      = packets.Code{Code: packets.ErrServerUnavailable.Code, Reason: "this node has lost a publish before it was logged: send again from braid-last-seq"}
	errReplayOnIsland   = packets.Code{Code: packets.ErrServerUnavailable.Code, Reason: "this node was cut off from its cluster before the replay began"}
)

type inboxSet map[*Inbox]struct{}

// Hub is safe for concurrent use. Its unexported methods need its lock, which is taken before an Inbox's.
type Hub struct {
	// IsBehind, if not nil, reports whether commits are waiting for this node to apply them. Set it before the first Dispatch.
	IsBehind func() bool

	fork       atomic.Pointer[store.Fork]
	changes    atomic.Uint64
	freedBytes meter.Counter
	broadcasts *fair.Scheduler
	payloads   payloadCache

	mu sync.Mutex
	// head is the position up to which everything is in the inboxes. It is replaced when an
	// island ends, because an inbox that has ended must keep the head of the store that it was on.
	head    *atomic.Uint64
	island  *island
	byEpoch map[ident.Epoch]*Inbox
	// watchers has, for a connection on any node, the inboxes that wait for it to end.
	watchers                 map[ident.Epoch]inboxSet
	connected, mostConnected int
	// queuedBytes counts the bytes that have entered the inboxes, and freedBytes those that have left.
	queuedBytes uint64
	overflows   uint64 // queues that were dropped
	filters     topic.Index[*subscribers]
	// routes has the shared groups with a lane on this node, by filter.
	routes topic.Index[*routes]
	// toWake are the inboxes that the present commit has given something. Each is woken once, at its end.
	toWake []*Inbox
}

// New returns a hub for a log that ends at head.
func New(head ident.Position) *Hub {
	h := &Hub{head: new(atomic.Uint64), byEpoch: map[ident.Epoch]*Inbox{}, watchers: map[ident.Epoch]inboxSet{}}
	h.broadcasts, h.payloads.cached = fair.NewScheduler(fair.HalfTheCores()), map[ident.Position]*state.Omitted{}
	h.head.Store(uint64(head))
	h.changes.Store(1)
	return h
}

// Dispatch hands out the events of one of the cluster's commits.
func (h *Hub) Dispatch(applied state.Applied) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.island != nil {
		h.island.noteWills(applied)
	} else {
		h.dispatch(applied)
	}
}

func (h *Hub) dispatch(applied state.Applied) {
	h.changes.Add(1)
	var runEnd ident.Position
	mayShare := mayBeShared(applied.Events)
	for i, event := range applied.Events {
		switch e := event.(type) {
		case *state.Message:
			if e.Position > runEnd {
				runEnd = lastBeforeSessionEvent(applied.Events[i:])
			}
			h.dispatchMessage(e, runEnd, mayShare)
		case state.SessionEvent:
			h.dispatchEvent(e)
		}
	}
	h.head.Store(uint64(applied.Head.Position))
	for _, in := range h.toWake {
		in.toWake, in.sharesCommit, in.commitBytes = false, false, 0
		in.wake.Raise()
	}
	clear(h.toWake)
	h.toWake = h.toWake[:0]
}

// dispatchMessage queues m once for each inbox with a matching filter, and for the holder of its lane in each group.
func (h *Hub) dispatchMessage(m *state.Message, runEnd ident.Position, mayShare bool) {
	// The first subscriber that needs a copy makes it for all that follow.
	given, size := m, m.Size()
	give := func(q *queue, isBroadcast bool) {
		in := q.inbox
		if given == m && !in.sharesCommit {
			given = m.Detach()
			if h.island == nil {
				given = h.OmitPayload(given)
			}
		}
		q.add(given, size, isBroadcast)
		if mayShare {
			in.countCopy(size)
		}
		h.wakeLater(in)
	}
	h.filters.Match(m.Topic, func(s *subscribers) {
		if skipped := h.skipIfFlooded(s, m, runEnd); skipped {
			return
		}
		for _, in := range s.inboxes {
			if m.Position > in.givenThrough && !in.ended() {
				in.givenThrough = m.Position
				give(&in.own, len(s.inboxes) > broadcastAbove)
			}
		}
	})
	h.routes.Match(m.Topic, func(routes *routes) {
		for _, r := range routes.All() {
			if q := r.holders[r.routing.Lane(m)]; q != nil {
				give(q, false)
			}
		}
	})
}

func (h *Hub) dispatchEvent(e state.SessionEvent) {
	if _, ended := e.Change.(state.Ended); ended {
		for watcher := range h.watchers[e.Epoch] {
			h.queueEvent(watcher, e)
		}
	}
	in := h.byEpoch[e.Epoch]
	if in == nil {
		return
	}
	switch change := e.Change.(type) {
	case state.Evicted:
		in.interrupt(packets.ErrSessionTakenOver)
	case state.BacklogDropped:
		in.interrupt(ErrBacklogDropped)
	case state.LanesRevoked:
		in.interrupt(errNodeLost)
	case state.ProducerReplaced:
		in.interrupt(errProducerReplaced)
	case state.PublishLost:
		in.interrupt(errPublishLost)
	case state.NeedsQuorum:
		in.interrupt(errReplayOnIsland)
		h.queueEvent(in, e) // The connection pairs events with its requests in order.
	case state.Ended:
		switch change.Cause {
		case state.OriginLost:
			h.end(in, e.At, errNodeLost)
		case state.Deleted:
			h.end(in, e.At, ErrDeleted)
		default:
			h.end(in, e.At, packets.ErrSessionTakenOver)
		}
	case state.Granted:
		if h.island == nil { // An island serves no lanes.
			h.queueEvent(in, e)
		}
	default:
		h.queueEvent(in, e)
	}
}

// queueEvent also changes what the inbox is sent. It does both under the inbox's lock,
// so that no Take sees a queue restarted without the event that says why.
func (h *Hub) queueEvent(in *Inbox, e state.SessionEvent) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.events = append(in.events, e)
	h.wakeLater(in)
	switch change := e.Change.(type) {
	case state.Connected:
		in.client, in.connected, h.connected = e.Client, true, h.connected+1
		h.mostConnected = max(h.mostConnected, h.connected)
		if !hasManyFilters(change) {
			h.addFilters(in, change.Subscriptions)
		}
		in.own.restart(e.At)
		if h.island != nil {
			h.moveToIsland(in, e.At)
		}
	case state.Subscribed:
		h.addFilters(in, change.Subscriptions)
	case state.Unsubscribed:
		for _, pattern := range change.Patterns {
			h.removeFilter(in, pattern)
		}
	case state.Granted:
		h.grant(in, change, e.At)
	}
}

func (h *Hub) wakeLater(in *Inbox) {
	if !in.toWake {
		in.toWake, h.toWake = true, append(h.toWake, in)
	}
}

// end takes an inbox out of the hub, which has given it everything up to at. cause, if not nil, ends its connection.
func (h *Hub) end(in *Inbox, at ident.Position, cause error) {
	if h.byEpoch[in.epoch] != in {
		return
	}
	delete(h.byEpoch, in.epoch)
	if in.watched != nil {
		delete(h.watchers[*in.watched], in)
		if len(h.watchers[*in.watched]) == 0 {
			delete(h.watchers, *in.watched)
		}
	}
	if in.connected {
		h.connected--
	}
	if h.island != nil && h.island.byClient[in.client] == in {
		delete(h.island.byClient, in.client)
	}
	if in.patterns.Len() <= limits.FiltersPerLock { // Otherwise Inbox.Close removes them.
		h.removeSomeFilters(in)
	}
	in.mu.Lock()
	for pattern, q := range in.groups {
		h.route(q, state.Granted{Pattern: pattern})
	}
	in.limit = at
	h.freedBytes.Add(in.bytes) // The connection may never take them.
	in.mu.Unlock()
	if cause != nil {
		in.interrupt(cause)
	}
}

// Interrupt ends every connection, even one that waits for its connect, unless an island serves them from its fork.
func (h *Hub) Interrupt(cause error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.changes.Add(1)
	if h.island != nil {
		h.island.missedCommits = true
	} else {
		h.endAll(cause)
	}
}

func (h *Hub) endAll(cause error) {
	for _, in := range h.byEpoch {
		h.end(in, ident.Position(h.head.Load()), cause)
	}
}

// Changes is never zero. It rises with each dispatched commit, and whenever the store that the node serves from is replaced.
func (h *Hub) Changes() uint64 { return h.changes.Load() }

// Load counts as connections only the clients whose connect is applied.
func (h *Hub) Load() stats.Hub {
	h.mu.Lock()
	defer h.mu.Unlock()
	return stats.Hub{Connections: h.connected, MostConnections: h.mostConnected, Bytes: int(h.queuedBytes - h.freedBytes.Load()), Overflows: h.overflows}
}
