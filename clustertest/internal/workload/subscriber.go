package workload

import (
	"cmp"
	"context"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/clustertest/internal/history"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

type subscription struct {
	name, prefix, group string
	qos, version        byte
	// filter, if set, matches the same topics as the prefix.
	filter string
	// asleep, if not nil, says when the client stays offline, once it has its session.
	asleep func() bool
}

// subscriber keeps its session's state as MQTT prescribes.
type subscriber struct {
	subscription
	*Clients
	seen       *history.Subscriber
	unreleased map[uint16]bool
	subscribed bool
}

func (c *Clients) addSubscriber(what subscription) *history.Subscriber {
	s := &history.Subscriber{Name: what.name, Prefix: what.prefix, Group: what.group, Occasional: what.asleep != nil}
	c.note(func(h *history.History) { h.Subscribers = append(h.Subscribers, s) })
	return s
}

func (c *Clients) deliver(to *history.Subscriber, id history.ID, connection int32, qos byte) {
	d := history.Delivery{ID: id, Connection: connection, QoS: ident.QoS(qos), At: c.now()}
	c.note(func(*history.History) { to.Deliveries = append(to.Deliveries, d) })
}

func (c *Clients) subscribe(what subscription) {
	s := &subscriber{subscription: what, Clients: c, seen: c.addSubscriber(what), unreleased: map[uint16]bool{}}
	c.receivers.Go(c.roam(roamer{
		name: s.name, version: s.version, nodes: c.nodes, dice: c.newDice(),
		begin: s.begin, visit: s.visit, done: s.sleep,
	}))
}

func (s *subscriber) isAsleep() bool { return s.subscribed && s.asleep != nil && s.asleep() }

// sleep returns once the client is to connect, or reports that the run is over.
func (s *subscriber) sleep() (over bool) {
	for s.isAsleep() {
		if !wake.NextTick(s.running, 100*time.Millisecond) {
			return true
		}
	}
	return false
}

func (s *subscriber) begin(conn *connection) error {
	filter := cmp.Or(s.filter, s.prefix+"#")
	if s.group != "" {
		filter = "$share/" + s.group + "/" + filter
	}
	conn.QueueWithID(mqtttest.SubscribePacket(packets.Subscription{Filter: filter, Qos: s.qos}))
	pk, err := conn.expect(packets.Suback)
	if err == nil && pk.ReasonCodes[0] != s.qos {
		return conn.unexpected(pk)
	}
	return err
}

func (s *subscriber) visit(stay context.Context, conn *connection) error {
	s.subscribed = true
	for stay.Err() == nil && !s.isAsleep() {
		pk, err := conn.next()
		if err != nil {
			return err
		}
		switch id, header := pk.PacketID, pk.FixedHeader; {
		case header.Type == packets.Publish && header.Qos == 1:
			s.deliver(s.seen, history.ParseID(string(pk.Payload)), conn.number, 1)
			conn.Queue(mqtttest.Answer(packets.Puback, id))
		case header.Type == packets.Publish && header.Qos == 2:
			if !s.unreleased[id] {
				s.deliver(s.seen, history.ParseID(string(pk.Payload)), conn.number, 2)
			}
			s.unreleased[id] = true
			conn.Queue(mqtttest.Answer(packets.Pubrec, id))
		case header.Type == packets.Pubrel:
			delete(s.unreleased, id)
			conn.Queue(mqtttest.Answer(packets.Pubcomp, id))
		default:
			return conn.unexpected(pk)
		}
	}
	return nil
}
