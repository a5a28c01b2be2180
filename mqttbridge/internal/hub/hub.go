// Package hub is a node's dispatcher. It matches each applied message once
// against the connected subscribers, and never waits for any of them.
package hub

import (
	"sync"
	"sync/atomic"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/internal/topic"
)

type inboxes map[*Inbox]struct{}

// Hub is safe for concurrent use.
type Hub struct {
	// head moves only after everything up to it is in the inboxes.
	head atomic.Uint64

	mu      sync.Mutex
	byEpoch map[ident.Epoch]*Inbox
	holders map[string]*Inbox // by client: the connection that has the session
	filters topic.Index[inboxes]
	touched []*Inbox
}

// New returns a hub for a log that ends at head.
func New(head ident.Position) *Hub {
	h := &Hub{byEpoch: map[ident.Epoch]*Inbox{}, holders: map[string]*Inbox{}}
	h.head.Store(uint64(head))
	return h
}

// Dispatch hands out the events of one commit.
func (h *Hub) Dispatch(applied state.Applied) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, event := range applied.Events {
		switch e := event.(type) {
		case *state.Message:
			h.message(e)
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

func (h *Hub) message(m *state.Message) {
	var shared *state.Message
	h.filters.Match(m.Topic, func(subscribers inboxes) {
		if shared == nil {
			shared = m.Detach()
		}
		for in := range subscribers {
			if in.matched != m.Position {
				in.matched = m.Position
				in.queue(shared)
				h.touch(in)
			}
		}
	})
}

func (h *Hub) sessionEvent(e state.SessionEvent) {
	connected, isConnect := e.Change.(state.Connected)
	if old := h.holders[e.Client]; isConnect && old != nil {
		h.end(old, e.At, packets.ErrSessionTakenOver)
	}
	in := h.byEpoch[e.Epoch]
	if in == nil {
		return
	}
	switch change := e.Change.(type) {
	case state.Connected:
		h.holders[e.Client] = in
		h.subscribe(in, connected.Subscriptions)
	case state.Subscribed:
		h.subscribe(in, change.Subscriptions)
	case state.Unsubscribed:
		for _, pattern := range change.Patterns {
			h.unsubscribe(in, pattern)
		}
	}
	in.tell(e, isConnect)
	h.touch(in)
}

func (h *Hub) touch(in *Inbox) {
	if !in.touched {
		in.touched, h.touched = true, append(h.touched, in)
	}
}

func (h *Hub) subscribe(in *Inbox, subscriptions []state.Subscription) {
	for _, sub := range subscriptions {
		subscribers, ok := h.filters.Get(sub.Pattern)
		if !ok {
			subscribers = inboxes{}
			h.filters.Set(sub.Pattern, subscribers)
		}
		subscribers[in], in.patterns[sub.Pattern] = struct{}{}, struct{}{}
	}
}

func (h *Hub) unsubscribe(in *Inbox, pattern string) {
	subscribers, _ := h.filters.Get(pattern)
	delete(subscribers, in)
	delete(in.patterns, pattern)
	if len(subscribers) == 0 {
		h.filters.Delete(pattern)
	}
}

// end takes an inbox out of the hub, having given it everything up to at.
func (h *Hub) end(in *Inbox, at ident.Position, cause error) {
	if h.byEpoch[in.epoch] != in {
		return
	}
	delete(h.byEpoch, in.epoch)
	if h.holders[in.client] == in {
		delete(h.holders, in.client)
	}
	for pattern := range in.patterns {
		h.unsubscribe(in, pattern)
	}
	in.seal(at)
	if cause != nil {
		in.interrupt(cause)
	}
}

// Interrupt ends every connection, including those that wait for their connect.
func (h *Hub) Interrupt(cause error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, in := range h.byEpoch {
		h.end(in, ident.Position(h.head.Load()), cause)
	}
}

// Connections is the number of clients that have their session on this node.
func (h *Hub) Connections() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.holders)
}
