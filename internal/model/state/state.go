// Package state has the values that the store hands to the layers above it:
// what is replicated, and the events that applying a commit gives rise to.
package state

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/token"
)

// Head is how far a store has got.
type Head struct {
	Index    ident.Index
	Position ident.Position
	Time     ident.CommitTime
	// Version is the highest that has been applied.
	Version ident.Version
	// Skipped is the part of Time that has not counted.
	Skipped Skipped
}

// LogPage is the messages that match some filters, up to and including Through.
type LogPage struct {
	Messages []*Message
	Through  ident.Position
}

// LivePage is a LogPage that is complete only above After.
type LivePage struct {
	After ident.Position
	LogPage
	// Unmatched is a part below After in which nothing matched. It spares a reader that
	// was idle from asking the store for what retention may have dropped long since.
	Unmatched Span
}

// Span is the positions above After, up to and including Through.
type Span struct{ After, Through ident.Position }

// RetainedPage is the retained values that match a filter, up to and including
// the topic Last. Done means that no topic follows.
type RetainedPage struct {
	Messages []*Message
	Last     string
	Done     bool
}

// Digest is a hash of the replicated state at Head.
type Digest struct {
	Head Head
	Sum  [32]byte
}

// ReplayPage is a run of a replay. It can be empty before the end.
type ReplayPage struct {
	Items []Replayed
	// Next is the scan after all of them. It is not Pending if they were the last.
	Next entry.Scan
}

// Replayed is one message of a replay, and the token that resumes after it.
type Replayed struct {
	Message *Message
	Token   token.Token
	Order   Order
}

// Order is the way in which a replay came to a message.
type Order uint8

// The orders.
const (
	ByPosition Order = iota
	ByVersion
	// AsValue is for the retained values of a subscription that asked for tokens.
	AsValue
)
