package hub

import (
	"cmp"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
)

// Dispatch costs apply a step for each message and subscriber, and nothing slows a publisher on
// another node to that pace. So a node that falls behind stops queueing a burst for a crowd. Those
// subscribers read it from the store in fair turns, as any slow one does, and apply keeps up for all others.
const (
	// crowdFrom is how many subscribers make a message cost about as much to dispatch as to apply.
	crowdFrom = 32
	// burstDeliveries is how many deliveries a filter is given in a row while the node is behind. That
	// takes a few milliseconds, and spares a broadcast of a few messages from being read by each subscriber.
	burstDeliveries = 1 << 16
	// leaveFor is how long a filter's messages are then left to the store. The node catches up much
	// sooner, but would only fall behind again.
	leaveFor = 250 * time.Millisecond
)

// audience is the subscribers of one filter. The hub's lock guards it.
type audience struct {
	inboxes inboxes
	// given counts its deliveries since it last had one while the node kept up.
	given int
	// leftThrough is the last position that was left to the store.
	leftThrough ident.Position
	leavesUntil time.Time
}

// endOfRun is the position of the last message before the first session event. A connection must
// not read past such an event before it has been told of it, so messages are left a run at a time.
func endOfRun(events []state.Event) (end ident.Position) {
	for _, event := range events {
		switch e := event.(type) {
		case *state.Message:
			end = e.Position
		case state.SessionEvent:
			return end
		}
	}
	return end
}

// leavesToStore reports whether the audience is to read m from the store, with the rest of its run.
func (h *Hub) leavesToStore(a *audience, m *state.Message, runEnd ident.Position) bool {
	if m.Position <= a.leftThrough {
		return true
	}
	if len(a.inboxes) < crowdFrom || h.island != nil {
		return false
	}
	if h.IsBehind != nil && h.IsBehind() {
		a.given += len(a.inboxes)
	} else {
		a.given = 0
	}
	if now := time.Now(); a.given > burstDeliveries {
		a.given, a.leavesUntil = 0, now.Add(leaveFor)
	} else if !now.Before(a.leavesUntil) {
		return false
	}
	a.leftThrough = runEnd
	for in := range a.inboxes {
		if in.leftThrough < runEnd && !in.ended {
			in.leftThrough = runEnd
			in.own.leave(m.Position, runEnd, len(a.inboxes) > broadcastAbove)
			h.touch(in)
		}
	}
	return true
}

// leave is drop for a queue that has yet to be given its matches from first to through.
func (q *queue) leave(first, through ident.Position, isBroadcast bool) {
	q.inbox.mu.Lock()
	defer q.inbox.mu.Unlock()
	if len(q.messages) > 0 {
		first = q.messages[0].Position
	}
	// The connection may have taken first already, if another of its filters matches it too.
	quiet := cmp.Or(q.quiet, state.Span{After: q.after, Through: max(first-1, q.after)})
	q.restart(through)
	q.quiet, q.hasBroadcast = quiet, isBroadcast
	q.inbox.hub.overflows++
}
