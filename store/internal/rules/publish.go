package rules

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// publish applies a client's message. encodedHead is the encoding of e without its payload.
func (m *Machine) publish(e entry.Entry, p *entry.Publish, seq ident.Seq, encodedHead []byte) {
	if p.WillOf != nil && !m.acceptIslandWill(e, p) {
		return
	}
	// A publish that does not await the quorum may have been acknowledged already, so it is never fenced.
	if p.AwaitsQuorum && !m.admitPublish(e, p, seq) {
		return
	}
	m.write(e, p, encodedHead)
}

// admitPublish reports whether to log a publish that awaits the quorum, and if so records its QoS 2 packet id and its
// producer's number. A fenced publish is not acknowledged, so its client sends it again. A repeat is acknowledged.
func (m *Machine) admitPublish(e entry.Entry, p *entry.Publish, seq ident.Seq) bool {
	f := m.fenceOf(e.Client)
	producer, fencedByProducer := m.checkProducer(e, p.Numbering)
	switch {
	case fencedByProducer,
		// The client sends the publish again on its new connection.
		f.resumedSince(e.Epoch),
		// The session is gone, and with it the packet ids that would show a repeat.
		p.QoS == 2 && f.latest != e.Epoch,
		// The origin was sealed with earlier entries missing. The client will resend those and this one, in order.
		m.origins[e.Epoch.Origin].Sealed:
		m.events = append(m.events, state.Fenced{Origin: e.Epoch.Origin, Seq: seq})
		m.counts[state.FencedPublish]++
		return false
	}
	if p.QoS == 2 {
		if must(schema.IsUnreleased(m.tables, e.Client, p.ID)) {
			m.counts[state.RepeatedID]++
			return false
		}
		schema.PutUnreleased(m.tables, e.Client, p.ID)
	}
	if n := p.Numbering; n != nil && n.Number != 0 {
		if n.Number <= producer.Written.Number {
			m.counts[state.RepeatedNumber]++
			return false
		}
		producer.Written = state.LastWrite{Number: n.Number, Instance: producer.Instance}
		producer.changed = true
	}
	return true
}

// fence is the first and the latest epoch of a session, or zero.
type fence struct{ first, latest ident.Epoch }

// resumedSince reports whether a later connection has resumed the session that epoch had.
func (f fence) resumedSince(epoch ident.Epoch) bool {
	return !epoch.Before(f.first) && epoch.Before(f.latest)
}

func (m *Machine) fenceOf(client string) fence {
	if f, ok := m.fences[client]; ok {
		return f
	}
	s := must(schema.GetSession(m.tables, client))
	m.cacheFence(client, s)
	return fence{s.FirstEpoch, s.Epoch}
}

func (m *Machine) cacheFence(client string, s state.Session) {
	if s.Connected {
		m.fences[client] = fence{s.FirstEpoch, s.Epoch}
	} else {
		delete(m.fences, client)
	}
}

// write logs a message, unless it is conditional and its topic's value is not the one that it expects.
func (m *Machine) write(e entry.Entry, p *entry.Publish, encodedHead []byte) {
	var value state.Value
	var msg *state.Message
	if p.Retain || p.Expects != nil {
		value = m.retainedValue(p.Topic)
	}
	if p.Expects == nil || *p.Expects == value.Stamp {
		msg = m.newMessage()
		msg.Publish, msg.Stamp, msg.Client = *p, ident.Stamp{Version: e.Version, Origin: e.Epoch.Origin}, e.Client
		m.logMessage(msg, value, encodedHead)
	}
	if p.Confirm {
		m.events = append(m.events, state.Written{Epoch: e.Epoch, Message: msg})
	}
}

// newMessage allocates a commit's messages several at a time, and the more the longer the commit is.
func (m *Machine) newMessage() *state.Message {
	const mostAtOnce = 32
	if len(m.unusedMessages) == 0 {
		m.unusedMessages = make([]state.Message, min(1+m.counts[state.Logged], mostAtOnce))
	}
	msg := &m.unusedMessages[0]
	m.unusedMessages = m.unusedMessages[1:]
	return msg
}

func (m *Machine) retainedValue(topic string) state.Value {
	return must(m.topics.Value(topic, &m.meta.Retention))
}

func (m *Machine) logMessage(msg *state.Message, value state.Value, encodedHead []byte) {
	head := &m.meta.Head
	head.Position++
	msg.Position, msg.Time, msg.Jumps = head.Position, head.Time, head.Skipped.Jumps
	late, previous, err := m.topics.Add(msg.Topic, msg.Ref(), &m.meta.Retention)
	check(err)
	if late {
		msg.Late = true
		schema.PutRef(m.tables, msg.Topic, msg.Ref())
		m.counts[state.LoggedLate]++
	}
	if msg.Retain {
		m.retain(msg, value)
	}

	m.header = append(schema.AppendMessageHeader(m.header[:0], msg), encodedHead...)
	checksum := must(m.log.Append(m.header, msg.Payload))
	const fnvPrime = 0x100000001b3
	m.meta.Chain = (m.meta.Chain ^ uint64(checksum)) * fnvPrime
	m.extendTail(entry.Size(len(m.header) + len(msg.Payload) + m.indexBytes(msg, previous)))
	m.events = append(m.events, msg)
	m.counts[state.Logged]++
}

// retain makes a retained write its topic's value, unless the current value is newer. Other messages do not count,
// so a write can be late and still win. Below, put is a retained publish, and the number is the version:
//
//	arrives in this order               value  newest  late
//	put B@200, publish@150, put A@170   B      200     150, 170
//	put B@200, publish@300, put C@250   C      300     250
//	delete@200, put A@100               none   200     100
func (m *Machine) retain(msg *state.Message, value state.Value) {
	// Below the horizon, a tombstone that outranks the write may have been forgotten. Only a node
	// that was removed and taken back writes there.
	mayBeDeleted := value.Position == 0 && msg.Stamp.Version <= m.meta.Retention.Horizon
	if mayBeDeleted || msg.Stamp.Compare(value.Stamp) < 0 {
		msg.Superseded = true
		m.counts[state.LoggedSuperseded]++
		return
	}
	msg.Replaces = value.Position
	check(m.topics.SetValue(msg.Topic, state.Value{Ref: msg.Ref(), Deleted: len(msg.Payload) == 0}, &m.meta.Retention))
	m.releaseValue(msg.Topic, value)
}

// indexBytes estimates what a message takes on disk besides its own bytes. The real size depends on when each node
// flushes, so it cannot be replicated. previous is the position of the topic's previous message.
func (m *Machine) indexBytes(msg *state.Message, previous ident.Position) int {
	const (
		framingBytes = 16 // in the segment and in the topic's index
		slotBytes    = 1  // in the index of each topic level
		chunkBytes   = 10 // for starting a new chunk of such an index
	)
	keys, perList := 0, slotBytes
	switch {
	case previous == 0 && m.meta.Rules >= ruleset.Level2: // A new topic needs a record, and later the record's deletion.
		keys, perList = 2, slotBytes+chunkBytes
	case previous == 0: // It needs a chunk of the index too, since its record keeps no slots.
		keys, perList = 3, slotBytes+chunkBytes
	case previous <= m.meta.LastCutPoint.Position: // A quiet topic most likely needs new chunks, or a new copy of its record.
		keys, perList = 1, slotBytes+chunkBytes
	}
	if msg.Late {
		keys++ // the ref
	}
	size := framingBytes + keys*(ruleset.KeyBytes+len(msg.Topic))
	if m.meta.Rules >= ruleset.Level2 {
		size += schema.CountLists(msg.Topic) * perList
	}
	return size
}

// extendTail adds the newest message to the size of the log. From time to time it first stores a cut point.
func (m *Machine) extendTail(size entry.Size) {
	head, tail, last := &m.meta.Head, &m.meta.Retention.Tail, &m.meta.LastCutPoint
	if tail.Position > 0 && (tail.Size-last.Size >= ruleset.CutPointBytes || head.Time-last.Time >= ruleset.CutPointMillis) {
		schema.PutCutPoint(m.tables, *tail)
		*last, size = *tail, size+ruleset.KeyBytes
	}
	*tail = entry.CutPoint{Position: head.Position, Time: head.Time, Size: tail.Size + size, Version: head.Version}
}

// releaseID frees a QoS 2 packet id. It tells a superseded connection that it was refused, because
// after a PUBCOMP the client would reuse the id, and its new message would be taken for a repeat.
func (m *Machine) releaseID(e entry.Entry, r *entry.Release, seq ident.Seq) {
	if m.fenceOf(e.Client).latest == e.Epoch {
		schema.DeleteUnreleased(m.tables, e.Client, r.ID)
	} else {
		m.events = append(m.events, state.Fenced{Origin: e.Epoch.Origin, Seq: seq})
	}
}

// stagePiece stores a piece that begins a payload or continues the staged one. Any other piece follows a lost one.
func (m *Machine) stagePiece(o *state.Origin, p *entry.Piece) {
	staged := &o.Staged
	if p.Offset == 0 {
		m.dropStaged(o)
		*staged = state.Staged{Start: p.Start, Size: p.Size}
	}
	if p.Size == 0 || p.Start != staged.Start || p.Size != staged.Size || p.Offset != staged.Bytes {
		m.dropStaged(o)
		return
	}
	payload := append(m.stagedPayload(o), p.Data...)
	m.payloads[o.Incarnation] = payload
	schema.PutPiece(m.tables, o.Incarnation, staged.Pieces, payload[p.Offset:])
	staged.Pieces, staged.Bytes = staged.Pieces+1, uint32(len(payload))
}

// assemble publishes the staged payload as one ordinary message. If a piece was lost, so is the publish.
func (m *Machine) assemble(o *state.Origin, e entry.Entry, a *entry.Assemble, seq ident.Seq) {
	if staged := o.Staged; staged.Size == 0 || staged.Start != a.Start || staged.Bytes < staged.Size {
		m.recordLost(o, seq)
		return
	}
	e.Op = &a.Publish
	if m.fork != nil && m.forkSkips(e) {
		return
	}
	encodedHead := e.Append(nil)
	a.Publish.Payload = m.stagedPayload(o)
	m.publish(e, &a.Publish, seq, encodedHead)
}

// stagedPayload returns the staged bytes, with capacity for the rest. It reads the tables only if
// the store was opened in the middle of the payload.
func (m *Machine) stagedPayload(o *state.Origin) []byte {
	payload, ok := m.payloads[o.Incarnation]
	if !ok {
		payload = make([]byte, 0, o.Staged.Size)
		for number := range o.Staged.Pieces {
			payload = append(payload, must(schema.GetPiece(m.tables, o.Incarnation, number))...)
		}
	}
	return payload
}

func (m *Machine) dropStaged(o *state.Origin) {
	for number := range o.Staged.Pieces {
		schema.DeletePiece(m.tables, o.Incarnation, number)
	}
	o.Staged = state.Staged{}
	delete(m.payloads, o.Incarnation)
}
