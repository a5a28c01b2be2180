package mqttbridge_test

import (
	"strconv"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/mqtttest"
	"github.com/braidmq/braidmq/node"
)

// subscribed starts a persistent session on the second node, with a topic of its own.
func subscribed(t *testing.T, version byte) (sub *mqtttest.Client, o mqtttest.Options, topic string) {
	t.Helper()
	o, topic = device(version), unique()
	if sub = mqtttest.Connect(t, nodes[1], o); sub.Connack.SessionPresent {
		t.Fatal("a new session is said to be present")
	}
	sub.Subscribe(mqtttest.Filter(topic))
	return sub, o, topic
}

func fresh(payload string) seen { return seen{Payload: payload, QoS: 1} }
func again(payload string) seen { return seen{Payload: payload, QoS: 1, Dup: true} }

func TestMQTT_4_4_0_1_UnacknowledgedGoFirstWithTheirIDsAndDUP(t *testing.T) {
	eachVersion(t, func(t *testing.T, version byte) {
		sub, o, topic := subscribed(t, version)
		pub := visitor(t, 0, version)
		publish(t, pub, topic, "1", "2", "3", "4", "5")
		first := expect(t, sub, fresh("1"), fresh("2"), fresh("3"), fresh("4"), fresh("5"))
		// Later acknowledgements, a repeated one and a stray one must cover nothing else.
		for _, i := range []int{4, 1, 4, 3} {
			sub.Ack(first[i])
		}
		sub.Ack(packets.Packet{FixedHeader: packets.FixedHeader{Qos: 1}, PacketID: 999})
		sub.Ping()
		sub.Close()

		// Until the broker notices the close, a publish would go in flight too.
		sub = resume(t, nodes[2], o)
		publish(t, pub, topic, "6")
		second := expect(t, sub, again("1"), again("3"), fresh("6"))
		if second[0].PacketID != first[0].PacketID || second[1].PacketID != first[2].PacketID {
			t.Errorf("sent again as %d and %d, first as %d and %d", second[0].PacketID, second[1].PacketID, first[0].PacketID, first[2].PacketID)
		}
		sub.Ack(second[1])
		sub.Disconnect()

		publish(t, pub, topic, "7")
		expect(t, resume(t, nodes[0], o), again("1"), again("6"), fresh("7"))
	})
}

func TestOrderlyDisconnectRepeatsNothing(t *testing.T) {
	eachVersion(t, func(t *testing.T, version byte) {
		sub, o, topic := subscribed(t, version)
		pub := visitor(t, 0, version)
		for i := range 9 {
			live, offline := "live "+strconv.Itoa(i), "offline "+strconv.Itoa(i)
			publish(t, pub, topic, live)
			sub.ExpectPayloads(live)
			sub.Disconnect()
			publish(t, pub, topic, offline)
			sub = resume(t, nodes[i%len(nodes)], o)
			sub.Ack(expect(t, sub, fresh(offline))[0])
		}
	})
}

func TestMQTT_3_1_4_3_TakeoverEndsTheOldConnectionAndRepeatsNothing(t *testing.T) {
	eachVersion(t, func(t *testing.T, version byte) {
		old, o, topic := subscribed(t, version)
		pub := visitor(t, 0, version)
		for _, node := range []int{1, 2, 0} {
			publish(t, pub, topic, "done", "open")
			old.Ack(expect(t, old, fresh("done"), fresh("open"))[0])
			old.Ping()
			next := resume(t, nodes[node], o)
			expectEnd(t, old, version, 0x8E)
			next.Ack(expect(t, next, again("open"))[0])
			old = next
		}
	})
}

func TestTakeoversUnderLoadLoseNothing(t *testing.T) {
	const count, perConnection = 6000, 500
	sub, o, topic := subscribed(t, v5)
	pub, published := visitor(t, 0, v5), make(chan error, 1)
	go func() {
		published <- pub.Stream(count, 64, func(i int) packets.Packet { return mqtttest.Message(topic, strconv.Itoa(i)) })
	}()
	for next := 0; next < count; {
		// The old connection is dropped with acknowledgements on their way, so repeats are fair.
		n, _ := strconv.Atoi(string(sub.Receive().Payload))
		if n > next {
			t.Fatalf("got message %d before %d", n, next)
		}
		if n < next {
			continue
		}
		if next++; next%perConnection == 0 {
			old := sub
			sub = resume(t, nodes[next/perConnection%len(nodes)], o)
			old.Close()
		}
	}
	if err := <-published; err != nil {
		t.Fatal(err)
	}
}

func TestMQTT_3_1_2_4_CleanStartWipesTheSession(t *testing.T) {
	eachVersion(t, func(t *testing.T, version byte) {
		sub, o, topic := subscribed(t, version)
		pub := visitor(t, 0, version)
		publish(t, pub, topic, "in flight")
		expect(t, sub, fresh("in flight"))
		sub.Disconnect()
		publish(t, pub, topic, "backlog")

		// The second connect finds nothing either: a clean session ends with its connection.
		for _, o.Persistent = range []bool{false, true} {
			if sub = mqtttest.Connect(t, nodes[2], o); sub.Connack.SessionPresent {
				t.Fatalf("a session is present (persistent: %t)", o.Persistent)
			}
			publish(t, pub, topic, "not subscribed")
			sub.Subscribe(mqtttest.Filter(topic))
			publish(t, pub, topic, "new")
			sub.ExpectPayloads("new")
			sub.Disconnect()
		}
	})
}

func TestQoS0IsNotKeptWhileOffline(t *testing.T) {
	eachVersion(t, func(t *testing.T, version byte) {
		sub, o, topic := subscribed(t, version)
		low, pub := unique(), visitor(t, 0, version)
		sub.Subscribe(packets.Subscription{Filter: low})
		sub.Disconnect()
		pub.Publish(mqtttest.AtQoS0(mqtttest.Message(topic, "sent at 0")), mqtttest.Message(low, "subscribed at 0"), mqtttest.Message(topic, "kept"))
		sub = resume(t, nodes[2], o)
		publish(t, pub, low, "live")
		sub.ExpectPayloads("kept", "live")
	})
}

func TestCloseSaysWhyAndCommitsProgress(t *testing.T) {
	for _, ack := range []node.AckMode{node.AckQuorum, node.AckLocal} {
		t.Run(string(ack), func(t *testing.T) {
			config := node.Config{NodeID: "alone", DataDir: t.TempDir(), Ack: ack}
			start := func() *node.Node {
				n, err := startNode(config)
				if err != nil {
					t.Fatal(err)
				}
				t.Cleanup(func() { _ = n.Close() })
				return n
			}
			n, o := start(), device(v5)
			sub, pub := mqtttest.Connect(t, n.MQTTAddr(), o), mqtttest.Connect(t, n.MQTTAddr(), device(v311))
			sub.Subscribe(mqtttest.Filter("t"))
			publish(t, pub, "t", "done", "open")
			sub.Ack(expect(t, sub, fresh("done"), fresh("open"))[0])
			sub.Ping()

			// Neither client hangs up, which must not hold the node.
			if err := n.Close(); err != nil {
				t.Fatal(err)
			}
			expectEnd(t, sub, v5, 0x8B)
			expectEnd(t, pub, v311, 0x8B)
			expect(t, resume(t, start().MQTTAddr(), o), again("open"))
		})
	}
}
