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

type publisherConfig struct {
	name         string
	qos, version byte
	// fixedNode, if set, makes the client write retained values, and only to that node. Each side of a partition then
	// has such a writer.
	fixedNode *testcluster.Node
	// topic, if not nil, replaces dataTopic.
	topic func(history.ID) string
	// remaining, if not nil, is how many more messages the client sends. The client waits while that is zero.
	remaining *atomic.Int32
}

// publisher publishes at QoS 1 or 2, and after a reconnect resends its unfinished exchanges as MQTT prescribes.
type publisher struct {
	publisherConfig
	*Clients
	random   random
	record   *history.Publisher
	inFlight []exchange
}

// exchange is a message in flight. received means that its PUBREC has arrived.
type exchange struct {
	n              int32
	topic          string
	sent, received bool
}

// packetID cycles through few ids, so that an id which the broker failed to release is soon used again.
func (e exchange) packetID() uint16 { return uint16(1 + e.n%(2*maxBurst)) }

func (c *Clients) startPublisher(config publisherConfig) {
	p := &publisher{publisherConfig: config, Clients: c, random: c.newRandom(), record: c.addPublisher(config.name, config.qos == 2)}
	p.record.Occasional = p.remaining != nil
	if p.topic == nil {
		p.topic = dataTopic
	}
	r := persistentClient{name: p.name, version: p.version, nodes: c.nodes, random: p.random, use: p.use, done: p.done}
	if p.fixedNode != nil {
		r.nodes = []*testcluster.Node{p.fixedNode}
	}
	c.goSender(p.name, c.reconnectLoop(r))
}

func (c *Clients) addPublisher(name string, once bool) *history.Publisher {
	p := &history.Publisher{Name: name, Once: once}
	addTo(c, &c.history.Publishers, p)
	return p
}

func (p *publisher) done() bool {
	return p.sending.Err() != nil && len(p.inFlight) == 0 && (p.remaining == nil || p.remaining.Load() == 0)
}

func (p *publisher) use(ctx context.Context, conn *connection) error {
	for i := range p.inFlight {
		p.transmit(conn, &p.inFlight[i])
	}
	for !p.done() && p.running.Err() == nil {
		if len(p.inFlight) == 0 {
			p.sendBurst(conn)
			continue
		}
		pk, err := conn.next()
		if err == nil {
			err = p.handle(conn, pk)
		}
		// The client deliberately reconnects with exchanges unfinished.
		if err != nil || p.fixedNode == nil && ctx.Err() != nil {
			return err
		}
	}
	return nil
}

func (p *publisher) sendBurst(conn *connection) {
	for range p.burst() {
		e := exchange{n: p.record.Sent, topic: p.topic(history.ID{Sender: p.name, N: p.record.Sent})}
		if p.fixedNode != nil {
			e.topic = recordTopic(int(p.now() / time.Second))
		}
		p.record.Sent++
		p.transmit(conn, &e)
		p.inFlight = append(p.inFlight, e)
	}
}

// burst pauses, and returns how many messages to send next.
func (p *publisher) burst() int {
	if p.remaining == nil {
		return p.nextBurst(p.sending, p.random)
	}
	count := min(int32(p.nextBurst(p.running, p.random)), p.remaining.Load())
	p.remaining.Add(-count)
	return int(count)
}

func (p *publisher) transmit(conn *connection, e *exchange) {
	if e.received {
		conn.Queue(mqtttest.AckPacket(packets.Pubrel, e.packetID()))
		return
	}
	pk := mqtttest.Message(e.topic, p.id(conn, *e).Payload())
	pk.PacketID, pk.FixedHeader.Qos, pk.FixedHeader.Dup, pk.FixedHeader.Retain = e.packetID(), p.qos, e.sent, p.fixedNode != nil
	e.sent = true
	conn.Queue(pk)
}

func (p *publisher) handle(conn *connection, pk packets.Packet) error {
	// Each kind of answer comes in the order of the packets that it answers.
	kind := pk.FixedHeader.Type
	i := slices.IndexFunc(p.inFlight, func(e exchange) bool { return e.received == (kind == packets.Pubcomp) })
	if i < 0 || p.inFlight[i].packetID() != pk.PacketID {
		return conn.unexpected(pk)
	}
	ack := history.Ack{ID: p.id(conn, p.inFlight[i]), Node: conn.node, Connected: conn.began, At: p.now()}
	switch {
	case kind == packets.Puback && p.qos == 1 && pk.ReasonCode == 0:
		p.record.Acks, p.inFlight = append(p.record.Acks, ack), slices.Delete(p.inFlight, i, i+1)
	case kind == packets.Pubrec && p.qos == 2 && pk.ReasonCode == 0:
		p.record.Acks, p.inFlight[i].received = append(p.record.Acks, ack), true
		p.transmit(conn, &p.inFlight[i])
	case kind == packets.Pubcomp:
		p.inFlight = slices.Delete(p.inFlight, i, i+1)
	default:
		return conn.unexpected(pk)
	}
	return nil
}

func (p *publisher) id(conn *connection, e exchange) history.ID {
	if p.qos == 2 {
		return history.ID{Sender: p.name, N: e.n}
	}
	return history.ID{Sender: p.name, N: e.n, Copy: conn.number}
}

// dataTopic spreads a publisher's messages over three topics, to test that their order holds across topics.
func dataTopic(id history.ID) string { return fmt.Sprint(dataPrefix, id.Sender, "/", id.N%3) }

// records is the number of retained topics. All writers write to the same one for a second, and then leave it alone for
// long enough that a reader would notice if a late write had won.
const records = 12

func recordTopic(i int) string { return fmt.Sprint(history.RecordPrefix, i%records) }
