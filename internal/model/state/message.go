package state

import (
	"bytes"
	"sync/atomic"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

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

// Omitted stands in for a large payload in a message that waits for a subscriber. However many
// subscribers are behind, they then keep no payload in memory.
type Omitted struct {
	Size int
	// Checksum is the payload's CRC-32C.
	Checksum uint32
	// Cached is the payload, or nil once it has to be read from the store.
	Cached atomic.Pointer[[]byte]
}

// PayloadSize counts the payload even if it is omitted.
func (m *Message) PayloadSize() int {
	if m.Omitted != nil {
		return m.Omitted.Size
	}
	return len(m.Payload)
}
