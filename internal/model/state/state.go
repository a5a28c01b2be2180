// Package state defines the values that the store hands to the layers above it: the replicated state, the results of
// reads, and the events that applying a commit produces. Start with Message, Session and Applied.
package state

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/token"
)

// Head says how far a store has applied the log: its last commit, its last message and the cluster's time.
type Head struct {
	Index    ident.Index
	Position ident.Position
	Time     ident.CommitTime
	// Version is the highest version that has been applied.
	Version ident.Version
	// Skipped is the part of Time that the cluster has not seen pass.
	Skipped Skipped
}

// LogPage is the messages that match some filters, up to and including Through.
type LogPage struct {
	Messages []*Message
	Through  ident.Position
}

// LivePage is a page of live messages. It is complete only above After, so a reader that is not yet there must read up
// to After from the store.
type LivePage struct {
	After ident.Position
	LogPage
	// Unmatched is a span below After without a match. It saves an idle reader from asking for a trimmed part of the log.
	Unmatched Span
}

// Span is the positions above After, up to and including Through.
type Span struct{ After, Through ident.Position }

// RetainedPage is the retained values that match a filter, through the topic Last. Done means that no topic follows.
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

// ReplayPage is a page of a replay. A page can be empty without being the last.
type ReplayPage struct {
	Items []Replayed
	// Next is the scan that continues after Items. It is not Pending if this page is the last.
	Next entry.Scan
}

// Replayed is one message of a replay, and the token that resumes after it.
type Replayed struct {
	Message *Message
	Token   token.Token
	Order   Order
}

// Order says in which order a replay is sending its messages.
type Order uint8

// These are the orders of a replay.
const (
	ByPosition Order = iota
	ByVersion
	// AsValue is for the retained values of a subscription that asked for tokens.
	AsValue
)
