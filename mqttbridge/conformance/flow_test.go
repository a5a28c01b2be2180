package conformance

import (
	"bytes"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func TestMQTT_3_3_4_9_ClientsReceiveMaximumIsKept(t *testing.T) {
	each(t, only5, func(s *fixture) {
		o, pub := s.device(), s.publisher()
		o.Properties.ReceiveMaximum = 3
		sub := s.connect(o, filter(s.topic, 2))
		pub.send(1, "1")
		pub.send(2, "2")
		pub.send(1, "3", "4", "5")
		sent := sub.ExpectDeliveries(fresh("1", 1), fresh("2", 2), fresh("3", 1))
		sub.expectQuiet() // [MQTT-4.9.0-3]
		// At QoS 2 it takes the PUBCOMP to make room.
		sub.answer(packets.Pubrec, sent[1].PacketID)
		sub.expectAnswer(packets.Pubrel, sent[1].PacketID, 0)
		sub.expectQuiet()
		sub.answer(packets.Pubcomp, sent[1].PacketID)
		sub.ExpectDeliveries(fresh("4", 1))
		sub.expectQuiet()
		sub.Disconnect()

		// What goes again obeys the new connection's limit.
		o.Properties.ReceiveMaximum = 1
		sub = s.resume(o)
		for _, want := range []seen{again("1", 1), again("3", 1), again("4", 1), fresh("5", 1)} {
			sent = sub.ExpectDeliveries(want)
			sub.expectQuiet()
			sub.Ack(sent[0])
		}
	})
}

func TestMQTT_3_3_4_9_ReceiveMaximumCoversSharedAndPlainTogether(t *testing.T) {
	each(t, only5, func(s *fixture) {
		o := s.transient()
		o.Properties.ReceiveMaximum = 1
		sub := s.connect(o, filter(s.topic, 1), s.shared(1))
		s.publisher().send(1, "twice")
		for range 2 {
			pk := sub.ExpectDeliveries(fresh("twice", 1))[0]
			sub.expectQuiet()
			sub.Ack(pk)
		}
	})
}

func TestMQTT_3_3_4_10_FullWindowDoesNotDelayAPubrelThatGoesAgain(t *testing.T) {
	each(t, only5, func(s *fixture) {
		sub, pub := s.subscriber(2), s.publisher()
		pub.send(1, "1", "2")
		pub.send(2, "3")
		id := sub.ExpectDeliveries(fresh("1", 1), fresh("2", 1), fresh("3", 2))[2].PacketID
		sub.answer(packets.Pubrec, id)
		sub.ExpectAnswer(packets.Pubrel, id)
		sub.Disconnect()

		sub.options.Properties.ReceiveMaximum = 1
		sub = sub.resume()
		// The SUBACK fails the wait if the PUBREL is held back.
		sub.QueueWithID(mqtttest.SubscribePacket(filter(unique(), 0)))
		sub.ExpectAnswer(packets.Pubrel, id)
	})
}

func TestMQTT_3_3_4_7_QoS2PastTheBrokersReceiveMaximumEndsTheConnection(t *testing.T) {
	eachHeavy(t, all, func(s *fixture) {
		pub := s.publisher()
		for range limits.Unanswered {
			pub.QueueWithID(message(s.topic, "", 2))
		}
		for range limits.Unanswered {
			pub.Expect(packets.Pubrec)
		}
		// A PUBCOMP makes room for one more.
		release(pub, 0)
		exactlyOnce(pub, "", false)
		id := pub.QueueWithID(message(s.topic, "", 2))
		if s.version == v5 {
			pub.ExpectEnd(0x93)
		} else { // it was never told of a limit
			pub.ExpectAnswer(packets.Pubrec, id)
		}
	})
}

// sized is a PUBLISH to the fixture's topic, of exactly size bytes.
func (s *fixture) sized(size int, qos byte) packets.Packet {
	s.Helper()
	for length := size; length > 0; length-- {
		pk := message(s.topic, strings.Repeat("x", length), qos)
		pk.ProtocolVersion, pk.PacketID = s.version, 1
		var encoded bytes.Buffer
		if err := pk.PublishEncode(&encoded); err == nil && encoded.Len() == size {
			return pk
		}
	}
	s.Fatalf("no packet has %d bytes", size)
	return packets.Packet{}
}

func TestMQTT_3_1_2_25_MessageOverTheClientsMaximumIsLeftOut(t *testing.T) {
	const limit = 200
	cases(t, only5, map[string]byte{"QoS 1": 1, "QoS 2": 2}, func(s *fixture, qos byte) {
		o, unlimited := s.device(), s.listener(1)
		// With a window of one, a message left out would block the next if it stayed in flight.
		o.Properties = packets.Properties{MaximumPacketSize: limit, ReceiveMaximum: 1}
		sub, over, fits := s.connect(o, filter(s.topic, qos)), s.sized(limit+1, qos), s.sized(limit, qos)
		s.publisher().Publish(over, fits, message(s.topic, "marker", 1))
		id := sub.ExpectDeliveries(fresh(string(fits.Payload), qos))[0].PacketID // [MQTT-3.1.2-24]
		unlimited.ExpectPayloads(string(over.Payload))
		sub.Disconnect()

		o.Properties.MaximumPacketSize = limit - 1
		if sub = s.resume(o); qos == 2 { // the client may be holding its id
			sub.expectAnswer(packets.Pubrel, id, 0)
			sub.answer(packets.Pubcomp, id)
		}
		sub.ExpectPayloads("marker")
	})
}

func TestMQTT_3_2_2_15_PacketOverTheBrokersMaximumEndsTheConnection(t *testing.T) {
	eachHeavy(t, all, func(s *fixture) {
		sub, pub, largest := s.listener(1), s.publisher(), s.sized(maxPacketSize, 1)
		pub.Publish(largest)
		pub.QueueWithID(s.sized(maxPacketSize+1, 1))
		pub.ExpectEnd(0x95)
		s.publisher().send(1, "marker")
		s.equal("the size of the largest", len(sub.Receive().Payload), len(largest.Payload))
		s.equal("the size of the next", len(sub.Receive().Payload), len("marker"))
	})
}

func TestChoice_SlowSubscribersLoseNothingAndSlowNobody(t *testing.T) {
	// Far more than an inbox and the socket buffers of a client that does not read.
	const count, more, size = 1000, 100, 8 * limits.KiB
	eachHeavy(t, only5, func(s *fixture) {
		receive := func(c *client, from, to int) {
			s.Helper()
			for n := from; n < to; n++ {
				if pk := c.Receive(); string(pk.Payload) != numbered(n, size) {
					s.Fatalf("got message %d of %d bytes, want message %d", number(pk), len(pk.Payload), n)
				}
			}
		}
		var publishing errgroup.Group
		pub := s.publisher()
		stream := func(from, count int) {
			publishing.Go(func() error {
				return pub.Stream(count, 32, func(i int) packets.Packet { return message(s.topic, numbered(from+i, size), 1) })
			})
		}

		// The first two stall in the socket, the third in its window.
		narrow := s.transient()
		narrow.Properties.ReceiveMaximum = 10
		slow, healthy := []*client{s.listener(0), s.listener(1), s.connect(narrow, filter(s.topic, 1))}, s.listener(1)
		stream(0, count)
		receive(healthy, 0, count)
		s.must(publishing.Wait())

		// They come back to the live queue while it is moving.
		for i, c := range slow {
			receive(c, 0, count-more)
			stream(count+i*more, more)
			receive(c, count-more, count+(i+1)*more)
			s.must(publishing.Wait())
		}
	})
}
