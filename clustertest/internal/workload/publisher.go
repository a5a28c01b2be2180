package workload

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/clustertest/internal/history"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

type publication struct {
	name         string
	qos, version byte
	// home makes it a writer of records that stays with one node, so that each side of a cut has one.
	home *testcluster.Node
	// topic, if not nil, takes the place of dataTopic.
	topic func(history.ID) string
	// due, if not nil, is how many more messages it sends. It waits while that is zero.
	due *atomic.Int32
}

// publisher keeps its session's state as MQTT prescribes.
type publisher struct {
	publication
	*Clients
	dice dice
	seen *history.Publisher
	open []exchange
}

// exchange is a message that is not finished.
type exchange struct {
	n              int32
	topic          string
	sent, received bool
}

// Few ids, so that one which the broker failed to release is soon used again.
func (e exchange) packetID() uint16 { return uint16(1 + e.n%(2*maxBurst)) }

// dataTopic spreads a publisher over topics, since its order holds across them.
func dataTopic(id history.ID) string { return fmt.Sprint(dataPrefix, id.Sender, "/", id.N%3) }

// All writers contest one record for a second, and then leave it alone for long
// enough that a reader would see a late write win.
const records = 12

func recordTopic(i int) string { return fmt.Sprint(history.RecordPrefix, i%records) }

func (c *Clients) addPublisher(name string, once bool) *history.Publisher {
	p := &history.Publisher{Name: name, Once: once}
	c.note(func(h *history.History) { h.Publishers = append(h.Publishers, p) })
	return p
}

func (c *Clients) publish(what publication) {
	p := &publisher{publication: what, Clients: c, dice: c.newDice(), seen: c.addPublisher(what.name, what.qos == 2)}
	p.seen.Occasional = p.due != nil
	if p.topic == nil {
		p.topic = dataTopic
	}
	r := roamer{name: p.name, version: p.version, nodes: c.nodes, dice: p.dice, visit: p.visit, done: p.done}
	if p.home != nil {
		r.nodes = []*testcluster.Node{p.home}
	}
	c.send(p.name, c.roam(r))
}

func (p *publisher) done() bool {
	return p.sending.Err() != nil && len(p.open) == 0 && (p.due == nil || p.due.Load() == 0)
}

func (p *publisher) visit(stay context.Context, conn *connection) error {
	for i := range p.open {
		p.transmit(conn, &p.open[i])
	}
	for !p.done() && p.running.Err() == nil {
		if len(p.open) == 0 {
			p.fill(conn)
			continue
		}
		pk, err := conn.next()
		if err == nil {
			err = p.handle(conn, pk)
		}
		// It leaves in the middle of its exchanges.
		if err != nil || p.home == nil && stay.Err() != nil {
			return err
		}
	}
	return nil
}

// burst pauses, and returns how many messages to send next.
func (p *publisher) burst() int {
	if p.due == nil {
		return p.dice.burst(p.sending)
	}
	count := min(int32(p.dice.burst(p.running)), p.due.Load())
	p.due.Add(-count)
	return int(count)
}

func (p *publisher) fill(conn *connection) {
	for range p.burst() {
		e := exchange{n: p.seen.Sent, topic: p.topic(history.ID{Sender: p.name, N: p.seen.Sent})}
		if p.home != nil {
			e.topic = recordTopic(int(p.now() / time.Second))
		}
		p.seen.Sent++
		p.transmit(conn, &e)
		p.open = append(p.open, e)
	}
}

func (p *publisher) id(conn *connection, e exchange) history.ID {
	if p.qos == 2 {
		return history.ID{Sender: p.name, N: e.n}
	}
	return history.ID{Sender: p.name, N: e.n, Copy: conn.number}
}

func (p *publisher) transmit(conn *connection, e *exchange) {
	if e.received {
		conn.Queue(mqtttest.Answer(packets.Pubrel, e.packetID()))
		return
	}
	pk := mqtttest.Message(e.topic, p.id(conn, *e).Payload())
	pk.PacketID, pk.FixedHeader.Qos, pk.FixedHeader.Dup, pk.FixedHeader.Retain = e.packetID(), p.qos, e.sent, p.home != nil
	e.sent = true
	conn.Queue(pk)
}

func (p *publisher) handle(conn *connection, pk packets.Packet) error {
	// Each kind of answer comes in the order of the packets that it answers.
	kind := pk.FixedHeader.Type
	i := slices.IndexFunc(p.open, func(e exchange) bool { return e.received == (kind == packets.Pubcomp) })
	if i < 0 || p.open[i].packetID() != pk.PacketID {
		return conn.unexpected(pk)
	}
	ack := history.Ack{ID: p.id(conn, p.open[i]), Node: conn.node, Connected: conn.began, At: p.now()}
	switch {
	case kind == packets.Puback && p.qos == 1 && pk.ReasonCode == 0:
		p.seen.Acks, p.open = append(p.seen.Acks, ack), slices.Delete(p.open, i, i+1)
	case kind == packets.Pubrec && p.qos == 2 && pk.ReasonCode == 0:
		p.seen.Acks, p.open[i].received = append(p.seen.Acks, ack), true
		p.transmit(conn, &p.open[i])
	case kind == packets.Pubcomp:
		p.open = slices.Delete(p.open, i, i+1)
	default:
		return conn.unexpected(pk)
	}
	return nil
}
