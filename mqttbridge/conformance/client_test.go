package conformance

import (
	"strconv"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

// client is one connection of a fixture.
type client struct {
	*mqtttest.Client
	s       *fixture
	options mqtttest.Options
}

// resume makes the client's next connection, whether or not this one has ended.
func (c *client) resume() *client {
	c.s.Helper()
	return c.s.resume(c.options)
}

// send publishes to the fixture's topic, and completes each exchange.
func (c *client) send(qos byte, payloads ...string) {
	c.s.Helper()
	for _, payload := range payloads {
		c.Publish(message(c.s.topic, payload, qos))
	}
}

// answer queues a PUBACK, PUBREC, PUBREL or PUBCOMP.
func (c *client) answer(kind byte, id uint16) { c.Queue(mqtttest.AckPacket(kind, id)) }

// reject answers a delivery with an error.
func (c *client) reject(delivery packets.Packet) {
	pk := mqtttest.AckPacket(packets.Puback, delivery.PacketID)
	if pk.ReasonCode = 0x80; delivery.FixedHeader.Qos == 2 {
		pk.FixedHeader.Type = packets.Pubrec
	}
	c.Queue(pk)
}

// expectAnswer expects a packet with this id and reason code, and no delivery before it.
func (c *client) expectAnswer(kind byte, id uint16, code byte) {
	c.s.Helper()
	pk := c.ExpectNext(kind)
	c.s.equal("the id and code of "+packets.PacketNames[kind], []any{pk.PacketID, pk.ReasonCode}, []any{id, code})
}

// expectQuiet shows that no delivery is due, where a marker would be held up too.
// A SUBACK follows a commit, by when one would have come.
func (c *client) expectQuiet() {
	c.s.Helper()
	for range 2 {
		c.QueueWithID(mqtttest.SubscribePacket(filter(unique(), 0)))
		c.ExpectNext(packets.Suback)
	}
}

// ending is a way for a connection to end. It returns the client's next one.
type ending func(*client) *client

// endings differ in how the broker learns how far the client got. Each pings
// first, so that the broker has read all that was sent.
var endings = map[string]ending{
	"DISCONNECT": func(c *client) *client {
		c.Ping()
		c.Disconnect()
		return c.resume()
	},
	"hang-up": func(c *client) *client {
		c.Ping()
		c.Close()
		return c.resume()
	},
	"takeover": func(c *client) *client {
		c.Ping()
		next := c.resume()
		c.ExpectEnd(0x8E)
		return next
	},
}

type seen = mqtttest.Delivery

func fresh(payload string, qos byte) seen { return seen{Payload: payload, QoS: qos} }
func again(payload string, qos byte) seen { return seen{Payload: payload, QoS: qos, Dup: true} }
func kept(payload string, qos byte) seen  { return seen{Payload: payload, QoS: qos, Retain: true} }

func unique() string { return mqtttest.Unique() }

func filter(pattern string, qos byte) packets.Subscription {
	return packets.Subscription{Filter: pattern, Qos: qos}
}

func message(topic, payload string, qos byte) packets.Packet {
	pk := mqtttest.Message(topic, payload)
	pk.FixedHeader.Qos = qos
	return pk
}

func retained(topic, payload string, qos byte) packets.Packet {
	pk := message(topic, payload, qos)
	pk.FixedHeader.Retain = true
	return pk
}

// numbered is a payload of at least size bytes, from which number reads n.
func numbered(n, size int) string { return strconv.Itoa(n) + strings.Repeat(" ", size) }

func number(pk packets.Packet) int {
	digits, _, _ := strings.Cut(string(pk.Payload[:min(len(pk.Payload), 12)]), " ")
	n, err := strconv.Atoi(digits)
	if err != nil {
		return -1
	}
	return n
}

var pingreq = packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Pingreq}}

func disconnect(code byte, properties packets.Properties) packets.Packet {
	return packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Disconnect}, ReasonCode: code, Properties: properties}
}

func sessionExpiry(seconds uint32) packets.Properties {
	return packets.Properties{SessionExpiryInterval: seconds, SessionExpiryIntervalFlag: true}
}

// everyProperty has each property that reaches subscribers unaltered.
var everyProperty = packets.Properties{
	PayloadFormat: 1, PayloadFormatFlag: true,
	ContentType:     strings.Repeat("long enough for a two-byte length ", 5),
	ResponseTopic:   "reply/here",
	CorrelationData: []byte{0, 1, 0xff},
	User:            []packets.UserProperty{{Key: "k", Val: "2"}, {Key: "a", Val: ""}, {Key: "k", Val: "1"}},
}
