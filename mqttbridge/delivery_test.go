package mqttbridge_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/internal/mqtttest"
)

func TestMQTT_3_8_4_8_DeliveryAcrossNodesIsAtTheLowerQoS(t *testing.T) {
	for _, from := range []byte{v31, v311, v5} {
		for _, to := range []byte{v31, v311, v5} {
			t.Run(strconv.Itoa(int(from))+" to "+strconv.Itoa(int(to)), func(t *testing.T) {
				topic := unique()
				high, low := visitor(t, 1, to), visitor(t, 2, to)
				high.Subscribe(mqtttest.Filter(topic))
				low.Subscribe(packets.Subscription{Filter: topic})
				visitor(t, 0, from).Publish(mqtttest.AtQoS0(mqtttest.Message(topic, "zero")), mqtttest.Message(topic, "one"))
				expect(t, high, seen{Payload: "zero"}, seen{Payload: "one", QoS: 1})
				expect(t, low, seen{Payload: "zero"}, seen{Payload: "one"})
			})
		}
	}
}

func TestMQTT_4_7_Wildcards(t *testing.T) {
	// @ stands for a level that is this test's own.
	topics := []string{"$sys/@", "/@", "@", "@/", "@/A", "@/a", "@/a/b", "@/a/b/c", "@/c/b", "x/@"}
	for filter, want := range map[string][]string{
		"@":       {"@"},
		"@/a":     {"@/a"},
		"@/#":     {"@", "@/", "@/A", "@/a", "@/a/b", "@/a/b/c", "@/c/b"},
		"@/+":     {"@/", "@/A", "@/a"},
		"@/+/b":   {"@/a/b", "@/c/b"},
		"@/a/+/#": {"@/a/b", "@/a/b/c"},
		"+/@":     {"/@", "x/@"}, // [MQTT-4.7.2-1]
		"$sys/@":  {"$sys/@"},
		"$sys/+":  {"$sys/@"},
	} {
		t.Run(filter, func(t *testing.T) {
			level, last := unique(), unique()
			own := strings.NewReplacer("@", level, "$sys", "$"+level).Replace
			filters := []packets.Subscription{mqtttest.Filter(own(filter)), mqtttest.Filter(last)}
			o := device(v311)
			live, offline := visitor(t, 1, v311), mqtttest.Connect(t, nodes[2], o)
			live.Subscribe(filters...)
			offline.Subscribe(filters...)
			offline.Disconnect()

			all := append(slices.Clone(topics), last)
			if err := visitor(t, 0, v311).Stream(len(all), len(all), func(i int) packets.Packet {
				return mqtttest.Retained(own(all[i]), all[i])
			}); err != nil {
				t.Fatal(err)
			}

			// The dispatcher, the backlog and the retained scan each match in their own way.
			late := visitor(t, 1, v311)
			late.Subscribe(filters...)
			for _, c := range []*mqtttest.Client{live, resume(t, nodes[2], o), late} {
				c.ExpectPayloads(append(want, last)...)
			}
		})
	}
}

func TestMQTT_3_3_4_2_OverlappingSubscriptionsGetOneCopyAtTheHighestQoS(t *testing.T) {
	topic, sub := unique(), visitor(t, 1, v5)
	sub.Subscribe(packets.Subscription{Filter: topic + "/#", Identifier: 300})
	sub.Subscribe(packets.Subscription{Filter: topic + "/+", Qos: 1, Identifier: 7})
	visitor(t, 0, v5).Publish(mqtttest.Message(topic+"/a", "both"), mqtttest.Message(topic, "one"))
	got := expect(t, sub, seen{Payload: "both", QoS: 1}, seen{Payload: "one"})
	for i, want := range [][]int{{7, 300}, {300}} { // [MQTT-3.3.4-4]
		if ids := slices.Sorted(slices.Values(got[i].Properties.SubscriptionIdentifier)); !slices.Equal(ids, want) {
			t.Errorf("%s has subscription identifiers %v, want %v", got[i].Payload, ids, want)
		}
	}
}

func TestMQTT_3_8_3_3_NoLocal(t *testing.T) {
	topic, c := unique(), visitor(t, 1, v5)
	c.Subscribe(packets.Subscription{Filter: topic, Qos: 1, NoLocal: true})
	publish(t, c, topic, "own")
	publish(t, visitor(t, 0, v5), topic, "other's")
	c.ExpectPayloads("other's")
}

func TestMQTT_3_10_4_UnsubscribeStopsOneFilter(t *testing.T) {
	eachVersion(t, func(t *testing.T, version byte) {
		dropped, kept, o := unique(), unique(), device(version)
		pub, sub := visitor(t, 0, version), mqtttest.Connect(t, nodes[1], o)
		sub.Subscribe(mqtttest.Filter(dropped), mqtttest.Filter(kept))
		publish(t, pub, dropped, "in flight")
		expect(t, sub, seen{Payload: "in flight", QoS: 1})
		if codes := sub.Unsubscribe(dropped, "never"); version == v5 && !slices.Equal(codes, []byte{0, 0x11}) {
			t.Errorf("UNSUBACK has codes %#x, want success and no such subscription", codes)
		}
		pub.Publish(mqtttest.Message(dropped, "unheard"), mqtttest.Message(kept, "heard"))
		sub.ExpectPayloads("heard")
		sub.Disconnect()

		pub.Publish(mqtttest.Message(dropped, "unheard"), mqtttest.Message(kept, "last"))
		resume(t, nodes[2], o).ExpectPayloads("in flight", "last") // [MQTT-3.10.4-3]
	})
}

func TestMQTT_3_3_2_PropertiesAreForwarded(t *testing.T) {
	topic := unique()
	live, old, pk := visitor(t, 1, v5), visitor(t, 1, v311), mqtttest.Retained(topic, "body")
	live.Subscribe(mqtttest.Filter(topic))
	old.Subscribe(mqtttest.Filter(topic))
	pk.Properties = packets.Properties{
		PayloadFormat: 1, PayloadFormatFlag: true,
		ContentType:     strings.Repeat("long enough for a two-byte length ", 5),
		ResponseTopic:   "reply/here",
		CorrelationData: []byte{0, 1, 0xff},
		User:            []packets.UserProperty{{Key: "k", Val: "2"}, {Key: "a", Val: ""}, {Key: "k", Val: "1"}},
	}
	visitor(t, 0, v5).Publish(pk)

	late := visitor(t, 2, v5)
	late.Subscribe(mqtttest.Filter(topic))
	for _, c := range []*mqtttest.Client{live, late} {
		got := c.Receive()
		if diff := cmp.Diff(pk.Properties, got.Properties); diff != "" || string(got.Payload) != "body" {
			t.Errorf("got %q with properties (-sent +got):\n%s", got.Payload, diff)
		}
	}
	old.ExpectPayloads("body")
}

func TestMQTT_4_6_PipelinedPublishersKeepTheirOrderAcrossTopics(t *testing.T) {
	// More than the broker reads ahead, so that it must push back and go on.
	const count = 12_000
	topic, sub := unique(), visitor(t, 1, v5)
	sub.Subscribe(mqtttest.Filter(topic + "/#"))
	var publishing errgroup.Group
	for node := range nodes {
		pub := visitor(t, node, v311)
		publishing.Go(func() error {
			return pub.Stream(count, count, func(i int) packets.Packet {
				return mqtttest.Message(topic+"/"+strconv.Itoa(i%7), strconv.Itoa(i*len(nodes)+node))
			})
		})
	}
	var next [len(nodes)]int
	for range count * len(nodes) {
		n, _ := strconv.Atoi(string(sub.Receive().Payload))
		node, i := n%len(nodes), n/len(nodes)
		if i != next[node] {
			t.Fatalf("got message %d of publisher %d, want %d", i, node, next[node])
		}
		next[node]++
	}
	if err := publishing.Wait(); err != nil {
		t.Fatal(err)
	}
}
