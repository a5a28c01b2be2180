package api

import "github.com/braidmq/braidmq/internal/model/ident"

// The states of a member.
const (
	MemberReady    = "ready"
	MemberNotReady = "not-ready"
	MemberIsland   = "island"
	MemberSilent   = "silent"
)

// Members is the answer of /v1/members.
type Members struct {
	Leader  string         `json:"leader"`
	Members []MemberReport `json:"members"`
}

// MemberReport is what a member says of itself. A silent one has nothing from Problem on.
type MemberReport struct {
	Member
	State string `json:"state"`
	// LocalAck means that it has served clients under --ack local, so a silent one may be an island.
	LocalAck bool            `json:"local_ack"`
	Problem  string          `json:"problem,omitempty"`
	Position *ident.Position `json:"position,omitempty"`
	// Lag is how many messages it is behind the member that is furthest.
	Lag         *uint64 `json:"lag,omitempty"`
	Connections *int    `json:"connections,omitempty"`
	Unshipped   *uint64 `json:"unshipped,omitempty"`
}

// Topics is the answer of /v1/topics.
type Topics struct {
	Topics []Topic `json:"topics"`
	// Next is the after of the next page, and absent on the last.
	Next string `json:"next,omitempty"`
}

// Topic is a topic or, as a Branch, all those that start with Name.
type Topic struct {
	Name   string `json:"name"`
	Branch bool   `json:"branch"`
	Value  *Value `json:"value,omitempty"`
	// Unreadable means that it has a value which this node cannot read.
	Unreadable bool `json:"unreadable,omitempty"`
}

// Value is the start of a retained value.
type Value struct {
	Preview []byte `json:"preview"`
	Size    int    `json:"size"`
	Version string `json:"version"`
}

// Groups is the answer of /v1/groups.
type Groups struct {
	Groups []GroupSummary `json:"groups"`
	// Next is the after of the next page, and absent on the last.
	Next string `json:"next,omitempty"`
}

// GroupSummary is what costs one read to know of a shared group.
type GroupSummary struct {
	// Group is $share/name/filter.
	Group   string `json:"group"`
	Ordered bool   `json:"ordered"`
	// Subscribers are sessions, connected or not. Holders are the connections that have a lane.
	Subscribers uint64 `json:"subscribers"`
	Holders     int    `json:"holders"`
	// Cursor is the lowest of the lanes'.
	Cursor  ident.Position `json:"cursor"`
	Carried uint64         `json:"carried"`
	Lost    uint64         `json:"lost"`
}

// Group is the answer of /v1/group.
type Group struct {
	GroupSummary
	// Owed is the sum over the lanes. OwedMore makes all of these lower bounds.
	Owed     uint64        `json:"owed"`
	OwedMore bool          `json:"owed_more,omitempty"`
	Members  []GroupMember `json:"members"`
	Lanes    []Lane        `json:"lanes"`
}

// GroupMember is a connection that takes part in a group.
type GroupMember struct {
	Client  string `json:"client"`
	Node    string `json:"node"`
	Lanes   int    `json:"lanes"`
	Stalled bool   `json:"stalled"`
	Leaving bool   `json:"leaving"`
}

// Lane is one part of a group's backlog.
type Lane struct {
	// Member is the holder's place in the group's members, and absent while the lane is free.
	Member   *int           `json:"member,omitempty"`
	Moving   bool           `json:"moving"`
	Cursor   ident.Position `json:"cursor"`
	InFlight int            `json:"in_flight"`
	Owed     uint64         `json:"owed"`
}
