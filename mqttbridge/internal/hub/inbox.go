package hub

import (
	"cmp"
	"maps"
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// Signal tells a connection of news, and never blocks.
type Signal interface{ Raise() }

// Inbox is what the hub has for one connection: its events, a queue for its own
// subscriptions, and one for each shared group in which it holds lanes.
type Inbox struct {
	hub       *Hub
	epoch     ident.Epoch
	wake      Signal
	interrupt func(cause error)
	// broadcasts is the connection's account with the hub's scheduler.
	broadcasts fair.Account

	// Guarded by the hub's lock.
	holder             ident.Epoch
	patterns           map[string]struct{}
	matched            ident.Position
	touched, connected bool
	client             string
	willPublished      bool
	// leftThrough is the last position whose message the connection was told to read from the store.
	leftThrough ident.Position
	// ended means that the inbox gets nothing more, though Close may have yet to remove its filters.
	ended bool

	mu     sync.Mutex
	head   *atomic.Uint64
	events []state.SessionEvent
	own    queue
	groups map[string]*queue
	// bytes is what all the queues hold.
	bytes int
	// parked means that they are to hold nothing.
	parked bool
	// limit is where the hub stopped serving this inbox.
	limit ident.Position
}

// queue has every match above after. When the inbox is full the queue is emptied
// and after moves up, so a slow subscriber reads that stretch from the store and
// comes back to the queue at an exact position.
type queue struct {
	inbox    *Inbox
	after    ident.Position
	messages []*state.Message
	bytes    int
	// lastTaken is how many messages were taken last time. The next slice starts with that capacity.
	lastTaken int
	// quiet is what came before the first match that was dropped.
	quiet state.Span
	// hasBroadcast means that one of the messages went to a crowd of subscribers.
	hasBroadcast bool
}

// Open returns the inbox of a connection whose connect is about to be appended.
// The hub raises signal when there is news, and calls interrupt, which must not
// block, when the connection has to end.
func (h *Hub) Open(epoch ident.Epoch, signal Signal, interrupt func(cause error)) *Inbox {
	in := &Inbox{hub: h, epoch: epoch, wake: signal, interrupt: interrupt, patterns: map[string]struct{}{}, limit: math.MaxUint64}
	in.own.inbox = in
	h.mu.Lock()
	defer h.mu.Unlock()
	h.byEpoch[epoch], in.head = in, h.head
	return in
}

// Follow asks for the Ended event of one other connection.
func (in *Inbox) Follow(holder ident.Epoch) {
	h := in.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byEpoch[in.epoch] != in {
		return
	}
	if h.heirs[holder] == nil {
		h.heirs[holder] = inboxes{}
	}
	in.holder, h.heirs[holder][in] = holder, struct{}{}
}

// Close stops the inbox from filling. What is in it can still be taken.
func (in *Inbox) Close() {
	h := in.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	h.end(in, ident.Position(h.head.Load()), nil)
	for h.removeFilters(in) {
		h.mu.Unlock()
		runtime.Gosched()
		h.mu.Lock()
	}
}

// Ended reports whether the hub has stopped serving the inbox.
func (in *Inbox) Ended() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.limit != math.MaxUint64
}

// Park empties the queues and keeps them empty, or lets them fill again.
func (in *Inbox) Park(parked bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.parked = parked; !parked {
		return
	}
	for _, q := range append(slices.Collect(maps.Values(in.groups)), &in.own) {
		if n := len(q.messages); n > 0 {
			q.drop(q.messages[n-1].Position)
		}
	}
}

// Events takes the events alone.
func (in *Inbox) Events() []state.SessionEvent {
	in.mu.Lock()
	defer in.mu.Unlock()
	events := in.events
	in.events = nil
	return events
}

// Live is what one queue had. Group is "" for the connection's own.
type Live struct {
	Group string
	state.LivePage
}

// Take takes the events, and appends to lives the queues that are wanted. The
// events come before those in the log.
func (in *Inbox) Take(lives []Live, wanted func(group string) bool) ([]state.SessionEvent, []Live) {
	in.mu.Lock()
	defer in.mu.Unlock()
	head := min(ident.Position(in.head.Load()), in.limit)
	if wanted("") {
		lives = append(lives, Live{LivePage: in.own.take(head)})
	}
	for group, q := range in.groups {
		if wanted(group) {
			lives = append(lives, Live{group, q.take(head)})
		}
	}
	events := in.events
	in.events = nil
	return events, lives
}

func (in *Inbox) tell(e state.SessionEvent) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.events = append(in.events, e)
}

// add is called with the hub's lock held.
func (q *queue) add(m *state.Message, isBroadcast bool) {
	in := q.inbox
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.bytes >= limits.LiveBytes && len(q.messages) > 0 {
		q.drop(m.Position - 1)
		in.hub.overflows++
	}
	if q.messages == nil && !in.parked {
		q.messages = make([]*state.Message, 0, q.lastTaken)
	}
	size := m.Size()
	in.hub.queued += uint64(size)
	q.hasBroadcast = q.hasBroadcast || isBroadcast
	if q.messages, q.bytes, in.bytes = append(q.messages, m), q.bytes+size, in.bytes+size; in.parked {
		q.drop(m.Position)
	}
}

// drop leaves the queue's messages, which end at through or before, to the store.
func (q *queue) drop(through ident.Position) {
	if len(q.messages) > 0 {
		quiet := cmp.Or(q.quiet, state.Span{After: q.after, Through: q.messages[0].Position - 1})
		q.restart(through)
		q.quiet = quiet
	}
}

func (q *queue) take(head ident.Position) state.LivePage {
	stretch := state.LivePage{After: q.after, Unmatched: q.quiet, LogPage: state.LogPage{Messages: q.messages, Through: max(head, q.after)}}
	if n := len(q.messages); n > 0 {
		stretch.Through, q.lastTaken = max(stretch.Through, q.messages[n-1].Position), n
	}
	q.restart(stretch.Through)
	return stretch
}

func (q *queue) restart(after ident.Position) {
	in := q.inbox
	if in.bytes -= q.bytes; in.limit == math.MaxUint64 {
		in.hub.freed.Add(q.bytes)
	}
	q.after, q.messages, q.bytes, q.quiet, q.hasBroadcast = after, nil, 0, state.Span{}, false
}
