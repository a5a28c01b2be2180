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

// Message is a logged publish, with what apply decided about it. It never changes, so goroutines share it.
type Message struct {
	entry.Publish
	Position ident.Position
	Stamp    ident.Stamp
	Time     ident.CommitTime
	// Jumps is the total of the clock jumps up to Time, in milliseconds.
	Jumps  uint64
	Client string
	// Late means that the topic already had a message with a newer stamp.
	Late bool
	// Superseded means that this is a retained write that did not become the value, because the value was newer.
	Superseded bool
	// Replaces is the position of the retained value or tombstone that this message replaced, or zero.
	Replaces ident.Position
	// Omitted is nil unless Payload has been left out.
	Omitted *Omitted
}

// Size estimates the memory that m takes with its payload.
func (m *Message) Size() int {
	const fixed = 224
	return fixed + len(m.Topic) + len(m.Client) + len(m.Properties) + m.PayloadSize()
}

// Logged returns when m was committed, on the time scale by which messages expire.
func (m *Message) Logged() ident.SteadyTime { return ident.SteadyTime(uint64(m.Time) - m.Jumps) }

// Deadline returns when m expires, if m.Expires is set.
func (m *Message) Deadline() ident.SteadyTime { return m.Logged() + ident.SteadyTime(m.Expiry)*1000 }

// Age returns how long ago m was committed.
func (m *Message) Age(now ident.SteadyTime) time.Duration {
	return time.Duration(now-min(now, m.Logged())) * time.Millisecond
}

// Expired reports whether m's expiry interval has passed.
func (m *Message) Expired(now ident.SteadyTime) bool {
	return m.Expires && max(now, m.Logged()) >= m.Deadline()
}

// Remaining returns m's expiry interval minus the whole seconds that it has waited. It does not run down to zero, which
// some receivers take for no expiry at all.
func (m *Message) Remaining(now ident.SteadyTime) entry.Expiry {
	if m.Expired(now) {
		return min(m.Expiry, 1)
	}
	return m.Expiry - entry.Expiry(m.Age(now)/time.Second)
}

// Detach copies m, so that it does not keep its whole batch in memory. A payload larger than a batch is not copied.
func (m *Message) Detach() *Message {
	detached := *m
	detached.Properties = bytes.Clone(m.Properties)
	if len(m.Payload) <= limits.BatchBytes {
		detached.Payload = bytes.Clone(m.Payload)
	}
	return &detached
}

// Ref is the stamp and the position of a message. Zero means none.
type Ref = token.Key

// Ref returns m's stamp and position.
func (m *Message) Ref() Ref { return Ref{Stamp: m.Stamp, Position: m.Position} }

// Value is a topic's newest retained write.
type Value struct {
	Ref
	// Deleted makes it a tombstone, which keeps older retained writes from becoming the value.
	Deleted bool
}

// Exists reports whether the topic has a retained value.
func (v Value) Exists() bool { return v.Position != 0 && !v.Deleted }

// Omitted replaces a large payload in a message that waits, so that slow subscribers do not keep it in memory.
type Omitted struct {
	Size int
	// Checksum is the payload's CRC-32C.
	Checksum uint32
	// Cached is the payload, or nil once it has to be read from the store.
	Cached atomic.Pointer[[]byte]
}

// PayloadSize returns the length of the payload, even if it is omitted.
func (m *Message) PayloadSize() int {
	if m.Omitted != nil {
		return m.Omitted.Size
	}
	return len(m.Payload)
}
