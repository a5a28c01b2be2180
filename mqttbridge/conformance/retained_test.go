package conformance

import (
	"fmt"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func TestMQTT_3_3_1_5_RetainedIsSetReplacedAndDeleted(t *testing.T) {
	each(t, all, func(s *fixture) {
		for _, step := range []struct {
			publish packets.Packet
			want    []seen
		}{
			{retained(s.topic, "first", 1), []seen{kept("first", 1)}},
			{retained(s.topic, "second", 2), []seen{kept("second", 2)}},
			{retained(s.topic, "third", 0), []seen{kept("third", 0)}},
			{message(s.topic, "", 1), []seen{kept("third", 0)}}, // [MQTT-3.3.1-8]
			{retained(s.topic, "", 1), nil},                     // [MQTT-3.3.1-6] [MQTT-3.3.1-7]
		} {
			// A value outlives the session that set it.
			pub := s.publisher()
			pub.Publish(step.publish, message(s.topic, "plain", 1))
			pub.Disconnect()
			sub := s.listener(2)
			s.publisher().send(1, "marker")
			sub.ExpectDeliveries(append(step.want, fresh("marker", 1))...)
		}
	})
}

func TestMQTT_3_3_1_12_ForwardingClearsRetain(t *testing.T) {
	each(t, all, func(s *fixture) {
		live, offline := s.listener(1), s.subscriber(1)
		offline.Disconnect()
		s.publisher().Publish(retained(s.topic, "put", 1), retained(s.topic, "", 1))
		for _, c := range []*client{live, offline.resume()} {
			c.ExpectDeliveries(fresh("put", 1), fresh("", 1))
		}
	})
}

func TestMQTT_3_3_1_13_RetainAsPublished(t *testing.T) {
	each(t, only5, func(s *fixture) {
		sub := s.connect(s.device(), packets.Subscription{Filter: s.topic, Qos: 1, RetainAsPublished: true})
		s.publisher().Publish(retained(s.topic, "put", 1), message(s.topic, "plain", 1), retained(s.topic, "", 1))
		sub.ExpectDeliveries(kept("put", 1), fresh("plain", 1), kept("", 1))
		sub.resume().ExpectDeliveries(seen{Payload: "put", QoS: 1, Retain: true, Dup: true}, again("plain", 1))
	})
}

func TestMQTT_3_3_1_9_RetainHandling(t *testing.T) {
	each(t, only5, func(s *fixture) {
		pub := s.publisher()
		pub.Publish(retained(s.topic, "value", 1))
		for handling, subscribes := range [][2][]string{
			{{"value", "marker"}, {"value", "marker"}},
			{{"value", "marker"}, {"marker"}}, // [MQTT-3.3.1-10]
			{{"marker"}, {"marker"}},          // [MQTT-3.3.1-11]
		} {
			sub := s.connect(s.device())
			for _, want := range subscribes {
				sub.Subscribe(packets.Subscription{Filter: s.topic, Qos: 1, RetainHandling: byte(handling)})
				pub.send(1, "marker")
				sub.ExpectPayloads(want...)
				sub.Disconnect()
				sub = sub.resume()
			}
		}
	})
}

func TestMQTT_3_8_4_4_SubscribingAgainKeepsTheBacklogAndRetainedFollowsIt(t *testing.T) {
	each(t, all, func(s *fixture) {
		o, pub := s.device(), s.publisher()
		// With a window of one, the backlog is still there when the subscribe is applied.
		o.Properties.ReceiveMaximum = 1
		s.connect(o, filter(s.topic, 1)).Disconnect()
		pub.Publish(message(s.topic, "1", 1), retained(s.topic, "2", 1), retained(s.topic, "3", 1), message(s.topic, "4", 1))

		sub := s.resume(o)
		sub.Subscribe(filter(s.topic, 1))
		pub.send(1, "5")
		sub.ExpectPayloads("1", "2", "3", "4")
		sub.Ack(sub.ExpectDeliveries(kept("3", 1))[0])
		sub.ExpectPayloads("5")
	})
}

func nthTopic(root string, n int) string { return fmt.Sprintf("%s/%05d", root, n) }

// retainMany gives each of count topics its own name as its value.
func retainMany(pub *mqtttest.Client, root string, count int) error {
	return pub.Stream(count, limits.Window, func(n int) packets.Packet { return retained(nthTopic(root, n), nthTopic(root, n), 1) })
}

func TestChoice_RetainedScanResumesWhereItStopped(t *testing.T) {
	const count, before = 3 * limits.PageMessages, limits.PageMessages + 100
	eachHeavy(t, only5, func(s *fixture) {
		o, pub := s.device(), s.publisher()
		name := func(n int) string { return nthTopic(s.topic, n) }
		s.must(retainMany(pub.Client, s.topic, count))

		// The small window holds the scan in its middle.
		o.Properties.ReceiveMaximum = 20
		sub := s.connect(o, filter(s.topic+"/+", 1))
		for n := range before {
			sub.ExpectPayloads(name(n))
		}
		sub.Disconnect()

		// The scan is of the moment of the subscribe, and these changes follow it.
		pub.Publish(retained(name(count-1), "newer", 1), retained(name(count-2), "", 1), retained(name(count), "new", 1))
		sub = sub.resume()
		for n := before; n < count; n++ {
			if pk := sub.Receive(); string(pk.Payload) != name(n) || !pk.FixedHeader.Retain {
				s.Fatalf("got %q with RETAIN %t, want the retained %s", pk.Payload, pk.FixedHeader.Retain, name(n))
			}
		}
		sub.ExpectPayloads("newer", "", "new")
		sub.Disconnect()

		pub.Publish(message(name(0), "marker", 1))
		sub.resume().ExpectPayloads("marker")
	})
}
