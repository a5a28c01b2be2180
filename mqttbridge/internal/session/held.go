package session

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
)

// holdQueue holds packets until the progress that they rely on is applied, so that any node can continue a QoS 2
// exchange. A PUBLISH waits for the progress that binds its packet id to its position, and a PUBREL for the one that has
// the client's PUBREC. Later deliveries queue behind held ones, to keep their order.
type holdQueue struct {
	deliveries []outgoing
	// array is the pooled memory of deliveries.
	array   *[]outgoing
	bytes   int
	pubrels []heldAck
	// ids has the packet ids of both. The client cannot have seen such a packet, so an acknowledgement with its id is
	// about something else.
	ids idSet
}

type outgoing struct {
	Delivery
	lane     *lane
	waitsFor progressNumber // It is zero if the delivery waits for none.
	// stripped means that the payload was dropped to save memory, and must be read again. size still counts it.
	size     int
	stripped bool
}

// heldAck is a PUBREL, or the PUBACK for a client's commit request, that waits for a progress.
type heldAck struct {
	id       ident.PacketID
	waitsFor progressNumber
}

func (s *Session) awaitsProgress(d outgoing) bool { return d.waitsFor > s.progressApplied }

var heldArrays arrayPool[outgoing]

func (q *holdQueue) add(d *outgoing) {
	d.size = d.Message.Size()
	*heldArrays.extend(&q.deliveries, &q.array) = *d
	q.bytes += d.size
	q.ids.add(d.ID)
}

func (q *holdQueue) addPubrel(r heldAck) {
	q.pubrels = append(q.pubrels, r)
	q.ids.add(r.id)
}

func (q *holdQueue) takePubrel() ident.PacketID {
	id := pop(&q.pubrels).id
	q.ids.remove(id)
	return id
}

// take gives the first delivery if it is due. A stripped one must first be read again.
func (q *holdQueue) take(out *outgoing, applied progressNumber) Step {
	switch {
	case len(q.deliveries) == 0 || q.deliveries[0].waitsFor > applied:
		return Wait
	case q.deliveries[0].stripped:
		return ReadMessages
	}
	*out = pop(&q.deliveries)
	q.bytes -= out.size
	q.ids.remove(out.ID)
	if len(q.deliveries) == 0 {
		heldArrays.free(&q.deliveries, &q.array)
	}
	return Publish
}

// remove takes deliveries out unsent, and returns their packet ids.
func (q *holdQueue) remove(matches func(outgoing) bool) (ids []ident.PacketID) {
	q.deliveries = slices.DeleteFunc(q.deliveries, func(d outgoing) bool {
		if !matches(d) {
			return false
		}
		ids, q.bytes = append(ids, d.ID), q.bytes-d.size
		q.ids.remove(d.ID)
		return true
	})
	return ids
}
