package conformance

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func TestHabit_PacketsFollowConnectWithoutWaitingForAnyAnswer(t *testing.T) {
	each(t, all, func(s *fixture) {
		c := s.open(s.device())
		c.Queue(message(s.topic, "too early", 0))
		c.QueueWithID(mqtttest.SubscribePacket(filter(s.topic, 1)))
		c.Queue(message(s.topic, "in time", 0))
		c.ExpectNext(packets.Connack) // [MQTT-3.2.0-1]
		c.ExpectNext(packets.Suback)
		c.ExpectPayloads("in time")
	})
}

func TestHabit_AnotherConnectionPublishesWithoutWaitingForSuback(t *testing.T) {
	each(t, all, func(s *fixture) {
		// The order of arrival is known only within one node.
		s.addrs = s.addrs[:1]
		sub, pub := s.publisher(), s.publisher()
		for range 10 {
			s.topic = unique()
			sub.QueueWithID(mqtttest.SubscribePacket(filter(s.topic, 1)))
			sub.Queue(pingreq)
			// Either answer shows that the SUBSCRIBE has arrived. The PINGRESP needs no commit.
			first, err := sub.Read()
			s.must(err)
			pub.send(1, "request", "marker")
			if first.FixedHeader.Type == packets.Pingresp {
				sub.Expect(packets.Suback)
			} else {
				sub.Expect(packets.Pingresp)
			}
			sub.ExpectPayloads("request", "marker")
		}
	})
}

func TestHabit_ConnectPublishAndCloseWithoutWaitingManyTimesUnderOneID(t *testing.T) {
	const count = 20
	cases(t, all, map[string]bool{"with DISCONNECT": true, "without": false}, func(s *fixture, polite bool) {
		sub, o := s.listener(0), s.transient()
		for n := range count {
			c := s.open(o)
			if c.Queue(message(s.topic, numbered(n, 0), 0)); polite {
				c.Queue(disconnect(0, packets.Properties{}))
			}
			s.must(c.Flush())
			c.Close()
		}
		// Connections that overlap have no order.
		var got, want []int
		for n := range count {
			got, want = append(got, number(sub.Receive())), append(want, n)
		}
		s.equal("the messages", slices.Sorted(slices.Values(got)), want)
	})
}

func TestHabit_GivingUpOnConnackAndRetryingLosesNothing(t *testing.T) {
	each(t, all, func(s *fixture) {
		sub, pub := s.subscriber(1), s.publisher()
		sub.Disconnect()
		pub.send(1, "backlog")
		for range 5 {
			impatient := s.open(sub.options)
			s.must(impatient.Flush())
			impatient.Close()
			// A client's wait is long enough for the node to have taken up its CONNECT.
			mqtttest.Connect(s.T, s.last[sub.options.ID], s.transient())
		}
		sub = sub.resume()
		pub.send(1, "marker")
		sub.ExpectPayloads("backlog", "marker")
		sub.expectQuiet() // and no connect that was given up takes the session
	})
}

func TestHabit_BridgeKeepsRetainAndIsNotSentItsOwnMessages(t *testing.T) {
	each(t, before5, func(s *fixture) {
		// Mosquitto sets the top bit of the level. MQTT 5 has options for the same.
		o := s.device()
		connect := mqtttest.ConnectPacket(o)
		bridge := mqtttest.Open(s.T, s.place(o.ID), s.version|0x80)
		bridge.Queue(connect)
		s.equal("the CONNACK's code", bridge.Expect(packets.Connack).ReasonCode, byte(0))
		bridge.Subscribe(filter(s.topic, 1))
		local := s.listener(1)
		bridge.Publish(retained(s.topic, "inbound", 1))
		local.Publish(retained(s.topic, "outbound", 1), message(s.topic, "plain", 1))
		local.ExpectPayloads("inbound")
		bridge.ExpectDeliveries(kept("outbound", 1), fresh("plain", 1))
	})
}

func TestHabit_MQTT31SetsDUPOnWhateverItSendsAgain(t *testing.T) {
	each(t, []byte{v31}, func(s *fixture) {
		c, subscribe, pubrel := s.publisher(), mqtttest.SubscribePacket(filter(s.topic, 1)), mqtttest.AckPacket(packets.Pubrel, 7)
		subscribe.FixedHeader.Dup, pubrel.FixedHeader.Dup = true, true
		c.QueueWithID(subscribe)
		c.Expect(packets.Suback)
		exactlyOnce(c, "once", true)
		c.Queue(pubrel)
		c.ExpectAnswer(packets.Pubcomp, 7)
		c.ExpectPayloads("once")
	})
}

// queueRaw queues a short packet that no encoder would write.
func (c *client) queueRaw(first byte, body string) {
	c.QueueBytes(append([]byte{first, byte(len(body))}, body...)...)
}

// withLength is a short string as MQTT encodes it.
func withLength(s string) string { return string([]byte{0, byte(len(s))}) + s }

func TestHabit_MQTT31FirmwareGetsEveryFlagWrong(t *testing.T) {
	each(t, []byte{v31}, func(s *fixture) {
		const id, cleanWithWill = "\x00\x07", "\x06"
		watcher, o := s.listener(1), s.transient()
		c := &client{mqtttest.Open(s.T, s.place(o.ID), v31), s, o}
		c.queueRaw(0x12, withLength("MQIsdp")+"\x03"+cleanWithWill+"\x00\x00"+withLength(o.ID)+withLength(s.topic)+withLength("will"))
		s.equal("the CONNACK's code", c.Expect(packets.Connack).ReasonCode, byte(0))
		c.queueRaw(0x80, id+withLength(s.topic)+"\x00")
		c.expectAnswer(packets.Suback, 7, 0)
		c.queueRaw(0x38, withLength(s.topic)+"DUP at QoS 0")
		c.ExpectDeliveries(fresh("DUP at QoS 0", 0))
		c.queueRaw(0xA0, id+withLength(s.topic))
		c.expectAnswer(packets.Unsuback, 7, 0)
		c.queueRaw(0x34, withLength(s.topic)+id+"once")
		c.expectAnswer(packets.Pubrec, 7, 0)
		c.queueRaw(0x60, id)
		c.expectAnswer(packets.Pubcomp, 7, 0)

		// These have no filters, or ask for nothing.
		c.queueRaw(0x80, id)
		c.expectAnswer(packets.Suback, 7, 0)
		c.queueRaw(0xA0, id)
		c.expectAnswer(packets.Unsuback, 7, 0)
		c.queueRaw(0xD0, "")
		c.queueRaw(0xC2, "")
		c.ExpectNext(packets.Pingresp)

		c.queueRaw(0xE2, "")
		c.ExpectClosed()
		s.connect(o).send(1, "marker") // The same id puts this after any will.
		watcher.ExpectPayloads("DUP at QoS 0", "once", "marker")
	})
}

func TestHabit_SlowlyReading50000RetainedTopics(t *testing.T) {
	const pauses = 10
	root, count := unique(), unlessRaced(50_000, 3000)
	if err := retainMany(mqtttest.Connect(t, nodes[0], mqtttest.Options{ID: unique()}), root, count); err != nil {
		t.Fatal(err)
	}
	eachHeavy(t, since311, func(s *fixture) {
		// The socket holds back a scan at QoS 0, and the window one at QoS 1.
		qos, pub := s.version%2, s.publisher()
		sub := s.connect(s.transient(), filter(root+"/#", qos), filter(s.topic, qos))
		for n := range count {
			if n%(count/pauses) == 0 { // it reads nothing while a commit goes by
				pub.send(1, "live")
			}
			sub.Ack(sub.ExpectDeliveries(kept(nthTopic(root, n), qos))[0])
		}
		sub.ExpectPayloads(slices.Repeat([]string{"live"}, pauses)...)
	})
}

func TestHabit_PingingWhileFloodedKeepsTheConnection(t *testing.T) {
	// Far more than the socket holds.
	const count, size, keepalive = 128, 32 * limits.KiB, 3
	each(t, []byte{v311}, func(s *fixture) {
		o, pub := s.transient(), s.publisher()
		o.Keepalive = keepalive
		sub, start := s.connect(o, filter(s.topic, 0)), time.Now()
		flooded := make(chan error, 1)
		go func() {
			flooded <- pub.Stream(count, count, func(n int) packets.Packet { return message(s.topic, numbered(n, size), 1) })
		}()
		pings := 0
		eventually.Check(s, func() error {
			sub.Queue(pingreq)
			s.must(sub.Flush())
			if pings++; len(flooded) == 0 || time.Since(start) < 2*keepalive*time.Second {
				return errors.New("the flood or the keepalive is not yet over")
			}
			return nil
		})
		s.must(<-flooded)

		// The answers overtake the backlog.
		for n := 0; n < count; {
			pk, err := sub.Read()
			if s.must(err); pk.FixedHeader.Type == packets.Pingresp {
				pings--
				continue
			}
			s.equal("the next message", number(pk), n)
			n++
		}
		s.equal("pings unanswered at the end of the flood", pings, 0)
	})
}
