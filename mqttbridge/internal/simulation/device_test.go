package simulation

import (
	"fmt"
	"slices"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// A delivery's subscription id says which of a device's two subscriptions it is for.
const (
	ownID entry.SubscriptionID = iota + 1
	groupID
)

var (
	topics  = []string{"a/1", "a/1", "a/2", "b/1"}
	filters = []string{"#", "a/+", "a/1", "+/1"}
	// The ordered group stays at QoS 1. At QoS 2 a message waits for the member that it is bound to.
	groups = []entry.Filter{
		{Pattern: "$share/any/a/+", QoS: 2, ID: groupID},
		{Pattern: "$share/ordered/+/1", QoS: 1, ID: groupID, Ordered: true},
	}
)

// device is an MQTT client that keeps to the protocol.
type device struct {
	*world
	name string
	// A persistent one resumes its session. A producer does not, and has a new client id now and then.
	persistent, producer bool
	window               int
	filters              []entry.Filter
	outbox

	// conn is nil between connections, and online says that its CONNACK has come.
	conn        *conn
	online      bool
	connections int
	// home is the node of its last CONNACK.
	home *node
	// stalled keeps it from acknowledging.
	stalled bool
	acks    []session.Ack
	// unreleased are the ids of the QoS 2 deliveries that await their PUBREL.
	unreleased map[ident.PacketID]bool
}

func newDevice(w *world, name string) *device {
	d := &device{world: w, name: name, persistent: w.chance(70), window: pick(w, 1, 3, 64), unreleased: map[ident.PacketID]bool{}}
	d.producer = !d.persistent && w.chance(50)
	if d.persistent && w.chance(60) {
		d.filters = append(d.filters, entry.Filter{Pattern: pick(w, filters...), QoS: pick[ident.QoS](w, 1, 2), ID: ownID})
	}
	if group := w.group; group != nil && !d.producer && w.chance(70) {
		if d.filters = append(d.filters, *group); !d.persistent {
			d.filters[0].QoS = 1 // what is bound to its session would end with that
		}
	}
	w.note("%s: persistent %t, producer %t, window %d, %v", name, d.persistent, d.producer, d.window, d.filters)
	return d
}

func (d *device) send(p packet) { d.conn.up = append(d.conn.up, p) }

func (d *device) act() {
	if d.conn == nil {
		d.connect()
		return
	}
	for len(d.conn.down) > 0 && (d.healing || d.chance(90)) {
		d.receive(take(&d.conn.down, 0))
	}
	if d.conn.closed && (len(d.conn.down) == 0 || d.chance(50)) || d.chance(d.faultRates.death) {
		d.leave()
		return
	}
	if !d.online {
		return
	}
	d.stalled = d.stalled && !d.healing && d.chance(92) || d.chance(d.faultRates.stall)
	for len(d.acks) > 0 && !d.stalled && (d.healing || d.chance(75)) {
		i := d.random.IntN(len(d.acks))
		d.sawIf(i > 0, ackOvertook)
		d.send(take(&d.acks, i))
	}
	for !d.healing && (d.chance(18) || d.producer && d.chance(30)) {
		d.write()
	}
	switch {
	case d.healing || len(d.filters) == 0:
	case d.chance(1):
		d.send(&entry.Unsubscribe{Patterns: []string{pick(d.world, d.filters...).Pattern}})
	case d.chance(2):
		d.send(&entry.Subscribe{Filters: d.filters})
	}
}

func (d *device) connect() {
	n := pick(d.world, d.nodes...)
	if !n.serves() {
		return
	}
	d.connections++
	c := &conn{node: n, device: d, client: d.name, label: fmt.Sprintf("%s.%d@%s", d.name, d.connections, n.name)}
	if c.op.Clean = !d.persistent; d.persistent {
		c.op.Expiry, c.op.WillDelay = entry.Never, pick[entry.Expiry](d.world, 0, 0, 1)
	}
	if d.producer {
		c.client += pick(d.world, "x", "y")
		c.op.Producer = &entry.ProducerConnect{Name: d.name, Instance: d.name}
	}
	if d.chance(60) {
		c.op.Will, _ = d.audit.newPublish(c, &message{name: "will of " + c.label, topic: pick(d.world, topics...), qos: pick[ident.QoS](d.world, 1, 2), retain: d.chance(50)})
	}
	c.farewell.Expiry = c.op.Expiry
	d.note("%s connects", c)
	d.conn, d.conns = c, append(d.conns, c)
}

// leave is a DISCONNECT, or else a death that the node may be slow to notice.
func (d *device) leave() {
	c := d.conn
	d.note("%s gives up %s", d.name, c)
	if d.online && d.chance(25) {
		d.send(disconnect{})
	} else {
		c.up = c.up[:d.random.IntN(len(c.up)+1)]
	}
	c.abandoned, d.conn, d.online, d.acks = true, nil, false, nil
}

func (d *device) receive(p packet) {
	switch p := p.(type) {
	case connack:
		d.takeConnack(p)
	case session.Delivery:
		d.consume(p)
	case session.Ack:
		if d.note("%s gets %s %d", d.conn, packets.PacketNames[byte(p.Kind)], p.ID); p.Kind != session.Pubrel {
			d.answered(p)
			return
		}
		delete(d.unreleased, p.ID)
		d.acks = append(d.acks, session.Ack{Kind: session.Pubcomp, ID: p.ID})
	}
}

func (d *device) takeConnack(p connack) {
	d.note("%s gets its CONNACK %+v", d.conn, p)
	if d.persistent && d.home != nil && !p.resumed {
		d.fail("the session of %s is gone", d.name)
	}
	d.sawIf(p.resumed && d.home != nil && d.home != d.conn.node, resumedAway)
	if len(d.filters) > 0 && (!p.resumed || d.home == nil || d.chance(50)) {
		d.send(&entry.Subscribe{Filters: d.filters})
	}
	d.online, d.home = true, d.conn.node
	d.sendAgain(p.last)
}

func (d *device) consume(p session.Delivery) {
	d.note("%s gets position %d at QoS %d under id %d, retained %t, for %v", d.conn, p.Message.Position, p.QoS, p.ID, p.Retain, p.Subscriptions)
	if p.QoS == 2 && d.unreleased[p.ID] {
		d.saw(qos2Recognised)
	} else {
		d.audit.received(d, p)
	}
	ack := session.Ack{Kind: session.Puback, ID: p.ID}
	if p.QoS == 2 {
		d.unreleased[p.ID], ack.Kind = true, session.Pubrec
	}
	if p.QoS > 0 && !slices.Contains(d.acks, ack) {
		d.acks = append(d.acks, ack)
	}
}

func (d *device) unfinished() error {
	switch {
	case !d.online:
		return fmt.Errorf("%s cannot connect", d.name)
	case len(d.unanswered) > 0:
		return fmt.Errorf("%s is never answered for %s", d.name, d.unanswered[0].name)
	case len(d.unreleased) > 0:
		return fmt.Errorf("%s never gets a PUBREL for %v", d.name, d.unreleased)
	}
	return nil
}
