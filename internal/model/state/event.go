package state

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
)

// Applied is the result of applying one commit.
type Applied struct {
	Head Head
	// Events are in the order in which they happened.
	Events []Event
	Counts OutcomeCounts
	// Skipped is the commit time that this commit has skipped.
	Skipped Skipped
}

// Event is something that a commit did: a *Message, Fenced, Written, Sealed, Dropped, WillDue or SessionEvent.
type Event interface{ event() }

// Fenced reports an entry that must not be acknowledged, because its connection was superseded or the entry was lost.
type Fenced struct {
	Origin ident.Incarnation
	Seq    ident.Seq
}

// Written reports the outcome of a publish that had entry.Publish.Confirm set.
type Written struct {
	Epoch ident.Epoch
	// Message is nil if the publish was conditional and the retained value was not the expected one.
	Message *Message
}

// Dropped reports messages that Owner was owed and that retention could not keep.
type Dropped struct {
	Owner entry.Owner
	Count uint64
}

// Sealed reports the end of an origin, and which of its entries are lost.
type Sealed struct {
	Origin ident.Origin
	Lost   Ranges
}

// SessionEvent tells one connection of a change to its session.
type SessionEvent struct {
	Client string
	Epoch  ident.Epoch
	// At is the last position that was logged before the change.
	At     ident.Position
	Change Change
}

func (*Message) event()     {}
func (Fenced) event()       {}
func (Written) event()      {}
func (Dropped) event()      {}
func (Sealed) event()       {}
func (SessionEvent) event() {}

// Change is the content of a SessionEvent: one of the types below, or of those in island.go.
type Change interface{ change() }

// Connected says that the connection now has the session.
type Connected struct {
	Session Session
	// Subscriptions is empty if the session has ManySubscriptions. The connection then reads them from the store.
	Subscriptions []Subscription
	// Unreleased are the ids of the client's QoS 2 publishes that await its PUBREL.
	Unreleased []ident.PacketID
	// Resumed is MQTT's Session Present.
	Resumed bool
	// Trimmed is the last position that has left the log. Up to there, the session can read only what is carried over.
	Trimmed ident.Position
	// Written is the last write of the connection's producer, if it has one.
	Written LastWrite
}

// StaleConnect refuses a connect that did not name the session's current epoch.
type StaleConnect struct{}

// Evicted asks the connection to end, because another wants its session.
type Evicted struct{}

// BacklogDropped asks the connection to end, because retention has dropped messages that it was owed.
type BacklogDropped struct{}

// ProducerReplaced asks a connection to end, because its producer has connected again.
type ProducerReplaced struct{}

// PublishLost asks a producer's connection to end, because its node has lost one of its publishes.
type PublishLost struct{}

// Ended says that the connection no longer has the session.
type Ended struct{ Cause EndCause }

// EndCause is why a connection ended.
type EndCause uint8

// These are the ways in which a connection ends.
const (
	// Disconnected means that the connection wrote a Disconnect.
	Disconnected EndCause = iota
	// TakenOver means that a newer Connect came before any Disconnect.
	TakenOver
	// OriginLost means that the connection's origin was declared lost or sealed.
	OriginLost
	// Deleted means that an operator deleted the session.
	Deleted
)

// Subscribed answers a subscribe with the subscriptions that it made or changed.
type Subscribed struct {
	Subscriptions []Subscription
	Refused       []Refusal
	// Version is the version of the subscribe's entry.
	Version ident.Version
}

// Refusal reports a filter that was not subscribed to, because its replay would have been incomplete.
type Refusal struct {
	// Filter is the filter's index in the subscribe.
	Filter int
	Cause  string
}

// Unsubscribed answers an unsubscribe.
type Unsubscribed struct{ Patterns []string }

// ProgressApplied answers a Progress. It is an event so that the connection sees it in order with Granted.
type ProgressApplied struct{}

// Granted lists all the lanes of one group that the connection now holds.
type Granted struct {
	Pattern string
	Routing Routing
	Lanes   []Lane
	// Gained means that some of the lanes are new to the connection, so it has yet to read their backlog.
	Gained bool
}

func (Connected) change()        {}
func (StaleConnect) change()     {}
func (Evicted) change()          {}
func (BacklogDropped) change()   {}
func (ProducerReplaced) change() {}
func (PublishLost) change()      {}
func (Ended) change()            {}
func (Subscribed) change()       {}
func (Unsubscribed) change()     {}
func (ProgressApplied) change()  {}
func (Granted) change()          {}

// Outcome is something that apply does with an entry, a message or a session, and that the metrics count.
type Outcome uint8

// These are the outcomes.
const (
	// Logged counts every message that gets a position. LoggedLate and LoggedSuperseded count some of those again.
	Logged Outcome = iota
	LoggedLate
	LoggedSuperseded
	// The next four count repeats that were skipped, by what showed the repeat: an origin's seq, a QoS 2 packet id, a
	// producer's number, or the cluster's copy of an island's will.
	RepeatedEntry
	RepeatedID
	RepeatedNumber
	RepeatedWill
	// FencedPublish counts the publishes that were dropped without an acknowledgement.
	FencedPublish
	// HeldEntry counts the entries that went into a gap buffer, RefusedFull those that found it full, and RefusedSealed
	// those whose origin was sealed.
	HeldEntry
	RefusedFull
	RefusedSealed
	// OwedDropped counts the owed messages that retention has dropped, once for each owner.
	OwedDropped
	// PublishedWill counts the wills that apply itself has published.
	PublishedWill
	// ExpiredSession counts the persistent sessions that have expired.
	ExpiredSession
	// Outcomes is the number of outcomes.
	Outcomes
)

// OutcomeCounts counts the outcomes of one commit. It is not part of the replicated state.
type OutcomeCounts [Outcomes]int
