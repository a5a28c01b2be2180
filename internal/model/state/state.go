// Package state has the values that the store hands to the layers above it:
// what is replicated, and the events that applying a commit gives rise to.
package state

import (
	"bytes"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/platform/limits"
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

// Message is a logged publish with apply's verdict on it. It is never changed
// once it is logged, so goroutines share it.
type Message struct {
	entry.Publish
	Position ident.Position
	Stamp    ident.Stamp
	Time     ident.CommitTime
	// Jumps is what the clocks had jumped by Time, in milliseconds.
	Jumps  uint64
	Client string
	// Late means that its topic already had a newer message.
	Late bool
	// Superseded means that it is a retained write that lost to a newer one.
	Superseded bool
	// Replaces is the retained write that it displaced, if any.
	Replaces ident.Position
	// Omitted is nil unless Payload has been left out.
	Omitted *Omitted
}

// Size estimates the memory that m takes with its payload.
func (m *Message) Size() int {
	const fixed = 224
	return fixed + len(m.Topic) + len(m.Client) + len(m.Properties) + m.PayloadSize()
}

// Logged is when m was committed, on the scale that it expires by.
func (m *Message) Logged() ident.SteadyTime { return ident.SteadyTime(uint64(m.Time) - m.Jumps) }

// Deadline is when m expires, if it does.
func (m *Message) Deadline() ident.SteadyTime { return m.Logged() + ident.SteadyTime(m.Expiry)*1000 }

// Age is how long m has waited.
func (m *Message) Age(now ident.SteadyTime) time.Duration {
	return time.Duration(now-min(now, m.Logged())) * time.Millisecond
}

// Expired reports whether m's expiry interval has passed.
func (m *Message) Expired(now ident.SteadyTime) bool {
	return m.Expires && max(now, m.Logged()) >= m.Deadline()
}

// Remaining is m's expiry interval less the whole seconds that it has waited. It
// does not run down to zero, which some receivers take for no expiry at all.
func (m *Message) Remaining(now ident.SteadyTime) entry.Expiry {
	if m.Expired(now) {
		return min(m.Expiry, 1)
	}
	return m.Expiry - entry.Expiry(m.Age(now)/time.Second)
}

// Detach copies m, so that keeping it does not keep its whole batch in memory. A payload that is
// larger than a batch is shared, since little else goes with it.
func (m *Message) Detach() *Message {
	detached := *m
	detached.Properties = bytes.Clone(m.Properties)
	if len(m.Payload) <= limits.BatchBytes {
		detached.Payload = bytes.Clone(m.Payload)
	}
	return &detached
}

// Ref locates one version of a topic in the log. Zero means none.
type Ref = token.Key

// Ref is where m is.
func (m *Message) Ref() Ref { return Ref{Stamp: m.Stamp, Position: m.Position} }

// Value is a topic's newest retained write.
type Value struct {
	Ref
	// Deleted makes it a tombstone, which keeps older puts from coming back.
	Deleted bool
}

// Exists reports whether the topic has a retained value.
func (v Value) Exists() bool { return v.Position != 0 && !v.Deleted }

// Subscription is a filter and its place in the log.
type Subscription struct {
	entry.Filter
	// Start is the last position that the subscription is not owed.
	Start ident.Position
	Scan  entry.Scan
	// Resumed means that its replay was unfinished when the present connection began.
	// Asking for it again then means to carry on, however far it has got meanwhile.
	Resumed bool
	// Rebased means that Start has been taken back to an island's base.
	Rebased bool
}

// Session is a client's state. It has no queue: what it is owed is whatever
// matches its subscriptions above Cursor, and Inflight.
type Session struct {
	// FirstEpoch is the first epoch of this session, and Epoch the latest.
	FirstEpoch, Epoch ident.Epoch
	Connected         bool
	// Shares means that the present connection has joined a shared group.
	Shares bool
	// SurvivesCutOff means that the latest connection outlives a cut, and has not itself left. What
	// it says then counts even after its node was declared lost.
	SurvivesCutOff bool
	// Reported means that Cursor has come from a Progress outside an island.
	Reported bool
	// ManySubscriptions means that the session has had very many subscriptions, and that none is in a replay. A
	// resume then changes none of them, so apply does not read them.
	ManySubscriptions bool
	Expiry            entry.Expiry
	// User is who the session belongs to. One without belongs to whoever connects next.
	User string
	// Producer is the numbered producer that the present connection is, if any.
	Producer string
	// DisconnectedAt is when the last connection ended.
	DisconnectedAt ident.RunTime
	// DisconnectReason is why. It outlasts a resume, to explain a client that keeps coming back.
	DisconnectReason entry.DisconnectReason
	Will             Will
	Cursor           ident.Position
	LastID           ident.PacketID
	Inflight         []entry.Inflight
	Served           entry.Served
	CarriedOver      CarriedOver
}

// Will is the state of a session's will. The message itself is stored apart.
type Will struct {
	// Armed means that there is one, neither published nor dropped.
	Armed bool
	// ReplacesDelayed means that its connect dropped a will that was waiting out its delay.
	ReplacesDelayed bool
	// SurvivesCutOff means that its connection does, so that an island may publish it too.
	SurvivesCutOff bool
	Delay          entry.Expiry
	// Version is given when the connection ends, however long the delay.
	Version ident.Version
}

// Due is when the session's will or its end falls due, if either will.
func (s Session) Due() (due ident.RunTime, ever bool) {
	switch {
	case s.Connected || s.Epoch.IsZero():
		return 0, false
	case s.Will.Armed:
		return min(s.Will.Delay, s.Expiry).After(s.DisconnectedAt), true
	case s.Expiry == entry.Never:
		return 0, false
	}
	return s.Expiry.After(s.DisconnectedAt), true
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
