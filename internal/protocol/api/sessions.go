package api

import (
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
)

// The states of a session.
const (
	Connected = "connected"
	Offline   = "offline"
)

// Sessions is the answer of /v1/sessions.
type Sessions struct {
	Sessions []SessionSummary `json:"sessions"`
	// Next is the after of the next page, and absent on the last.
	Next string `json:"next,omitempty"`
}

// SessionSummary is what costs one read to know of a session.
type SessionSummary struct {
	Client string `json:"client"`
	// Born tells this session from the client's earlier and later ones.
	Born  string `json:"born"`
	State string `json:"state"`
	// Node has the connection, or had the last.
	Node string `json:"node"`
	// NodeLost means that the connection has outlasted its node's being declared lost.
	NodeLost bool      `json:"node_lost,omitempty"`
	Since    time.Time `json:"since"`
	// LastLeft is the name of an entry.Departure.
	LastLeft      string       `json:"last_left,omitempty"`
	Owner         string       `json:"owner,omitempty"`
	ExpirySeconds entry.Expiry `json:"expiry_seconds"`
	Expires       time.Time    `json:"expires,omitzero"`
	// Lost counts what retention has dropped, until the client is told.
	Lost uint64 `json:"lost"`
}

// Session is the answer of /v1/session.
type Session struct {
	SessionSummary
	Producer      string         `json:"producer,omitempty"`
	Subscriptions []Subscription `json:"subscriptions"`
	// Cursor, InFlight and Owed are nil for a session that ends with its connection, of which
	// only that connection knows them. OwedMore makes Owed a lower bound.
	Cursor       *ident.Position `json:"cursor,omitempty"`
	InFlight     *int            `json:"in_flight,omitempty"`
	Owed         *uint64         `json:"owed,omitempty"`
	OwedMore     bool            `json:"owed_more,omitempty"`
	Carried      uint64          `json:"carried"`
	CarriedBytes uint64          `json:"carried_bytes"`
	Will         *Will           `json:"will,omitempty"`
}

// Subscription is one filter of a session.
type Subscription struct {
	Filter string         `json:"filter"`
	QoS    ident.QoS      `json:"qos"`
	Start  ident.Position `json:"start"`
}

// Will is one that is neither published nor dropped.
type Will struct {
	Topic        string       `json:"topic"`
	DelaySeconds entry.Expiry `json:"delay_seconds"`
	Due          time.Time    `json:"due,omitzero"`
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
