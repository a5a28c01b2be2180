package conformance

import (
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func TestMQTT_3_1_0_1_FirstPacketMustBeConnect(t *testing.T) {
	t.Parallel()
	for _, first := range []string{"\xc0\x00", "GET / HTTP/1.1\r\n\r\n"} {
		c := mqtttest.Open(t, nodes[0], v311)
		c.QueueBytes([]byte(first)...)
		c.ExpectEnd(0)
	}
}

func TestMQTT_3_1_4_6_RefusedConnectHasNoEffect(t *testing.T) {
	type refusal struct {
		spoil func(*packets.Packet)
		// codes are the CONNACK's, in the versions that refuse. Zero means no CONNACK.
		codes map[byte]byte
	}
	t.Parallel()
	for name, r := range map[string]refusal{
		"protocol name":       {func(pk *packets.Packet) { pk.Connect.ProtocolName = []byte("HTTP") }, map[byte]byte{v31: 0, v311: 0, v5: 0x84}},
		"name of another one": {func(pk *packets.Packet) { pk.Connect.ProtocolName = []byte("MQIsdp") }, map[byte]byte{v311: 0x01, v5: 0x84}},
		"kept session, no id": {func(pk *packets.Packet) { pk.Connect.ClientIdentifier, pk.Connect.Clean = "", false }, map[byte]byte{v31: 0x02, v311: 0x02}},
		"will QoS 3":          {func(pk *packets.Packet) { pk.Connect.WillQos = 3 }, map[byte]byte{v31: 0, v311: 0, v5: 0x81}},
		"will topic":          {func(pk *packets.Packet) { pk.Connect.WillTopic = "a/#" }, map[byte]byte{v31: 0, v311: 0, v5: 0x90}},
		"oversized":           {func(pk *packets.Packet) { pk.Properties.User = oversizedProperties() }, map[byte]byte{v5: 0x95}},
		"authentication":      {func(pk *packets.Packet) { pk.Properties.AuthenticationMethod = "SCRAM" }, map[byte]byte{v5: 0x8C}}, // [MQTT-4.12.0-1]
	} {
		t.Run(name, func(t *testing.T) {
			each(t, slices.Sorted(maps.Keys(r.codes)), func(s *fixture) {
				holder := s.subscriber(1)
				o := mqtttest.Options{ID: holder.options.ID, Version: s.version, Will: new(message(s.topic, "will", 1))}
				c, pk := mqtttest.Open(s.T, s.place(o.ID), s.version), mqtttest.ConnectPacket(o)
				r.spoil(&pk)
				c.Queue(pk)
				c.Queue(message(s.topic, "after the refusal", 0))
				if code := r.codes[s.version]; code != 0 {
					connack := c.Expect(packets.Connack)
					s.equal("the code", connack.ReasonCode, code)
					s.equal("Session Present", connack.SessionPresent, false) // [MQTT-3.2.2-6]
				}
				s.equal("packets before the close", len(c.ExpectClosed()), 0) // [MQTT-3.2.2-7] [MQTT-3.14.0-1]
				s.publisher().send(1, "marker")
				holder.ExpectPayloads("marker")
			})
		})
	}
}

func oversizedProperties() []packets.UserProperty {
	const size = 32 * limits.KiB
	return slices.Repeat([]packets.UserProperty{{Val: strings.Repeat("x", size)}}, maxPacketSize/size)
}

func TestMQTT_3_1_2_2_UnknownLevelIsRefusedInTheOldestForm(t *testing.T) {
	t.Parallel()
	c := mqtttest.TryConnect(t, nodes[0], mqtttest.Options{ID: unique(), Version: 6})
	if code, more := c.Connack.ReasonCode, c.ExpectClosed(); code != 0x01 || len(more) > 0 {
		t.Fatalf("got code %#x and %d more packets, want 0x01 and none", code, len(more))
	}
}

func TestMQTT_3_1_3_2_EachClientIDHasItsOwnSession(t *testing.T) {
	each(t, all, func(s *fixture) {
		// The longest that must be allowed [MQTT-3.1.3-5], and some that may be.
		var subs []*client
		for _, end := range []string{strings.Repeat("Z", 23-len(s.topic)), "a", "A", "a/#", " é", strings.Repeat("x", math.MaxUint16-len(s.topic))} {
			o := s.device()
			o.ID = s.topic + end
			subs = append(subs, s.connect(o, filter(s.topic, 1)))
		}
		s.publisher().send(1, "to each")
		for _, sub := range subs {
			sub.ExpectPayloads("to each")
		}
	})
}

func TestMQTT_3_1_3_6_EmptyClientIDsAreDifferentClients(t *testing.T) {
	each(t, since311, func(s *fixture) {
		o := mqtttest.Options{Version: s.version}
		first, second := s.connect(o, filter(s.topic, 1)), s.connect(o, filter(s.topic, 1))
		s.connect(o).send(1, "to both")
		first.ExpectPayloads("to both")
		second.ExpectPayloads("to both")
	})
}

func TestMQTT_3_2_2_16_AssignedClientIDNamesTheSession(t *testing.T) {
	each(t, only5, func(s *fixture) {
		first := s.connect(mqtttest.Options{Version: v5, Persistent: true}, filter(s.topic, 1))
		first.options.ID = first.Connack.Properties.AssignedClientID
		first.Disconnect()
		s.publisher().send(1, "backlog")
		second := first.resume() // [MQTT-3.1.3-7]
		s.equal("the id assigned to a client that has one", second.Connack.Properties.AssignedClientID, "")
		second.ExpectPayloads("backlog")
	})
}

func TestSection_3_2_2_3_ConnackStatesTheLimitsAndWithholdsNoFeature(t *testing.T) {
	each(t, only5, func(s *fixture) {
		// So it has no Response Information [MQTT-3.1.2-28], and no Server Keep Alive.
		s.equal("the CONNACK's properties", s.publisher().Connack.Properties, packets.Properties{
			ReceiveMaximum: limits.Unanswered, TopicAliasMaximum: limits.TopicAliases, MaximumPacketSize: maxPacketSize,
		})
	})
}

func TestMQTT_3_1_2_22_KeepaliveEndsOnlyTheSilent(t *testing.T) {
	each(t, all, func(s *fixture) {
		connect := func(keepalive uint16) *client {
			return s.connect(mqtttest.Options{ID: unique(), Version: s.version, Keepalive: keepalive}, filter(s.topic, 0))
		}
		// The others are older than the silent one, so they would have ended before it.
		without, longest := connect(0), connect(math.MaxUint16)
		start, pub, pinging := time.Now(), s.publisher(), connect(3)
		pinging.Unsubscribe(s.topic)
		silent := connect(3)
		ended := make(chan packets.Packet, 1)
		go func() {
			pk, _ := silent.Await(packets.Disconnect)
			ended <- pk
		}()
		eventually.Check(s, func() error {
			pub.send(0, "what it is sent does not keep a client alive")
			if pinging.Ping(); len(ended) == 0 { // [MQTT-3.12.4-1]
				return errors.New("the silent client is still connected")
			}
			return nil
		})
		s.expectWaited(start, 4500*time.Millisecond)
		s.equal("the DISCONNECT's code", (<-ended).ReasonCode, s.code(0x8D, 0))
		for _, c := range []*client{without, longest, pinging} {
			c.Ping()
		}
	})
}

func TestMQTT_3_2_2_21_ServerKeepAliveBindsThoseWhoCanBeTold(t *testing.T) {
	t.Parallel()
	const most = 2
	s := newFixture(t, v5, ownNode(t, node.Config{DataDir: t.TempDir(), MaxKeepalive: most * time.Second}).MQTTAddr())
	connect := func(version byte, keepalive, told uint16) *client {
		c := s.connect(mqtttest.Options{ID: unique(), Version: version, Keepalive: keepalive})
		p := c.Connack.Properties
		s.equal("Server Keep Alive", []any{p.ServerKeepAliveFlag, p.ServerKeepAlive}, []any{told > 0, told})
		return c
	}
	untold, start := []*client{connect(v31, 0, 0), connect(v311, 0, 0), connect(v311, 600, 0)}, time.Now()
	told := []*client{connect(v5, 0, most), connect(v5, most+1, most), connect(v5, 600, most), connect(v5, most, 0)} // [MQTT-3.2.2-22]
	for _, c := range told {
		c.ExpectEnd(0x8D)
		s.expectWaited(start, most*time.Second*3/2)
	}
	for _, c := range untold {
		c.Ping()
	}
}
