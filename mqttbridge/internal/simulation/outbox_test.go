package simulation

import (
	"fmt"
	"slices"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// message is one publish of a device, however often the device sends it.
type message struct {
	name  string
	topic string
	qos   ident.QoS
	// retain makes it a put or, if it is empty, a delete.
	retain, empty bool
	// number counts a device's messages. A will has none.
	number ident.Number
	id     ident.PacketID
	// releasing means that its PUBREC has come.
	releasing bool
	// logged is its first position, or zero.
	logged ident.Position
}

// outbox is a device's publishing side.
type outbox struct {
	written    ident.Number
	unanswered []*message
}

func (d *device) write() {
	d.written++
	l := &message{
		name: fmt.Sprintf("%s#%d", d.name, d.written), number: d.written,
		topic: pick(d.world, topics...), qos: pick[ident.QoS](d.world, 0, 1, 1, 1, 2, 2, 2), retain: d.chance(40),
	}
	if l.empty = l.retain && d.chance(25); d.producer {
		l.qos = 1
	}
	if l.qos > 0 {
		// The lowest free id, so that they are used again as soon as can be.
		for l.id = 1; d.find(l.id) >= 0; {
			l.id++
		}
		d.unanswered = append(d.unanswered, l)
	}
	d.send(l)
}

func (o *outbox) find(id ident.PacketID) int {
	return slices.IndexFunc(o.unanswered, func(l *message) bool { return l.id == id })
}

func (d *device) answered(ack session.Ack) {
	i := d.find(ack.ID)
	switch {
	case i < 0:
		d.fail("%s gets a %s for id %d, which is not in use", d.conn, packets.PacketNames[byte(ack.Kind)], ack.ID)
	case ack.Kind == session.Pubrec:
		d.unanswered[i].releasing = true
		d.send(session.Ack{Kind: session.Pubrel, ID: ack.ID})
	default:
		take(&d.unanswered, i)
	}
}

// sendAgain follows a CONNACK. A producer may go by its last number, or send everything.
func (d *device) sendAgain(last ident.Number) {
	switch {
	case d.producer && d.chance(50):
		for len(d.unanswered) > 0 && d.unanswered[0].number <= last {
			if l := take(&d.unanswered, 0); l.logged == 0 {
				d.fail("%s is told that its last number is %d, but %s is not logged", d.name, last, l.name)
			}
		}
	case !d.producer && !d.persistent:
		d.unanswered = nil
	}
	for _, l := range d.unanswered {
		if l.releasing {
			d.send(session.Ack{Kind: session.Pubrel, ID: l.id})
		} else {
			d.send(l)
		}
	}
}
