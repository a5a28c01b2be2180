package state

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
)

// NameQuery selects a page of things that go by name.
type NameQuery struct {
	// Prefix starts each name, and each sorts after After.
	Prefix, After string
	Limit         int
}

// SessionQuery selects a page of sessions.
type SessionQuery struct {
	NameQuery
	Wants func(Session) bool
}

// SessionPage is sessions in the order of their client ids. It can be empty before the end.
type SessionPage struct {
	Sessions []NamedSession
	// Next is the After of the next page, and empty on the last.
	Next string
}

// NamedSession is a session and its client id.
type NamedSession struct {
	Client string
	Session
}

// Inspection is what an operator is shown of one session.
type Inspection struct {
	NamedSession
	Subscriptions []Subscription
	// WillTopic is empty unless a will is armed.
	WillTopic string
	// Owed counts what waits above the cursor, at QoS 1 or 2, for subscriptions that are not
	// shared. OwedMore means that the count stopped before the end of the log.
	Owed     uint64
	OwedMore bool
}

// TreePage is part of one level of the topic tree, in byte order.
type TreePage struct {
	Nodes []TreeNode
	// Next is the After of the next page, and empty on the last.
	Next string
}

// TreeNode is a topic or, if it is a branch, all the topics that start with its Name.
type TreeNode struct {
	Name     string
	IsBranch bool
	// Value is a topic's retained message, expired or not. It is nil if there is none, or if it is Unreadable.
	Value      *Message
	Unreadable bool
}

// GroupPage is groups in the order of their patterns. It can be empty before the end.
type GroupPage struct {
	Groups []GroupSummary
	// Next is the After of the next page, and empty on the last.
	Next string
}

// GroupSummary is a group without its lanes.
type GroupSummary struct {
	Pattern     string
	Ordered     bool
	Subscribers uint64
	// Holders counts the connections that have a lane.
	Holders     int
	Served      ident.Position
	CarriedOver CarriedOver
}

// Summary leaves out the lanes.
func (g *Group) Summary(pattern string) GroupSummary {
	holders := map[ident.Epoch]bool{}
	for i := range g.Lanes {
		if holder := g.Lanes[i].Holder; i == 0 || holder != g.Lanes[i-1].Holder { // Most lanes have their neighbour's holder.
			holders[holder] = true
		}
	}
	delete(holders, ident.Epoch{})
	return GroupSummary{Pattern: pattern, Ordered: g.Routing.Ordered, Subscribers: g.Subscribers, Holders: len(holders), Served: g.Served(), CarriedOver: g.CarriedOver}
}

// GroupInspection is what an operator is shown of one group.
type GroupInspection struct {
	*Group
	Members []Member
	// Owed counts what waits above each lane's cursor, at QoS 1 or 2. OwedMore means that
	// the count stopped before the end of the log.
	Owed     [ruleset.Lanes]uint64
	OwedMore bool
}
