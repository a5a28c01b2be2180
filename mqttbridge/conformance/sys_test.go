package conformance

import (
	"regexp"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

const uptime = "$SYS/broker/uptime"

func (c *client) expectUptime(retain bool) {
	c.s.Helper()
	pk := c.Receive()
	c.s.equal("the topic, QoS and RETAIN", []any{pk.TopicName, pk.FixedHeader.Qos, pk.FixedHeader.Retain}, []any{uptime, byte(0), retain})
	if !regexp.MustCompile(`^\d+ seconds$`).Match(pk.Payload) {
		c.s.Fatalf("the uptime is %q", pk.Payload)
	}
}

func TestSysIsRetainedAtQoS0AndFollowsItsSession(t *testing.T) {
	each(t, all, func(s *fixture) {
		c := s.connect(s.device(), filter(uptime, 2))
		c.expectUptime(true)
		c.Disconnect()
		c = c.resume()
		c.expectUptime(false)
		c.Unsubscribe(uptime)
		c.Disconnect()
		c.resume().expectQuiet()
	})
}

func TestSysIsBeyondALeadingWildcard(t *testing.T) {
	each(t, since311, func(s *fixture) {
		s.connect(s.transient(), filter("+/broker/uptime", 0)).expectQuiet()
	})
}

func TestSysCannotBeWritten(t *testing.T) {
	each(t, since311, func(s *fixture) {
		name := "$SYS/" + s.topic
		watcher := s.connect(s.transient(), filter(name, 1), filter(s.topic, 1))
		o := s.transient()
		o.Will = new(message(name, "will", 1))
		c := s.connect(o)
		c.Queue(retained(name, "q0", 0))
		c.expectAnswer(packets.Puback, c.QueueWithID(retained(name, "q1", 1)), s.code(0x87, 0))
		c.Close()
		o.Will = nil
		s.connect(o).send(1, "marker") // after the end of the connection that had the will
		watcher.ExpectPayloads("marker")
	})
}

func TestSysCannotBeSharedReplayedOrCommitted(t *testing.T) {
	each(t, only5, func(s *fixture) {
		for pattern, o := range map[string]mqtttest.Options{
			"$share/g/$SYS/#":       s.transient(),
			"$replay/last=1/$SYS/#": s.transient(),
			"$SYS/#":                with(s.device(), "braid-commit", "true"),
		} {
			ack := s.connect(o).SubscribeWith(nil, filter(pattern, 1))
			ack.ReasonCode = ack.ReasonCodes[0]
			s.hasReason(ack, 0x83, "$SYS is not logged")
		}
	})
}

func TestSysObeysTheACL(t *testing.T) {
	t.Parallel()
	n := ownNode(t, node.Config{DataDir: t.TempDir(), ACLFile: mqtttest.TempFile(t, "topic readwrite #\ntopic readwrite "+uptime+"\n")})
	s := newFixture(t, v5, n.MQTTAddr())
	c := s.connect(s.transient(), filter("$SYS/#", 0))
	c.expectUptime(true)
	c.expectAnswer(packets.Puback, c.QueueWithID(message(uptime, "forged", 1)), 0x87)
}

func TestSysCountsTheNodesOwnTraffic(t *testing.T) {
	t.Parallel()
	s := newFixture(t, v311, ownNode(t, node.Config{DataDir: t.TempDir()}).MQTTAddr())
	s.topic = "t"
	away := s.connect(mqtttest.Options{ID: "a", Persistent: true}, filter("u", 1)) // 15 and 8 bytes, answered by 4 and 5
	c := s.connect(mqtttest.Options{ID: "c"}, filter("t", 1))                      // the same
	c.Subscribe(filter("$share/g/u", 1))                                           // 17 and 5
	away.Disconnect()                                                              // 2
	c.send(1, "one", "three")                                                      // 10 and 12, each answered by 4
	c.ExpectDeliveries(fresh("one", 1), fresh("three", 1))                         // 10 and 12
	c.Ping()                                                                       // 2 and 2
	c.Subscribe(filter("$SYS/#", 0))                                               // 13

	got := map[string]string{}
	for got["load/connections/15min"] == "" {
		pk := c.Receive()
		got[strings.TrimPrefix(pk.TopicName, "$SYS/broker/")] = string(pk.Payload)
	}
	for name, want := range map[string]string{
		"clients/connected": "1", "clients/disconnected": "1", "clients/total": "2", "clients/maximum": "2",
		"subscriptions/count": "2", "shared_subscriptions/count": "1", "messages/inflight": "2", "messages/stored": "2",
		"messages/received": "10", "messages/sent": "10", "bytes/received": "102", "bytes/sent": "55",
		"publish/messages/received": "2", "publish/messages/sent": "2", "publish/messages/dropped": "0",
		"publish/bytes/received": "8", "publish/bytes/sent": "8",
	} {
		s.equal(name, got[name], want)
	}
}
