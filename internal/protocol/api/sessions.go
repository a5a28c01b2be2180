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
	Next     string           `json:"next,omitempty"`
}

// SessionSummary has the facts about a session that take only one read of the store.
type SessionSummary struct {
	Client   string    `json:"client"`
	Born     string    `json:"born"`
	State    string    `json:"state"`
	Node     string    `json:"node"`
	NodeLost bool      `json:"node_lost,omitempty"`
	Since    time.Time `json:"since"`
	// LastLeft says why the last connection ended, as the name of an entry.DisconnectReason.
	LastLeft      string       `json:"last_left,omitempty"`
	Owner         string       `json:"owner,omitempty"`
	ExpirySeconds entry.Expiry `json:"expiry_seconds"`
	Expires       time.Time    `json:"expires,omitzero"`
	Lost          uint64       `json:"lost"`
}

// Session is the answer of /v1/session. If it ends with its connection, only that knows Cursor, InFlight and Owed.
type Session struct {
	SessionSummary
	Producer      string          `json:"producer,omitempty"`
	Subscriptions []Subscription  `json:"subscriptions"`
	Cursor        *ident.Position `json:"cursor,omitempty"`
	InFlight      *int            `json:"in_flight,omitempty"`
	Owed          *uint64         `json:"owed,omitempty"`
	OwedMore      bool            `json:"owed_more,omitempty"`
	Carried       uint64          `json:"carried"`
	CarriedBytes  uint64          `json:"carried_bytes"`
	Will          *Will           `json:"will,omitempty"`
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
	Next   string         `json:"next,omitempty"`
}

// GroupSummary has the facts about a shared group that take only one read of the store.
type GroupSummary struct {
	Group       string         `json:"group"`
	Ordered     bool           `json:"ordered"`
	Subscribers uint64         `json:"subscribers"`
	Holders     int            `json:"holders"`
	Cursor      ident.Position `json:"cursor"`
	Carried     uint64         `json:"carried"`
	Lost        uint64         `json:"lost"`
}

// Group is the answer of /v1/group.
type Group struct {
	GroupSummary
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
	Member   *int           `json:"member,omitempty"`
	Moving   bool           `json:"moving"`
	Cursor   ident.Position `json:"cursor"`
	InFlight int            `json:"in_flight"`
	Owed     uint64         `json:"owed"`
}
