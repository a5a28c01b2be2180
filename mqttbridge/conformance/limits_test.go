package conformance

import (
	"bytes"
	"fmt"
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

const (
	maxTopicLength   = 40
	maxTopicLevels   = 4
	maxSubscriptions = 3
	maxPublishRate   = 100
)

func TestLimit_OfOneClient(t *testing.T) {
	t.Parallel()
	n := ownNode(t, node.Config{
		DataDir: t.TempDir(), MaxTopicLength: maxTopicLength, MaxTopicLevels: maxTopicLevels,
		MaxSubscriptions: maxSubscriptions, MaxPublishRate: maxPublishRate,
	})
	for name, test := range map[string]func(*fixture){
		"topic length": func(s *fixture) {
			longest := s.topic + strings.Repeat("x", maxTopicLength-len(s.topic))
			limitsTopics(s, longest, longest+"x", "--max-topic-length")
		},
		"topic levels": func(s *fixture) {
			deepest := s.topic + strings.Repeat("/", maxTopicLevels-1)
			limitsTopics(s, deepest, deepest+"/", "--max-topic-levels")
		},
		"subscriptions": limitsSubscriptions,
		"publish rate":  limitsPublishRate,
	} {
		t.Run(name, func(t *testing.T) { t.Parallel(); inVersions(t, since311, test, n.MQTTAddr()) })
	}
}

func limitsTopics(s *fixture, fits, over, flag string) {
	sub, no := s.publisher(), s.code(0x8F, 0x80)
	// A prefix is no part of the filter.
	for _, prefix := range []string{"$share/g/", "$replay/last=1/", ""} {
		suback := sub.SubscribeWith(nil, filter(prefix+over, 1), filter(prefix+fits, 1))
		s.equal("the codes after "+prefix, suback.ReasonCodes, []byte{no, 1})
		s.equal("whether it names the flag", strings.Contains(suback.Properties.ReasonString, flag), s.version == v5)
	}
	sub.Unsubscribe("$share/g/" + fits)

	o := s.transient()
	o.Will = new(message(over, "will", 1))
	s.open(o).expectRefusal(0x90, 0)
	o.Will.TopicName = fits
	pub := s.connect(o)
	pub.Publish(message(fits, "fits", 1))
	pub.QueueWithID(message(over, "over", 1))
	pub.QueueWithID(message(fits, "behind it", 1))
	pub.ExpectEnd(0x90)
	sub.ExpectPayloads("fits", "will")
}

func limitsSubscriptions(s *fixture) {
	c, no := s.connect(s.device()), s.code(0x97, 0x80)
	a, b, group, extra := filter(s.topic+"/a", 1), filter(s.topic+"/b", 1), filter("$share/g/"+s.topic, 1), filter(s.topic+"/extra", 1)
	s.equal("the codes", c.Subscribe(a, b, a, group, extra), []byte{1, 1, 1, 1, no})
	c.Disconnect()
	c = c.resume()
	s.equal("the codes after a resume", c.Subscribe(extra, group, b, filter("$replay/last=1/"+a.Filter, 1)), []byte{no, 1, 1, 1})
	c.Publish(message(extra.Filter, "refused", 1), message(a.Filter, "marker", 1))
	c.ExpectPayloads("marker")
	c.Unsubscribe(s.topic + "/never")
	s.equal("the code after a vain UNSUBSCRIBE", c.Subscribe(extra), []byte{no})
	c.Unsubscribe(group.Filter)
	s.equal("the codes after an UNSUBSCRIBE", c.Subscribe(extra, group), []byte{1, no})
}

func TestLimit_OfProperties(t *testing.T) {
	t.Parallel()
	c := mqtttest.Connect(t, ownNode(t, node.Config{DataDir: t.TempDir()}).MQTTAddr(), mqtttest.Options{ID: "c", Version: 5})
	longest, m := mqtttest.UserProperties("k", strings.Repeat("x", math.MaxUint16)), mqtttest.Message("t", "small")
	m.Properties.User = slices.Repeat(longest, 3)
	c.Publish(m)
	m.Properties.User = slices.Repeat(longest, 4)
	c.QueueWithID(m)
	c.ExpectEnd(packets.ErrPacketTooLarge.Code)
}

func limitsPublishRate(s *fixture) {
	// A second's worth may come at once.
	const count = maxPublishRate * 3 / 2
	sub, pub, start := s.listener(1), s.publisher(), time.Now()
	s.must(pub.Stream(count, count, func(i int) packets.Packet { return message(s.topic, numbered(i, 0), byte(i%2)) }))
	s.expectWaited(start, time.Second/2)
	for i := range count {
		s.equal("the next number", number(sub.Receive()), i)
	}
}

// awaitConnack tries until a CONNACK has this code. A place is given back only after its client
// has seen the end.
func (s *fixture) awaitConnack(o mqtttest.Options, code byte) {
	s.Helper()
	eventually.Check(s, func() error {
		c := s.open(o)
		if connack := c.Expect(packets.Connack); connack.ReasonCode != code {
			c.Close()
			return fmt.Errorf("got %#x %q, want %#x", connack.ReasonCode, connack.Properties.ReasonString, code)
		}
		return nil
	})
}

func TestLimit_OfConnections(t *testing.T) {
	t.Parallel()
	n := ownNode(t, node.Config{DataDir: t.TempDir(), MaxConnections: 2})
	s, old := newFixture(t, v5, n.MQTTAddr()), newFixture(t, v311, n.MQTTAddr())
	a, b := s.publisher(), old.publisher()
	s.hasReason(s.open(s.transient()).Expect(packets.Connack), 0x97, "--max-connections")
	old.open(old.transient()).expectRefusal(0x97, 3)
	a.Disconnect()
	b.Close()
	// One that is refused after it has had its place.
	s.awaitConnack(with(s.transient(), "braid-instance", "alone"), 0x83)
	s.awaitConnack(s.transient(), 0)
	s.awaitConnack(s.transient(), 0)
	s.open(s.transient()).expectRefusal(0x97, 3)
}

func TestLimit_OfSessions(t *testing.T) {
	t.Parallel()
	n := ownNode(t, node.Config{DataDir: t.TempDir(), MaxSessions: 2})
	s, old := newFixture(t, v5, n.MQTTAddr()), newFixture(t, v311, n.MQTTAddr())
	away, transient := s.connect(s.device()), s.publisher()
	away.Disconnect()
	s.hasReason(s.open(s.transient()).Expect(packets.Connack), 0x97, "--max-sessions")
	old.open(old.transient()).expectRefusal(0x97, 3)
	away.resume()
	away.options.Persistent = false
	s.connect(away.options) // a clean start replaces one
	transient.Disconnect()
	s.awaitConnack(s.device(), 0)
	s.open(s.transient()).expectRefusal(0x97, 3)
}

func TestLimit_OfReplays(t *testing.T) {
	t.Parallel()
	s := newFixture(t, v5, ownNode(t, node.Config{DataDir: t.TempDir(), MaxReplays: 2}).MQTTAddr())
	s.publisher().send(1, "1", "2", "3")
	replay := func() (*client, packets.Packet) {
		o := s.transient()
		o.Properties.ReceiveMaximum = 1
		c := s.connect(o)
		return c, c.ask([]string{"from", "earliest"}, s.topic)
	}
	expect := func(code byte) (c *client) {
		eventually.Check(s, func() error {
			var suback packets.Packet
			if c, suback = replay(); suback.ReasonCodes[0] != code {
				return fmt.Errorf("got SUBACK %#x, want %#x", suback.ReasonCodes, code)
			}
			return nil
		})
		return c
	}
	granted := func() *client {
		s.Helper()
		c, suback := replay()
		s.equal("the code", suback.ReasonCodes, []byte{1})
		return c
	}
	first := granted()
	granted()
	first.ExpectPayloads("1", "2", "3")
	granted()
	// A slow machine may let those two stall, which frees their places. The tries then take them.
	expect(0x97).expectQuiet()
	if !testing.Short() {
		expect(1).ExpectPayloads("1", "2", "3") // once they have stalled
	}
}

func TestLimit_OfAConnectPacket(t *testing.T) {
	each(t, only5, func(s *fixture) {
		sized := func(size int) *client {
			o := s.transient()
			o.Properties.User = slices.Repeat(mqtttest.UserProperties("", strings.Repeat("x", 60_000)), limits.ConnectBytes/60_000)
			pk, encoded := mqtttest.ConnectPacket(o), new(bytes.Buffer)
			pk.ProtocolVersion = v5
			s.must(pk.ConnectEncode(encoded))
			o.Properties.User[0].Key = strings.Repeat("k", size-encoded.Len())
			return s.open(o)
		}
		sized(limits.ConnectBytes).admitted()
		sized(limits.ConnectBytes+1).expectRefusal(0x95, 0)
	})
}
