package state

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
)

// Applied is the outcome of one commit.
type Applied struct {
	Head Head
	// Events are in the order in which they happened.
	Events []Event
	Counts OutcomeCounts
	// Skipped is the time before the commit that did not count.
	Skipped Skipped
}

// Event is one of *Message, Fenced, Written, Sealed, Dropped, WillDue and SessionEvent.
type Event interface{ event() }

// Fenced is an entry that did nothing because its connection was superseded, or
// because its origin's disk has lost it. It must not be acknowledged.
type Fenced struct {
	Origin ident.Incarnation
	Seq    ident.Seq
}

// Written is the outcome of a publish that asked to have it confirmed.
type Written struct {
	Epoch ident.Epoch
	// Message is nil if the value was not the one that the publish expected.
	Message *Message
}

// Dropped is owed messages that retention could not keep.
type Dropped struct {
	Owner entry.Owner
	Count uint64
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
func (Written) event()      {}
func (Dropped) event()      {}
func (Sealed) event()       {}
func (SessionEvent) event() {}

// Change is one of the types below, or of those in island.go and producer.go.
type Change interface{ change() }

// Connected gives the session to the connection.
type Connected struct {
	Session Session
	// Subscriptions is empty if the Session is Unlisted. Its connection then reads them from the store.
	Subscriptions []Subscription
	// Unreleased are the ids of the client's QoS 2 publishes that await its PUBREL.
	Unreleased []ident.PacketID
	Resumed    bool
	// Trimmed is where the log starts. What the session is owed below it is carried over.
	Trimmed ident.Position
	// Written is the last write of the connection's producer, if it has one.
	Written LastWrite
}

// StaleConnect refuses a connect that did not name the session's current epoch.
type StaleConnect struct{}

// Evicted asks the connection to end, because another wants its session.
type Evicted struct{}

// BacklogDropped asks the connection to end, because retention has dropped what it was owed.
type BacklogDropped struct{}

// ProducerReplaced asks a connection to end, because its producer has connected again.
type ProducerReplaced struct{}

// PublishLost asks a producer's connection to end, because its node has lost one of its publishes.
type PublishLost struct{}

// Ended says that the connection no longer has the session.
type Ended struct{ Cause EndCause }

// EndCause is why a connection ended.
type EndCause uint8

// The endings.
const (
	// Left is by the connection's own Disconnect.
	Left EndCause = iota
	// TakenOver is by a Connect that did not wait for that.
	TakenOver
	// Lost is with its origin.
	Lost
	// Deleted is with its session, by an operator.
	Deleted
)

// Subscribed is the subscriptions that one subscribe made or changed.
type Subscribed struct {
	Subscriptions []Subscription
	Refused       []Refusal
	// Version is the subscribe's.
	Version ident.Version
}

// Refusal is a filter of a subscribe whose replay could not be complete. It changed nothing.
type Refusal struct {
	// Filter is its index in the subscribe.
	Filter int
	Cause  string
}

// Unsubscribed is the patterns of one unsubscribe.
type Unsubscribed struct{ Patterns []string }

// ProgressApplied answers a Progress. It is an event, so that it keeps its order with Granted.
type ProgressApplied struct{}

// Granted is all the lanes of one group that the connection now holds.
type Granted struct {
	Pattern string
	Routing Routing
	Lanes   []Lane
	// Gained means that some of them are new, so their backlog is not yet seen.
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

// Outcome is something that apply does with an entry, a message or a session, and that operators count.
type Outcome uint8

// The verdicts.
const (
	// Logged is any message that gets a position. It may also be LoggedLate or LoggedSuperseded.
	Logged Outcome = iota
	LoggedLate
	LoggedSuperseded
	// Repeats are skipped: by the origin lookup, a QoS 2 packet id, a producer's number, or a will's twin.
	RepeatedEntry
	RepeatedID
	RepeatedNumber
	RepeatedWill
	// FencedPublish is dropped unacknowledged.
	FencedPublish
	// HeldEntry goes into a gap buffer. RefusedFull finds that full, and RefusedSealed its origin sealed.
	HeldEntry
	RefusedFull
	RefusedSealed
	// OwedDropped is by retention, once for each owner.
	OwedDropped
	// PublishedWill is by the cluster, and ExpiredSession one that had outlived its connection.
	PublishedWill
	ExpiredSession
	// Outcomes is how many there are.
	Outcomes
)

// OutcomeCounts counts one commit's verdicts. It is no part of the replicated state.
type OutcomeCounts [Outcomes]int
