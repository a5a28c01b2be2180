package state

import "github.com/braidmq/braidmq/internal/ident"

// Applied is the outcome of one commit.
type Applied struct {
	Head Head
	// Events are in the order in which they happened.
	Events []Event
}

// Event is one of *Message, Fenced, Sealed and SessionEvent.
type Event interface{ event() }

// Fenced is a publish that was dropped because its session had been resumed.
// It must not be acknowledged.
type Fenced struct {
	Origin ident.Incarnation
	Seq    ident.Seq
}

// Sealed is the end of an origin.
type Sealed struct {
	Origin ident.Origin
	Lost   Ranges
}

// SessionEvent is news for one connection.
type SessionEvent struct {
	Client string
	Epoch  ident.Epoch
	// At is the last position logged before it.
	At     ident.Position
	Change Change
}

func (*Message) event()     {}
func (Fenced) event()       {}
func (Sealed) event()       {}
func (SessionEvent) event() {}

// Change is one of Connected, Outdated, HandedOver, Subscribed and Unsubscribed.
type Change interface{ change() }

// Connected gives the session to the connection, and takes it from any other.
type Connected struct {
	Session       Session
	Subscriptions []Subscription
	Resumed       bool
}

// Outdated refuses a connect that did not name the session's current epoch.
type Outdated struct{}

// HandedOver is the session after the connection that was taken over had its say.
type HandedOver struct {
	Session       Session
	Subscriptions []Subscription
}

// Subscribed is the subscriptions that one subscribe made or changed.
type Subscribed struct{ Subscriptions []Subscription }

// Unsubscribed is the patterns of one unsubscribe.
type Unsubscribed struct{ Patterns []string }

func (Connected) change()    {}
func (Outdated) change()     {}
func (HandedOver) change()   {}
func (Subscribed) change()   {}
func (Unsubscribed) change() {}
