package session

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
)

// Ack is a PUBACK, PUBREC, PUBREL or PUBCOMP.
type Ack struct {
	Kind AckKind
	ID   ident.PacketID
	// Code is the reason code, which is left out before MQTT 5.
	Code byte
}

// AckKind is the MQTT packet type of an Ack.
type AckKind byte

// The values are MQTT's.
const (
	Puback  AckKind = 4
	Pubrec  AckKind = 5
	Pubrel  AckKind = 6
	Pubcomp AckKind = 7
)

// AckResult says how an acknowledgement fitted its delivery.
type AckResult int

// After a WrongType the caller must end the connection.
const (
	UnknownID AckResult = iota // No delivery in flight has the packet id.
	WrongType                  // The delivery awaits another type of packet.
	Accepted
)

// Acknowledge takes the client's PUBACK, PUBREC or PUBCOMP. One that its delivery does not await changes nothing.
func (s *Session) Acknowledge(ack Ack) AckResult {
	s.expand()
	if s.commits() {
		return s.acknowledgeReceipt(ack)
	}
	if !s.window.inUse.has(ack.ID) {
		return UnknownID
	}
	f, sent := s.window.find(ack.ID)
	if f == nil || s.held.ids.has(ack.ID) {
		return Accepted
	}
	serial, from, refused := f.serial, f.lane, ack.Code >= 0x80 // MQTT's failures start at 0x80.
	switch {
	case ack.Kind == Puback && f.Awaits == entry.Puback,
		ack.Kind == Pubcomp && f.Awaits == entry.Pubcomp,
		ack.Kind == Pubrec && f.Awaits == entry.Pubrec && refused: // [MQTT-4.4.0-2]
		s.complete(ack.ID)
		s.growth.completed()
	case ack.Kind == Pubrec && f.Awaits != entry.Puback:
		s.queuePubrel(f)
		if !sent {
			s.window.skipResend(ack.ID)
		}
	case sent:
		return WrongType
	default: // The packet may answer another delivery, which had this id on an earlier connection.
		return Accepted
	}
	if !sent {
		s.resendMessages = nil // They no longer line up with toResend.
	}
	if s.oldestAcked == 0 || serial < s.oldestAcked {
		s.oldestAcked = serial
	}
	if from != nil {
		s.markWorking(from.group)
	}
	return Accepted
}

// Discard ends a delivery that cannot be sent, as if the client had taken it [MQTT-3.1.2-25].
func (s *Session) Discard(d Delivery) {
	switch f, _ := s.window.find(d.ID); {
	case f == nil:
	case d.QoS == 2 && d.Dup:
		s.queuePubrel(f) // The client may have the message, and would keep its id for ever without a PUBREL.
	default:
		s.complete(d.ID)
	}
}

// queuePubrel moves a QoS 2 delivery on to its second half, as a PUBREC does.
func (s *Session) queuePubrel(f *inflight) {
	r := heldAck{id: f.ID}
	f.Awaits = entry.Pubcomp
	if s.conn.Persistent {
		r.waitsFor = s.requestProgress()
	}
	s.held.addPubrel(r)
}

func (s *Session) complete(id ident.PacketID) { s.afterCompletion(s.window.remove(id)) }

func (s *Session) afterCompletion(f inflight) {
	if f.Awaits != entry.Puback && s.isSuspended(f.ID) { // The cluster still has the delivery under this id.
		s.window.inUse.add(f.ID)
	}
	s.noteChange(f.lane)
	if l := f.lane; l != nil {
		l.inflight--
		l.group.inflight--
		if l.group.toDrain > 0 {
			l.group.toDrain--
			l.group.draining, l.group.mustReport = true, true
		}
		if l.mayRelease() {
			s.urgency = Now
		}
	}
}
