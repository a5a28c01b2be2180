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
	"github.com/braidmq/braidmq/internal/platform/small"
)

// Signal tells a connection that its inbox has something. Raise must not block.
type Signal interface{ Raise() }

// Inbox holds one connection's events, a queue for its own subscriptions, and one for each group in which it has lanes.
// Each connection has one, so the fields are in an order that needs little padding.
type Inbox struct {
	hub       *Hub
	epoch     ident.Epoch
	wake      Signal
	interrupt func(cause error)
	// broadcasts is nil until the first broadcast. Only AwaitBroadcastTurn uses it.
	broadcasts *fair.Account

	// The hub's lock guards these.
	client  string
	watched *ident.Epoch
	// patterns has the inbox's index among the subscribers of each of its filters.
	patterns small.Map[string, int]
	// givenThrough is the last position that the own queue was given, or that was skipped for it as part of a flood.
	// It keeps a message that several filters match from being queued twice.
	givenThrough ident.Position
	// commitBytes is what the present commit has given the inbox, up to copiedBytes. With sharesCommit the rest is not copied.
	commitBytes                                    uint16
	sharesCommit, toWake, connected, willPublished bool

	// The queues hold nothing while stalled is set.
	stalled bool
	// sharedCommits counts the commits whose memory the inbox has shared since it was last empty.
	sharedCommits uint8
	mu            sync.Mutex
	head          *atomic.Uint64
	events        []state.SessionEvent
	own           queue
	groups        map[string]*queue
	// bytes is what all the queues hold.
	bytes int
	// limit is set, under both locks, once the inbox gets nothing more. It is then the last position that the inbox covers.
	limit ident.Position
}

const noLimit ident.Position = math.MaxUint64

// ended needs one of the two locks.
func (in *Inbox) ended() bool { return in.limit != noLimit }

// Open returns the inbox of a connection whose connect is about to be appended.
// The hub calls interrupt, which must not block, when the connection has to end.
func (h *Hub) Open(epoch ident.Epoch, signal Signal, interrupt func(cause error)) *Inbox {
	in := &Inbox{hub: h, epoch: epoch, wake: signal, interrupt: interrupt, limit: noLimit}
	in.own.inbox = in
	h.mu.Lock()
	defer h.mu.Unlock()
	h.byEpoch[epoch], in.head = in, h.head
	return in
}

// WatchEnd asks for the state.Ended event of one other connection.
func (in *Inbox) WatchEnd(other ident.Epoch) {
	h := in.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	if in.ended() {
		return
	}
	if h.watchers[other] == nil {
		h.watchers[other] = inboxSet{}
	}
	in.watched, h.watchers[other][in] = &other, struct{}{}
}

// Live is the messages that one queue had. Group is "" for the connection's own subscriptions.
type Live struct {
	Group string
	state.LivePage
}

// Take empties the events, and the wanted queues, which it appends to lives. The caller must handle the events first.
func (in *Inbox) Take(lives []Live, wanted func(group string) bool) (events []state.SessionEvent, _ []Live) {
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
	events, in.events = in.events, nil
	return events, lives
}

// TakeEvents takes only the events.
func (in *Inbox) TakeEvents() []state.SessionEvent {
	events, _ := in.Take(nil, func(string) bool { return false })
	return events
}

// SetStalled empties the queues and keeps them empty while the client has stalled, or lets them fill again.
func (in *Inbox) SetStalled(stalled bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.stalled = stalled
	for _, q := range append(slices.Collect(maps.Values(in.groups)), &in.own) {
		if n := len(q.messages); stalled && n > 0 {
			q.drop(q.messages[0].Position, q.messages[n-1].Position)
		}
	}
}

// Close stops the inbox from filling. What is in it can still be taken.
func (in *Inbox) Close() {
	h := in.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	h.end(in, ident.Position(h.head.Load()), nil)
	for h.removeSomeFilters(in); in.patterns.Len() > 0; h.removeSomeFilters(in) {
		h.mu.Unlock()
		runtime.Gosched()
		h.mu.Lock()
	}
}

// Ended reports whether the hub has stopped serving the inbox.
func (in *Inbox) Ended() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.ended()
}

// queue has every matching message above the position after. When the inbox is full the queue is emptied and after
// moves up. A slow subscriber thus reads up to after from the store, and comes back to the queue at an exact position.
type queue struct {
	inbox    *Inbox
	after    ident.Position
	messages []*state.Message
	// unmatched is the positions before the first dropped message, which the subscriber need not read.
	unmatched state.Span
	bytes     int32
	// lastTaken is how many messages were taken last time. The next slice starts with that capacity.
	lastTaken    uint16
	hasBroadcast bool
}

// add takes the inbox's lock, and needs the hub's. The queue's other methods need the inbox's.
func (q *queue) add(m *state.Message, size int, isBroadcast bool) {
	in := q.inbox
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.stalled {
		q.drop(m.Position, m.Position)
		return
	}
	if in.bytes >= limits.LiveBytes && len(q.messages) > 0 {
		q.drop(m.Position, m.Position-1)
		in.hub.overflows++
	}
	if q.messages == nil {
		q.messages = make([]*state.Message, 0, q.lastTaken)
	}
	in.hub.queuedBytes += uint64(size)
	q.messages, q.bytes, in.bytes = append(q.messages, m), q.bytes+int32(size), in.bytes+size
	q.hasBroadcast = q.hasBroadcast || isBroadcast
}

// drop leaves all matches up to through for the subscriber to read from the store. first is the first of them, unless
// the queue has an earlier one. It may have been taken already, if another of the connection's filters matches it too.
func (q *queue) drop(first, through ident.Position) {
	if len(q.messages) > 0 {
		first = q.messages[0].Position
	}
	unmatched := cmp.Or(q.unmatched, state.Span{After: q.after, Through: max(first-1, q.after)})
	q.restart(through)
	q.unmatched = unmatched
}

func (q *queue) take(head ident.Position) state.LivePage {
	page := state.LivePage{After: q.after, Unmatched: q.unmatched, LogPage: state.LogPage{Messages: q.messages, Through: max(head, q.after)}}
	if n := len(q.messages); n > 0 {
		page.Through, q.lastTaken = max(page.Through, q.messages[n-1].Position), uint16(n)
	}
	q.restart(page.Through)
	return page
}

// restart empties the queue, which is then complete above after.
func (q *queue) restart(after ident.Position) {
	q.inbox.bytes -= int(q.bytes)
	if q.inbox.bytes == 0 {
		q.inbox.sharedCommits = 0
	}
	if !q.inbox.ended() {
		q.inbox.hub.freedBytes.Add(int(q.bytes))
	}
	q.after, q.messages, q.bytes, q.unmatched, q.hasBroadcast = after, nil, 0, state.Span{}, false
}
