package state

import (
	"hash/crc32"
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// Group is a shared subscription. Its messages are divided among lanes, and each lane is delivered by one member at a
// time. Its backlog is whatever matches its filter and is above the cursor of its lane, or pending there.
type Group struct {
	// Subscribers counts the sessions that subscribe, connected or not. The group ends with the last.
	Subscribers uint64
	// MemberForEveryLane means that the last rebalancing found at least as many working members as lanes. A member
	// without lanes can then join or leave without another rebalancing.
	MemberForEveryLane bool
	Routing            Routing
	CarriedOver        CarriedOver
	Lanes              [ruleset.Lanes]Lane
}

// Due returns the earliest deadline of a lane, or zero.
func (g *Group) Due() (due ident.RunTime) {
	for i := range g.Lanes {
		if deadline := g.Lanes[i].Deadline; deadline != 0 && (due == 0 || deadline < due) {
			due = deadline
		}
	}
	return due
}

// MinCursor returns the lowest cursor of the lanes.
func (g *Group) MinCursor() ident.Position {
	lowest := g.Lanes[0].Cursor
	for i := range g.Lanes {
		lowest = min(lowest, g.Lanes[i].Cursor)
	}
	return lowest
}

// Lane is one part of a group's backlog.
type Lane struct {
	Number ident.Lane
	// Assignee is the member that should have the lane. It becomes the holder once the lane is free.
	Assignee ident.Epoch
	// Holder is the member that delivers the lane's messages, under Grant. It is zero while the lane is free.
	Holder ident.Epoch
	Grant  ident.Grant
	// Deadline, if not zero, asks the holder to hand the lane over by then.
	Deadline ident.RunTime
	// Every message of the lane at or below Cursor is either done with or in Pending.
	Cursor  ident.Position
	Pending []ident.Position
	// QoS0After is the position after which QoS 0 messages are delivered. Earlier ones came while no member was connected,
	// or may have been sent by a holder that never reported them.
	QoS0After ident.Position
}

// Owes reports whether the message at p, which must belong to this lane, has yet to be delivered.
func (l *Lane) Owes(p ident.Position) bool { return p > l.Cursor || slices.Contains(l.Pending, p) }

// Member is a connection that takes part in a group.
type Member struct {
	Client string
	Epoch  ident.Epoch
	// Stalled means that the member's client has stopped acknowledging.
	Stalled bool
	// Leaving means that the member has unsubscribed, and only completes the deliveries that it has begun.
	Leaving bool
}

// Routing decides which lane a message belongs to, by a hash of its position or of its topic.
type Routing struct {
	// Ordered routes the messages above After by topic. All others are routed by position.
	Ordered bool
	After   ident.Position
}

// Lane returns the lane of m. It is part of the stored format, since the lanes' cursors depend on it.
func (r Routing) Lane(m *Message) ident.Lane {
	if r.ByTopic(m.Position) {
		return TopicLane(m.Topic)
	}
	return laneOf(uint64(m.Position))
}

// ByTopic reports whether the message at p is routed by its topic.
func (r Routing) ByTopic(p ident.Position) bool { return r.Ordered && p > r.After }

// TopicLane returns a topic's lane in an ordered group.
func TopicLane(topic string) ident.Lane {
	return laneOf(uint64(crc32.Checksum([]byte(topic), wire.Castagnoli)))
}

// Share is the set of lanes that one member holds, with the group's routing.
type Share struct {
	Routing
	Lanes [ruleset.Lanes]bool
}

// MayHave is false if its position shows that the message at p is another member's. A nil Share has every message.
func (s *Share) MayHave(p ident.Position) bool {
	return s == nil || s.ByTopic(p) || s.Lanes[laneOf(uint64(p))]
}

func laneOf(key uint64) ident.Lane {
	// Multiples of the golden ratio fill all lanes evenly, also for a group that matches
	// only every nth message. Where n is a large Fibonacci number that takes longest.
	const golden = 0x9e3779b97f4a7c15
	return ident.Lane(key * golden >> 56)
}
