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
	// Next is the parameter after for the next page, if there is one.
	Next string `json:"next,omitempty"`
}

// SessionSummary has the facts about a session that take only one read of the store.
type SessionSummary struct {
	Client string `json:"client"`
	// Born is the session's first epoch, which tells it from the client's earlier and later sessions.
	Born  string `json:"born"`
	State string `json:"state"`
	// Node names the node that has the connection, or had the last one.
	Node string `json:"node"`
	// NodeLost means that the session counts as connected although its node was declared lost.
	NodeLost bool      `json:"node_lost,omitempty"`
	Since    time.Time `json:"since"`
	// LastLeft says why the last connection ended, as the name of an entry.DisconnectReason.
	LastLeft      string       `json:"last_left,omitempty"`
	Owner         string       `json:"owner,omitempty"`
	ExpirySeconds entry.Expiry `json:"expiry_seconds"`
	Expires       time.Time    `json:"expires,omitzero"`
	// Lost counts the owed messages that retention has dropped, until the client is told of them.
	Lost uint64 `json:"lost"`
}

// Session is the answer of /v1/session.
type Session struct {
	SessionSummary
	Producer      string         `json:"producer,omitempty"`
	Subscriptions []Subscription `json:"subscriptions"`
	// Cursor, InFlight and Owed are nil for a session that ends with its connection, because
	// only that connection knows them. OwedMore means that Owed is a lower bound.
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

// Will is a will that has been neither published nor dropped.
type Will struct {
	Topic        string       `json:"topic"`
	DelaySeconds entry.Expiry `json:"delay_seconds"`
	Due          time.Time    `json:"due,omitzero"`
}

// Groups is the answer of /v1/groups.
type Groups struct {
	Groups []GroupSummary `json:"groups"`
	// Next is the parameter after for the next page, if there is one.
	Next string `json:"next,omitempty"`
}

// GroupSummary has the facts about a shared group that take only one read of the store.
type GroupSummary struct {
	// Group is $share/name/filter.
	Group   string `json:"group"`
	Ordered bool   `json:"ordered"`
	// Subscribers counts sessions, connected or not. Holders counts the connections that have a lane.
	Subscribers uint64 `json:"subscribers"`
	Holders     int    `json:"holders"`
	// Cursor is the lowest cursor of any lane.
	Cursor  ident.Position `json:"cursor"`
	Carried uint64         `json:"carried"`
	Lost    uint64         `json:"lost"`
}

// Group is the answer of /v1/group.
type Group struct {
	GroupSummary
	// Owed is the sum over the lanes. OwedMore means that it and each lane's Owed are lower bounds.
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
	// Member is the holder's index in Group.Members. It is nil while the lane is free.
	Member   *int           `json:"member,omitempty"`
	Moving   bool           `json:"moving"`
	Cursor   ident.Position `json:"cursor"`
	InFlight int            `json:"in_flight"`
	Owed     uint64         `json:"owed"`
}
