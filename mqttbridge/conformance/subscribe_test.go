package conformance

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func TestSection_4_7_Wildcards(t *testing.T) {
	// @ stands for a level that is the fixture's own.
	topics := []string{"$sys/@", "/@", "@", "@/", "@/A", "@/a", "@/a/b", "@/a/b/c", "@/c/b", "@/e\u0301/x", "@/\ufeffa/b", "x/@"}
	matches := map[string][]string{
		"@":          {"@"},
		"@/a":        {"@/a"},
		"@/#":        topics[2:11],
		"@/+":        {"@/", "@/A", "@/a"},
		"@/+/b":      {"@/a/b", "@/c/b", "@/\ufeffa/b"},
		"@/a/+/#":    {"@/a/b", "@/a/b/c"}, // [MQTT-1.5.4-3]
		"@/\u00e9/x": nil,                  // [MQTT-4.7.3-4]
		"+/@":        {"/@", "x/@"},        // [MQTT-4.7.2-1]
		"$sys/@":     {"$sys/@"},
		"$sys/+":     {"$sys/@"},
	}
	each(t, all, func(s *fixture) {
		own, last := strings.NewReplacer("@", s.topic, "$sys", "$"+s.topic).Replace, unique()
		// The dispatcher, the backlog and the retained scan each match in their own way.
		live, offline := map[string]*client{}, map[string]*client{}
		for pattern := range matches {
			live[pattern] = s.connect(s.transient(), filter(own(pattern), 1), filter(last, 1))
			offline[pattern] = s.connect(s.device(), filter(own(pattern), 1), filter(last, 1))
			offline[pattern].Disconnect()
		}
		names := append(slices.Clone(topics), last)
		s.must(s.publisher().Stream(len(names), len(names), func(i int) packets.Packet { return retained(own(names[i]), names[i], 1) }))
		for pattern, want := range matches {
			late := s.connect(s.transient(), filter(own(pattern), 1), filter(last, 1))
			for _, c := range []*client{live[pattern], offline[pattern].resume(), late} {
				c.ExpectPayloads(append(slices.Clone(want), last)...)
			}
		}
	})
}

func TestMQTT_4_7_3_3_LongestTopicIsCarried(t *testing.T) {
	each(t, all, func(s *fixture) {
		s.topic += strings.Repeat("/"+strings.Repeat("x", 299), 250)[:math.MaxUint16-len(s.topic)-1] + "x"
		live := s.listener(1)
		s.publisher().Publish(retained(s.topic, "value", 1))
		for _, c := range []*client{live, s.listener(1)} {
			s.equal("that the topic is whole", c.Receive().TopicName == s.topic, true)
		}
	})
}

func TestMQTT_3_9_3_1_SubackHasACodeForEachFilterInOrder(t *testing.T) {
	each(t, since311, func(s *fixture) {
		c, refused := s.publisher(), filter("$replay/x", 1)
		first := c.QueueWithID(mqtttest.SubscribePacket(filter(s.topic, 2), refused, filter(unique(), 0), filter("$share/g/"+unique(), 1)))
		second := c.QueueWithID(mqtttest.SubscribePacket(refused))
		for _, want := range []packets.Packet{
			{PacketID: first, ReasonCodes: []byte{2, s.code(0x83, 0x80), 0, 1}},
			{PacketID: second, ReasonCodes: []byte{s.code(0x83, 0x80)}},
		} {
			got := c.Expect(packets.Suback)
			s.equal("the SUBACK", packets.Packet{PacketID: got.PacketID, ReasonCodes: got.ReasonCodes}, want) // [MQTT-3.8.4-2]
		}
		c.send(2, "granted")
		c.ExpectDeliveries(fresh("granted", 2))
	})
}

func TestMQTT_3_8_4_3_SameFilterReplacesTheSubscription(t *testing.T) {
	each(t, all, func(s *fixture) {
		sub, pub := s.connect(s.device(), packets.Subscription{Filter: s.topic, Qos: 2, Identifier: 9}), s.publisher()
		sub.Subscribe(filter(s.topic, 0), filter(s.topic, 1)) // [MQTT-3.8.4-5]
		for _, payload := range []string{"first", "marker"} {
			pub.send(2, payload)
			pk := sub.ExpectDeliveries(fresh(payload, 1))[0]
			s.equal("the subscription identifiers", pk.Properties.SubscriptionIdentifier, []int(nil))
			sub.Ack(pk)
			sub.Disconnect()
			sub = sub.resume()
		}
	})
}

func TestMQTT_3_3_4_2_OverlappingSubscriptionsGetOneCopyAtTheHighestQoS(t *testing.T) {
	each(t, all, func(s *fixture) {
		sub := s.connect(s.transient(), filter(s.topic+"/#", 0), filter(s.topic+"/a", 2), filter(s.topic+"/+", 1))
		s.publisher().Publish(message(s.topic+"/a", "three", 2), message(s.topic+"/b", "two", 2), message(s.topic, "one", 2))
		sub.ExpectDeliveries(fresh("three", 2), fresh("two", 1), fresh("one", 0))
	})
}

func TestMQTT_3_3_4_4_DeliveryHasTheIdentifierOfEachSubscriptionThatMatches(t *testing.T) {
	const highest = 1<<28 - 1
	each(t, only5, func(s *fixture) {
		sub, pub := s.connect(s.device(), filter(s.topic+"/a", 1)), s.publisher()
		expect := func(delivery seen, want ...int) packets.Packet {
			s.Helper()
			pk := sub.ExpectDeliveries(delivery)[0]
			s.equal("the identifiers of "+delivery.Payload, slices.Sorted(slices.Values(pk.Properties.SubscriptionIdentifier)), want)
			return pk
		}
		pub.Publish(retained(s.topic, "value", 1))
		sub.Subscribe(packets.Subscription{Filter: s.topic + "/#", Qos: 1, Identifier: highest})
		sub.Ack(expect(kept("value", 1), highest))
		sub.Subscribe(packets.Subscription{Filter: s.topic + "/+", Identifier: 7})
		sub.Subscribe(packets.Subscription{Filter: "$share/g/x/" + s.topic + "/x", Qos: 1, Identifier: 8})
		pub.Publish(message("x/"+s.topic+"/x", "shared", 1))
		sub.Ack(expect(fresh("shared", 1), 8))
		pub.Publish(message(s.topic+"/a", "live", 1))
		expect(fresh("live", 1), 7, highest)

		sub.Disconnect()
		pub.Publish(message(s.topic+"/a", "backlog", 1))
		sub = sub.resume()
		expect(again("live", 1), 7, highest)
		expect(fresh("backlog", 1), 7, highest)
	})
}

func TestMQTT_3_8_3_3_NoLocalGoesByClientID(t *testing.T) {
	each(t, only5, func(s *fixture) {
		noLocal := packets.Subscription{Filter: s.topic + "/#", Qos: 2, NoLocal: true}
		c, pub := s.connect(s.device(), noLocal), s.publisher()
		for range 2 {
			c.Publish(retained(s.topic, "own", 1))
			c.Subscribe(noLocal)
			pub.send(1, "other's")
			c.ExpectPayloads("other's")
			c.Disconnect()
			c = c.resume()
		}
		// It binds that subscription alone.
		c.Subscribe(filter(s.topic+"/heard", 1))
		c.Publish(message(s.topic+"/heard", "own", 2))
		c.ExpectDeliveries(fresh("own", 1))
	})
}

func TestMQTT_3_10_4_1_UnsubscribeStopsJustTheFilterThatItNames(t *testing.T) {
	each(t, all, func(s *fixture) {
		dropped, stays, pub := s.topic+"/dropped", s.topic+"/stays", s.publisher()
		sub := s.connect(s.device(), filter(dropped, 2), filter(stays, 1))
		pub.Publish(message(dropped, "in flight", 1), message(dropped, "in flight", 2))
		sub.ExpectDeliveries(fresh("in flight", 1), fresh("in flight", 2))
		if codes := sub.Unsubscribe(s.topic+"/+", dropped, dropped); s.version == v5 {
			s.equal("the UNSUBACK", codes, []byte{0x11, 0, 0x11}) // [MQTT-3.11.3-1] [MQTT-3.10.4-6]
		}
		sub.Unsubscribe(dropped) // [MQTT-3.10.4-5]
		pub.Publish(message(dropped, "unheard", 1), message(stays, "heard", 1))
		sub.ExpectPayloads("heard") // [MQTT-3.10.4-2]
		sub.Disconnect()

		pub.Publish(message(dropped, "unheard", 1), message(stays, "marker", 1))
		sub.resume().ExpectDeliveries(again("in flight", 1), again("in flight", 2), fresh("marker", 1)) // [MQTT-3.10.4-3]
	})
}

func TestSection_3_9_3_SharedSubscriptionPastTheSessionsLimitIsRefused(t *testing.T) {
	s := newFixture(t, v5, ownNode(t, node.Config{DataDir: t.TempDir()}).MQTTAddr())
	filters := make([]packets.Subscription, limits.SharedSubscriptions+1)
	for i := range filters {
		filters[i] = filter("$share/"+strconv.Itoa(i)+"/"+s.topic, 1)
	}
	sub := s.connect(s.device(), filters[1:]...)
	sub.Disconnect()
	sub = sub.resume()
	s.equal("the codes for one more, one again and a plain one",
		sub.Subscribe(filters[0], filters[1], filter(s.topic, 1)), []byte{0x97, 1, 1})
	sub.Unsubscribe(filters[1].Filter)
	s.equal("the code once there is room", sub.Subscribe(filters[0]), []byte{1})
}
