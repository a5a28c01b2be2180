package rules

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// publish logs a client's message, unless it is fenced or a repeat by its packet id or its number.
func (m *Machine) publish(e entry.Entry, p *entry.Publish, seq ident.Seq, head []byte) error {
	if p.WillOf != nil {
		if keep, err := m.acceptIslandWill(e, p); !keep || err != nil {
			return err
		}
	}
	if !p.AwaitsQuorum {
		return m.write(e, p, head)
	}
	f, err := m.fenceOf(e.Client)
	if err != nil {
		return err
	}
	producer, fenced, err := m.checkProducer(e, p.Numbering)
	if err != nil {
		return err
	}
	// What a seal releases is never acknowledged, and would overtake the resend of what the gap lost.
	fenced = fenced || m.origins[e.Epoch.Origin].Sealed
	// Once its session is gone, nothing can tell whether a QoS 2 publish is a repeat.
	if fenced || f.resumedSince(e.Epoch) || p.QoS == 2 && f.latest != e.Epoch {
		m.events = append(m.events, state.Fenced{Origin: e.Epoch.Origin, Seq: seq})
		m.counts[state.FencedPublish]++
		return nil
	}
	if p.QoS == 2 {
		if repeat, err := schema.IsUnreleased(m.tables, e.Client, p.ID); repeat || err != nil {
			m.counts[state.RepeatedID]++
			return err
		}
		schema.PutUnreleased(m.tables, e.Client, p.ID)
	}
	if n := p.Numbering; n != nil && n.Number != 0 && !m.takeNumber(n.Producer, producer, n.Number) {
		m.counts[state.RepeatedNumber]++
		return nil
	}
	return m.write(e, p, head)
}

// fence is the first and the latest epoch of a session.
type fence struct{ first, latest ident.Epoch }

// resumedSince reports whether a later connection carried on the session that
// epoch had. Only then does the client send its unacknowledged publishes again.
func (f fence) resumedSince(epoch ident.Epoch) bool {
	return !epoch.Before(f.first) && epoch.Before(f.latest)
}

func (m *Machine) fenceOf(client string) (fence, error) {
	if f, ok := m.fences[client]; ok {
		return f, nil
	}
	s, err := schema.GetSession(m.tables, client)
	m.cacheFence(client, s)
	return fence{s.FirstEpoch, s.Epoch}, err
}

func (m *Machine) cacheFence(client string, s state.Session) {
	if s.Connected {
		m.fences[client] = fence{s.FirstEpoch, s.Epoch}
	} else {
		delete(m.fences, client)
	}
}

// chainPrime is FNV's 64-bit prime.
const chainPrime = 0x100000001b3

// write logs a message and updates its topic's record, unless it expects another value.
// head is the encoding of e up to its payload.
func (m *Machine) write(e entry.Entry, p *entry.Publish, head []byte) error {
	var (
		value state.Value
		msg   *state.Message
		err   error
	)
	if p.Retain || p.Expects != nil {
		value, err = schema.GetValue(m.tables, &m.meta.Retention, p.Topic)
	}
	if err == nil && (p.Expects == nil || *p.Expects == value.Stamp) {
		msg = &state.Message{Publish: *p, Stamp: ident.Stamp{Version: e.Version, Origin: e.Epoch.Origin}, Client: e.Client}
		err = m.logMessage(msg, value, head)
	}
	if p.Confirm {
		m.events = append(m.events, state.Written{Epoch: e.Epoch, Message: msg})
	}
	return err
}

func (m *Machine) logMessage(msg *state.Message, value state.Value, entryHead []byte) error {
	head := &m.meta.Head
	head.Position++
	msg.Position, msg.Time, msg.Jumps = head.Position, head.Time, head.Skipped.Jumps
	late, previous, err := m.topics.Add(msg.Topic, msg.Ref(), &m.meta.Retention)
	if err != nil {
		return err
	}
	keys := m.indexBytes(previous)
	levels := m.levelBytes(msg.Topic, keys > 0)
	if msg.Late = late; late {
		schema.PutRef(m.tables, msg.Topic, msg.Ref())
		keys++
		m.counts[state.LoggedLate]++
	}
	if msg.Retain {
		if err := m.retain(msg, value); err != nil {
			return err
		}
	}

	m.header = append(schema.AppendMessageHeader(m.header[:0], msg), entryHead...)
	checksum, err := m.log.Append(m.header, msg.Payload)
	m.meta.Chain = (m.meta.Chain ^ uint64(checksum)) * chainPrime
	m.extendTail(entry.Size(framing + levels + len(m.header) + len(msg.Payload) + keys*(ruleset.KeyBytes+len(msg.Topic))))
	m.events = append(m.events, msg)
	m.counts[state.Logged]++
	return err
}

// retain weighs a retained write against the value alone: it can be late,
// behind a plain publish, and still be the newest value.
func (m *Machine) retain(msg *state.Message, value state.Value) error {
	// Only a node that was removed and taken back writes below the horizon, where a delete may be forgotten.
	mayBeDeleted := value.Position == 0 && msg.Stamp.Version <= m.meta.Retention.Horizon
	if mayBeDeleted || msg.Stamp.Compare(value.Stamp) < 0 {
		msg.Superseded = true
		m.counts[state.LoggedSuperseded]++
		return nil
	}
	msg.Replaces = value.Position
	schema.PutValue(m.tables, msg.Topic, state.Value{Ref: msg.Ref(), Deleted: len(msg.Payload) == 0})
	return m.releaseValue(msg.Topic, value)
}

// indexBytes estimates the keys that a message adds under its topic's name. The real
// number depends on when each node flushes, so it cannot be what is replicated.
func (m *Machine) indexBytes(previous ident.Position) int {
	switch {
	case previous == 0:
		return 3 // a chunk, the record, and the record's deletion
	case previous <= m.meta.LastCutPoint.Position:
		return 1 // most likely a chunk of its own
	}
	return 0
}

// framing is what a message takes in its segment and its topic's index, beside its body.
const framing = 16

// extendTail counts the message at the head, and marks the place before it now and then.
func (m *Machine) extendTail(size entry.Size) {
	head, tail, marked := &m.meta.Head, &m.meta.Retention.Tail, &m.meta.LastCutPoint
	if tail.Position > 0 && (tail.Size-marked.Size >= ruleset.CutPointBytes || head.Time-marked.Time >= ruleset.CutPointMillis) {
		schema.PutCutPoint(m.tables, *tail)
		*marked, size = *tail, size+ruleset.KeyBytes
	}
	*tail = entry.CutPoint{Position: head.Position, Time: head.Time, Size: tail.Size + size, Version: head.Version}
}

// levelBytes estimates what a message adds to the lists of its levels. If its topic has been quiet,
// it may have a chunk of its own in each of them too.
func (m *Machine) levelBytes(topic string, wasQuiet bool) int {
	const slot, chunk = 1, 10
	switch {
	case m.meta.Rules < ruleset.Level2:
		return 0
	case wasQuiet:
		return schema.CountLists(topic) * (slot + chunk)
	}
	return schema.CountLists(topic) * slot
}

// releaseID is fenced aloud: after a PUBCOMP the client would use the id again,
// and its new message would be taken for a repeat.
func (m *Machine) releaseID(e entry.Entry, r *entry.Release, seq ident.Seq) error {
	f, err := m.fenceOf(e.Client)
	if f.latest == e.Epoch {
		schema.DeleteUnreleased(m.tables, e.Client, r.ID)
	} else {
		m.events = append(m.events, state.Fenced{Origin: e.Epoch.Origin, Seq: seq})
	}
	return err
}
