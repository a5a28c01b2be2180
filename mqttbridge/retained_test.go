package mqttbridge_test

import (
	"fmt"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/mqtttest"
)

func TestMQTT_3_3_1_RetainedIsSetReplacedAndDeleted(t *testing.T) {
	eachVersion(t, func(t *testing.T, version byte) {
		topic, pub := unique(), visitor(t, 0, version)
		for _, step := range []struct {
			publish packets.Packet
			want    []seen
		}{
			{mqtttest.Retained(topic, "first"), []seen{{Payload: "first", QoS: 1, Retain: true}}},
			{mqtttest.Retained(topic, "second"), []seen{{Payload: "second", QoS: 1, Retain: true}}},
			{mqtttest.AtQoS0(mqtttest.Retained(topic, "third")), []seen{{Payload: "third", Retain: true}}},
			{mqtttest.Message(topic, ""), []seen{{Payload: "third", Retain: true}}},
			{mqtttest.Retained(topic, ""), nil},
		} {
			pub.Publish(step.publish, mqtttest.Message(topic, "plain"))
			sub := visitor(t, 1, version)
			sub.Subscribe(mqtttest.Filter(topic))
			publish(t, pub, topic, "live")
			expect(t, sub, append(step.want, seen{Payload: "live", QoS: 1})...)
		}
	})
}

func TestMQTT_3_3_1_12_LiveDeliveryClearsRetainUnlessAsPublished(t *testing.T) {
	topic, plain, asPublished := unique(), visitor(t, 1, v5), visitor(t, 1, v5)
	plain.Subscribe(mqtttest.Filter(topic))
	asPublished.Subscribe(packets.Subscription{Filter: topic, Qos: 1, RetainAsPublished: true})
	visitor(t, 0, v5).Publish(mqtttest.Retained(topic, "put"), mqtttest.Message(topic, "plain"), mqtttest.Retained(topic, ""))
	expect(t, plain, seen{Payload: "put", QoS: 1}, seen{Payload: "plain", QoS: 1}, seen{QoS: 1})
	expect(t, asPublished, seen{Payload: "put", QoS: 1, Retain: true}, seen{Payload: "plain", QoS: 1}, seen{QoS: 1, Retain: true})
}

func TestMQTT_3_3_1_9_RetainHandling(t *testing.T) {
	topic, pub := unique(), visitor(t, 0, v5)
	pub.Publish(mqtttest.Retained(topic, "value"))
	for handling, subscribes := range [][2][]string{
		{{"value", "live"}, {"value", "live"}},
		{{"value", "live"}, {"live"}},
		{{"live"}, {"live"}},
	} {
		sub := visitor(t, 1, v5)
		for _, want := range subscribes {
			sub.Subscribe(packets.Subscription{Filter: topic, Qos: 1, RetainHandling: byte(handling)})
			publish(t, pub, topic, "live")
			sub.ExpectPayloads(want...)
		}
	}
}

func TestRetainedScanResumesWhereItStopped(t *testing.T) {
	const count, before = 3 * limits.PageMessages, limits.PageMessages + 100
	root, o, pub := unique(), device(v5), visitor(t, 0, v5)
	name := func(i int) string { return fmt.Sprintf("%s/%05d", root, i) }
	if err := pub.Stream(count, count, func(i int) packets.Packet { return mqtttest.Retained(name(i), name(i)) }); err != nil {
		t.Fatal(err)
	}

	// The small window holds the scan in its middle.
	o.Properties.ReceiveMaximum = 20
	sub := mqtttest.Connect(t, nodes[1], o)
	sub.Subscribe(mqtttest.Filter(root + "/+"))
	for i := range before {
		sub.ExpectPayloads(name(i))
	}
	sub.Disconnect()

	// The scan is of the moment of the subscribe, and these changes follow it.
	pub.Publish(mqtttest.Retained(name(count-1), "newer"), mqtttest.Retained(name(count-2), ""), mqtttest.Retained(name(count), "new"))
	sub = resume(t, nodes[2], o)
	for i := before; i < count; i++ {
		if pk := sub.Receive(); string(pk.Payload) != name(i) || !pk.FixedHeader.Retain {
			t.Fatalf("got %q with RETAIN %t, want the retained %s", pk.Payload, pk.FixedHeader.Retain, name(i))
		}
	}
	sub.ExpectPayloads("newer", "", "new")
	sub.Disconnect()

	publish(t, pub, name(0), "last")
	resume(t, nodes[0], o).ExpectPayloads("last")
}

func TestSubscribingAgainKeepsTheBacklogAndRetainedFollowsIt(t *testing.T) {
	topic, o, pub := unique(), device(v5), visitor(t, 0, v5)
	// With a window of one, the backlog is still there when the subscribe is applied.
	o.Properties.ReceiveMaximum = 1
	sub := mqtttest.Connect(t, nodes[1], o)
	sub.Subscribe(mqtttest.Filter(topic))
	sub.Disconnect()
	pub.Publish(mqtttest.Message(topic, "1"), mqtttest.Retained(topic, "2"), mqtttest.Retained(topic, "3"), mqtttest.Message(topic, "4"))

	sub = resume(t, nodes[2], o)
	sub.Subscribe(mqtttest.Filter(topic))
	publish(t, pub, topic, "5")
	sub.ExpectPayloads("1", "2", "3", "4")
	sub.Ack(expect(t, sub, seen{Payload: "3", QoS: 1, Retain: true})[0])
	sub.ExpectPayloads("5")
}
