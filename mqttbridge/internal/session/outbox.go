package session

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
)

// round counts a connection's Progress entries: 1, 2, 3…
type round uint64

// parcel is a delivery that may be sent once the round it needs is recorded.
type parcel struct {
	Delivery
	lane  *lane
	needs round
	// size is its message's, even while that is hollow: without its properties and its payload.
	size   int
	hollow bool
}

type release struct {
	id    ident.PacketID
	needs round
}

// outbox is what QoS 2 may not send before it is committed: a PUBLISH before its
// packet id is, and a PUBREL before the PUBREC is. Any node then goes on where
// this one left off. Other deliveries queue behind, to keep their order.
type outbox struct {
	parcels  []parcel
	bytes    int
	releases []release
}

func (o *outbox) take(recorded round) (Delivery, Step) {
	switch {
	case len(o.parcels) == 0 || o.parcels[0].needs > recorded:
		return Delivery{}, Wait
	case o.parcels[0].hollow:
		return Delivery{}, ReadMessages
	}
	p := pop(&o.parcels)
	o.bytes -= p.size
	return p.Delivery, Publish
}

// recall takes parcels out unsent, and returns their ids.
func (o *outbox) recall(unwanted func(parcel) bool) (ids []ident.PacketID) {
	o.parcels = slices.DeleteFunc(o.parcels, func(p parcel) bool {
		if !unwanted(p) {
			return false
		}
		ids, o.bytes = append(ids, p.ID), o.bytes-p.size
		return true
	})
	return ids
}

// holds reports whether a packet with this id is waiting. The client cannot have
// seen it, so whatever it says under that id is about something else.
func (o *outbox) holds(id ident.PacketID) bool {
	for i := range o.parcels {
		if o.parcels[i].ID == id {
			return true
		}
	}
	return slices.ContainsFunc(o.releases, func(r release) bool { return r.id == id })
}
