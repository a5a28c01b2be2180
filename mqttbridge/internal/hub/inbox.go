package hub

import (
	"math"
	"sync"

	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/internal/wake"
)

// Inbox is what the hub has for one connection.
//
// Its queue has every match above liveAfter. When the queue is full it is
// emptied and liveAfter moves up, so a slow subscriber reads that stretch from
// the store and comes back to the queue at an exact position.
type Inbox struct {
	hub       *Hub
	client    string
	epoch     ident.Epoch
	wake      wake.Signal
	interrupt func(cause error)

	// Guarded by the hub's lock.
	patterns map[string]struct{}
	matched  ident.Position
	touched  bool

	mu        sync.Mutex
	events    []state.SessionEvent
	live      []*state.Message
	liveBytes int
	liveAfter ident.Position
	// limit is where the hub stopped serving this inbox.
	limit ident.Position
}

// Open returns the inbox of a connection whose connect is about to be appended.
// The hub raises signal when there is news, and calls interrupt, which must not
// block, when the connection has to end.
func (h *Hub) Open(client string, epoch ident.Epoch, signal wake.Signal, interrupt func(cause error)) *Inbox {
	in := &Inbox{
		hub: h, client: client, epoch: epoch, wake: signal, interrupt: interrupt,
		patterns: map[string]struct{}{}, limit: math.MaxUint64,
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.byEpoch[epoch] = in
	return in
}

// Close stops the inbox from filling. What is in it can still be taken.
func (in *Inbox) Close() {
	h := in.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	h.end(in, ident.Position(h.head.Load()), nil)
}

// News is what Take found. The events come before the log.
type News struct {
	Events []state.SessionEvent
	// Live is the log after the cursor, if that was asked for and is in memory.
	Live state.LogPage
	// Stored is how far the log must be read from the store first, or zero.
	Stored ident.Position
}

// Take takes the events and, if wantLog is set, the log that follows cursor.
func (in *Inbox) Take(cursor ident.Position, wantLog bool) News {
	// Read first: all that lies at or below it is then in the inbox.
	head := ident.Position(in.hub.head.Load())
	in.mu.Lock()
	defer in.mu.Unlock()
	news := News{Events: in.events}
	in.events = nil
	switch {
	case !wantLog:
	case cursor < in.liveAfter:
		news.Stored = in.liveAfter
	default:
		news.Live = state.LogPage{Messages: in.live, Through: min(head, in.limit)}
		if n := len(in.live); n > 0 {
			news.Live.Through = max(news.Live.Through, in.live[n-1].Position)
		}
		in.live, in.liveBytes = nil, 0
	}
	return news
}

func (in *Inbox) queue(m *state.Message) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.liveBytes >= limits.LiveBytes {
		in.live, in.liveBytes, in.liveAfter = nil, 0, m.Position-1
	}
	in.live, in.liveBytes = append(in.live, m), in.liveBytes+m.Size()
}

func (in *Inbox) tell(e state.SessionEvent, isConnect bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.events = append(in.events, e)
	if isConnect {
		in.liveAfter = e.At
	}
}

func (in *Inbox) seal(at ident.Position) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.limit = at
}
