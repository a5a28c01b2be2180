package hub

import (
	"context"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/fair"
)

const (
	// broadcastAbove is how many subscribers a filter has on this node before its messages are broadcasts.
	broadcastAbove = 1024
	// broadcastTurn is how long a connection may keep its turn, since its write to the client may be blocked.
	broadcastTurn = time.Millisecond
)

// AwaitBroadcastTurn comes before a connection takes its messages. If one is a broadcast, it waits until few other
// connections are sending one, or ctx ends. Otherwise Raft and all other clients would queue behind thousands of writers.
func (in *Inbox) AwaitBroadcastTurn(ctx context.Context) (end func()) {
	in.mu.Lock()
	hasBroadcast := in.own.hasBroadcast
	in.mu.Unlock()
	if !hasBroadcast {
		return func() {}
	}
	if in.broadcasts == nil {
		in.broadcasts = new(fair.Account)
	}
	turn, err := in.hub.broadcasts.Wait(ctx, in.broadcasts)
	if err != nil {
		return func() {}
	}
	overdue := time.AfterFunc(broadcastTurn, turn.End)
	return func() {
		if overdue.Stop() {
			turn.End()
		}
	}
}

// Dispatch runs inside apply, once for each message and subscriber, and nothing slows a publisher on another node to that
// pace. So a node that falls behind stops queueing a flood of messages for a filter with many subscribers. Those read
// it from the store in turns, as any slow subscriber does, and apply keeps up for the node's other clients.
const (
	// floodSubscribers is how many subscribers make a message cost about as much to dispatch as to apply.
	floodSubscribers = 32
	// floodDeliveries is how many deliveries in a row make a flood while the node is behind. It is high enough that a
	// short burst is still delivered live, and low enough to take only a few milliseconds.
	floodDeliveries = 1 << 16
	// floodPause is how long the filter's messages are then skipped. The node catches up much sooner, but would fall behind again.
	floodPause = 250 * time.Millisecond
)

// lastBeforeSessionEvent is the position of the last message before the first session event. A connection must not read
// the store past such an event before it has been told of it, so messages are skipped only up to the next one.
func lastBeforeSessionEvent(events []state.Event) (end ident.Position) {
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

// flood is what the hub knows of the load of a filter with many subscribers.
type flood struct {
	// deliveries counts the filter's deliveries since it last had one while the node kept up.
	deliveries int
	// The filter's messages are skipped up to skippedThrough, and until skipUntil.
	skippedThrough ident.Position
	skipUntil      time.Time
}

// skipIfFlooded leaves m and the rest of its run for the subscribers to read from the store, if it is part of a flood.
func (h *Hub) skipIfFlooded(s *subscribers, m *state.Message, runEnd ident.Position) (skipped bool) {
	if len(s.inboxes) < floodSubscribers || h.island != nil {
		return false
	}
	if s.flood == nil {
		s.flood = new(flood)
	}
	f := s.flood
	if m.Position <= f.skippedThrough {
		return true
	}
	f.deliveries += len(s.inboxes)
	if h.IsBehind == nil || !h.IsBehind() {
		f.deliveries = 0
	}
	if now := time.Now(); f.deliveries > floodDeliveries {
		f.deliveries, f.skipUntil = 0, now.Add(floodPause)
	} else if !now.Before(f.skipUntil) {
		return false
	}
	f.skippedThrough = runEnd
	for _, in := range s.inboxes {
		if in.givenThrough < runEnd && !in.ended() {
			in.mu.Lock()
			in.own.drop(m.Position, runEnd)
			in.givenThrough, in.own.hasBroadcast = runEnd, len(s.inboxes) > broadcastAbove
			in.mu.Unlock()
			h.overflows++
			h.wakeLater(in)
		}
	}
	return true
}
