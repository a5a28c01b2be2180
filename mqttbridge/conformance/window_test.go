package conformance

import (
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

// fill publishes count numbered messages to the fixture's topic.
func (s *fixture) fill(count int, qos byte) {
	s.Helper()
	s.must(s.publisher().Stream(count, count, func(n int) packets.Packet { return message(s.topic, numbered(n, 0), qos) }))
}

// expectWindow reads exactly count messages, numbered from first, and does not acknowledge them.
func (c *client) expectWindow(first, count int) (deliveries []packets.Packet) {
	c.s.Helper()
	for n := first; n < first+count; n++ {
		pk := c.Expect(packets.Publish)
		c.s.equal("the next message", number(pk), n)
		deliveries = append(deliveries, pk)
	}
	for range 2 { // A PUBACK follows a commit, by when another delivery would have come.
		c.expectAnswer(packets.Puback, c.QueueWithID(c.harmless()), 0)
	}
	return deliveries
}

// harmless is a PUBLISH at QoS 1 that changes nothing for the client.
func (c *client) harmless() packets.Packet {
	if mqtttest.UserProperty(c.Connack, "braid-generation") != "" {
		return message("$braid/commit", "{}", 1)
	}
	return message(unique(), "", 1)
}

func (c *client) completeAll(deliveries []packets.Packet) {
	c.s.Helper()
	if deliveries[0].FixedHeader.Qos == 1 {
		for _, pk := range deliveries {
			c.Ack(pk)
		}
		return
	}
	for _, pk := range deliveries {
		c.answer(packets.Pubrec, pk.PacketID)
	}
	for _, pk := range deliveries {
		c.ExpectAnswer(packets.Pubrel, pk.PacketID)
		c.answer(packets.Pubcomp, pk.PacketID)
	}
}

func TestChoice_WindowStartsAt20AndGrowsWithEachCompletedDelivery(t *testing.T) {
	cases(t, all, map[string]byte{"QoS 1": 1, "QoS 2": 2}, func(s *fixture, qos byte) {
		sub := s.subscriber(qos)
		sub.Disconnect()
		s.fill(170, qos)

		sub = sub.resume()
		sub.completeAll(sub.expectWindow(0, 20))
		sub.completeAll(sub.expectWindow(20, 40))
		sub.expectWindow(60, 80)
		sub.Disconnect()

		// What goes again starts as small.
		sub = sub.resume()
		sub.completeAll(sub.expectWindow(60, 20))
		window := sub.expectWindow(80, 40)

		// Those that were in flight at a SUBACK add only one between them.
		sub.expectQuiet()
		sub.completeAll(window)
		sub.expectWindow(120, 41)
	})
}

func TestChoice_ClientThatNamesItsWindowHasAllOfItAtOnce(t *testing.T) {
	options := map[string]func(*fixture) mqtttest.Options{
		"commits": func(s *fixture) mqtttest.Options { return s.committer() },
		"Receive Maximum": func(s *fixture) mqtttest.Options {
			o := s.device()
			o.Properties.ReceiveMaximum = 100
			return o
		},
	}
	cases(t, only5, options, func(s *fixture, options func(*fixture) mqtttest.Options) {
		sub := s.connect(options(s), filter(s.topic, 1))
		s.fill(100, 1)
		sub.expectWindow(0, 100)
	})
}
