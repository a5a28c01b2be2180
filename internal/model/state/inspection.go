package state

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
)

// NameQuery selects a page of sessions, groups or topics by name.
type NameQuery struct {
	// The page has the names that start with Prefix and sort after After.
	Prefix, After string
	Limit         int
}

// SessionQuery selects a page of the sessions for which Wants returns true.
type SessionQuery struct {
	NameQuery
	Wants func(Session) bool
}

// SessionPage is a page of sessions, sorted by client id. A page can be empty without being the last.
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
	// Owed counts the QoS 1 and QoS 2 messages above the cursor that wait for the session, without those of shared
	// groups. OwedMore means that counting stopped before the end of the log.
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
	// Value is a topic's retained message, expired or not. It is nil if there is none, or if Unreadable is set.
	Value      *Message
	Unreadable bool
}

// GroupPage is a page of groups, sorted by pattern. A page can be empty without being the last.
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
	MinCursor   ident.Position
	CarriedOver CarriedOver
}

// Summary returns the summary of g, whose pattern is given.
func (g *Group) Summary(pattern string) GroupSummary {
	holders := map[ident.Epoch]bool{}
	for i := range g.Lanes {
		if holder := g.Lanes[i].Holder; i == 0 || holder != g.Lanes[i-1].Holder { // Most lanes have their neighbour's holder.
			holders[holder] = true
		}
	}
	delete(holders, ident.Epoch{})
	return GroupSummary{Pattern: pattern, Ordered: g.Routing.Ordered, Subscribers: g.Subscribers, Holders: len(holders), MinCursor: g.MinCursor(), CarriedOver: g.CarriedOver}
}

// GroupInspection is what an operator is shown of one group.
type GroupInspection struct {
	*Group
	Members []Member
	// Owed and OwedMore are as in an Inspection, for each lane.
	Owed     [ruleset.Lanes]uint64
	OwedMore bool
}
