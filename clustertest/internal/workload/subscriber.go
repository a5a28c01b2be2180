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

type subscriberConfig struct {
	name, prefix, group string
	qos, version        byte
	// filter, if set, is subscribed to instead of prefix+"#". It must match the same messages.
	filter string
	// offline, if not nil, reports whether the client should stay offline for now. It applies once the session exists.
	offline func() bool
}

// subscriber records its deliveries. As MQTT prescribes, it ignores a QoS 2 PUBLISH whose id is not yet released.
type subscriber struct {
	subscriberConfig
	*Clients
	record     *history.Subscriber
	unreleased map[uint16]bool
	subscribed bool
}

func (c *Clients) startSubscriber(config subscriberConfig) {
	s := &subscriber{subscriberConfig: config, Clients: c, record: c.addSubscriber(config), unreleased: map[uint16]bool{}}
	c.goroutines.Go(c.reconnectLoop(persistentClient{
		name: s.name, version: s.version, nodes: c.nodes, random: c.newRandom(),
		setUp: s.setUp, use: s.use, done: s.waitWhileOffline,
	}))
}

func (c *Clients) addSubscriber(config subscriberConfig) *history.Subscriber {
	s := &history.Subscriber{Name: config.name, Prefix: config.prefix, Group: config.group, Occasional: config.offline != nil}
	addTo(c, &c.history.Subscribers, s)
	return s
}

// waitWhileOffline returns once the client should connect. It returns true if the run ends first.
func (s *subscriber) waitWhileOffline() (over bool) {
	for s.isOffline() {
		if !wake.NextTick(s.running, 100*time.Millisecond) {
			return true
		}
	}
	return false
}

func (s *subscriber) isOffline() bool { return s.subscribed && s.offline != nil && s.offline() }

func (s *subscriber) setUp(conn *connection) error {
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

func (s *subscriber) use(ctx context.Context, conn *connection) error {
	s.subscribed = true
	for ctx.Err() == nil && !s.isOffline() {
		pk, err := conn.next()
		if err != nil {
			return err
		}
		switch id, header := pk.PacketID, pk.FixedHeader; {
		case header.Type == packets.Publish && header.Qos == 1:
			s.recordDelivery(s.record, history.ParseID(string(pk.Payload)), conn.number, 1)
			conn.Queue(mqtttest.AckPacket(packets.Puback, id))
		case header.Type == packets.Publish && header.Qos == 2:
			if !s.unreleased[id] {
				s.recordDelivery(s.record, history.ParseID(string(pk.Payload)), conn.number, 2)
			}
			s.unreleased[id] = true
			conn.Queue(mqtttest.AckPacket(packets.Pubrec, id))
		case header.Type == packets.Pubrel:
			delete(s.unreleased, id)
			conn.Queue(mqtttest.AckPacket(packets.Pubcomp, id))
		default:
			return conn.unexpected(pk)
		}
	}
	return nil
}

func (c *Clients) recordDelivery(to *history.Subscriber, id history.ID, connection int32, qos byte) {
	addTo(c, &to.Deliveries, history.Delivery{ID: id, Connection: connection, QoS: ident.QoS(qos), At: c.now()})
}
