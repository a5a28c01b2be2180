package session

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
)

// holdQueue is what QoS 2 may not send before it is committed: a PUBLISH before its
// packet id is, and a PUBREL before the PUBREC is. Any node then goes on where
// this one left off. Other deliveries queue behind, to keep their order.
type holdQueue struct {
	deliveries []outgoing
	bytes      int
	pubrels    []heldAck
}

// outgoing is a delivery that may be sent once the round it needs is recorded.
type outgoing struct {
	Delivery
	lane     *lane
	waitsFor progressNumber
	// size is its message's, even while that is hollow: without its properties and its payload.
	size     int
	stripped bool
}

type heldAck struct {
	id       ident.PacketID
	waitsFor progressNumber
}

func (s *Session) awaitsProgress(p outgoing) bool { return p.waitsFor > s.progressApplied }

func (o *holdQueue) take(recorded progressNumber) (Delivery, Step) {
	switch {
	case len(o.deliveries) == 0 || o.deliveries[0].waitsFor > recorded:
		return Delivery{}, Wait
	case o.deliveries[0].stripped:
		return Delivery{}, ReadMessages
	}
	p := pop(&o.deliveries)
	o.bytes -= p.size
	return p.Delivery, Publish
}

// remove takes parcels out unsent, and returns their ids.
func (o *holdQueue) remove(unwanted func(outgoing) bool) (ids []ident.PacketID) {
	o.deliveries = slices.DeleteFunc(o.deliveries, func(p outgoing) bool {
		if !unwanted(p) {
			return false
		}
		ids, o.bytes = append(ids, p.ID), o.bytes-p.size
		return true
	})
	return ids
}

// contains reports whether a packet with this id is waiting. The client cannot have
// seen it, so whatever it says under that id is about something else.
func (o *holdQueue) contains(id ident.PacketID) bool {
	for i := range o.deliveries {
		if o.deliveries[i].ID == id {
			return true
		}
	}
	return slices.ContainsFunc(o.pubrels, func(r heldAck) bool { return r.id == id })
}
