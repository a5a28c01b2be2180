package state

import (
	"hash/crc32"
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// Group is a shared subscription. Its backlog is whatever matches its filter and
// is above the cursor of its lane, or pending there.
type Group struct {
	// Subscribers counts the sessions that subscribe, connected or not. The group
	// ends with the last.
	Subscribers uint64
	// MemberForEveryLane means that there was a working member for every lane when they were
	// last dealt, so that one more or less who holds none changes nothing.
	MemberForEveryLane bool
	Routing            Routing
	CarriedOver        CarriedOver
	Lanes              [ruleset.Lanes]Lane
}

// Due is the earliest deadline of a lane, or zero.
func (g *Group) Due() (due ident.RunTime) {
	for i := range g.Lanes {
		if deadline := g.Lanes[i].Deadline; deadline != 0 && (due == 0 || deadline < due) {
			due = deadline
		}
	}
	return due
}

// Served is the lowest cursor of a lane.
func (g *Group) Served() ident.Position {
	served := g.Lanes[0].Cursor
	for i := range g.Lanes {
		served = min(served, g.Lanes[i].Cursor)
	}
	return served
}

// Lane is one part of a group's backlog, served by one member at a time.
type Lane struct {
	Number ident.Lane
	// Assignee is the member whose share the lane is. It gets the lane once that is free.
	Assignee ident.Epoch
	// Holder is zero while the lane is free.
	Holder ident.Epoch
	Grant  ident.Grant
	// Deadline, if not zero, asks the holder to hand the lane over by then.
	Deadline ident.RunTime
	Cursor   ident.Position
	Pending  []ident.Position
	// Since is where QoS 0 messages start. Those before it came while no member was
	// connected, or may have been sent by a holder that never said so.
	Since ident.Position
}

// Owes reports whether the lane still has to serve p, if that falls into it.
func (l *Lane) Owes(p ident.Position) bool { return p > l.Cursor || slices.Contains(l.Pending, p) }

// Member is a connection that takes part in a group.
type Member struct {
	Client  string
	Epoch   ident.Epoch
	Stalled bool
	// Leaving means that it has unsubscribed, and only finishes what it has.
	Leaving bool
}

// Routing says which lane a message falls into.
type Routing struct {
	// Ordered routes the messages above After by topic. All others go by position.
	Ordered bool
	After   ident.Position
}

// Lane is part of the stored format: cursors mean nothing under another function.
func (r Routing) Lane(m *Message) ident.Lane {
	if r.ByTopic(m.Position) {
		return TopicLane(m.Topic)
	}
	return laneOf(uint64(m.Position))
}

// ByTopic reports whether the lane of the message at p goes by its topic.
func (r Routing) ByTopic(p ident.Position) bool { return r.Ordered && p > r.After }

// TopicLane is a topic's lane in an ordered group.
func TopicLane(topic string) ident.Lane {
	return laneOf(uint64(crc32.Checksum([]byte(topic), wire.Castagnoli)))
}

// Share is the part of a group's messages that one member serves.
type Share struct {
	Routing
	Lanes [ruleset.Lanes]bool
}

// MayHave is false if the message at p is another member's, whatever its topic. A nil Share has every message.
func (s *Share) MayHave(p ident.Position) bool {
	return s == nil || s.ByTopic(p) || s.Lanes[laneOf(uint64(p))]
}

func laneOf(key uint64) ident.Lane {
	// Multiples of the golden ratio fill all lanes evenly, also for a group that matches
	// only every nth message. Where n is a large Fibonacci number that takes longest.
	const golden = 0x9e3779b97f4a7c15
	return ident.Lane(key * golden >> 56)
}
