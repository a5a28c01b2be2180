package conformance

import (
	"strconv"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func TestMQTT_3_1_2_5_ResumeHasWhatWasMissedAndRepeatsNothing(t *testing.T) {
	each(t, all, func(s *fixture) {
		sub, pub := s.subscriber(2), s.publisher()
		for i := range 6 {
			live, offline, qos := "live "+strconv.Itoa(i), "offline "+strconv.Itoa(i), byte(1+i%2)
			pub.send(qos, live)
			sub.ExpectPayloads(live)
			sub.Disconnect()
			pub.send(qos, offline) // [MQTT-4.5.0-1]
			sub = sub.resume()     // [MQTT-3.2.2-3]
			sub.Ack(sub.ExpectDeliveries(fresh(offline, qos))[0])
		}
	})
}

func TestMQTT_3_1_2_4_CleanStartWipesTheSession(t *testing.T) {
	each(t, all, func(s *fixture) {
		sub, pub := s.subscriber(1), s.publisher()
		pub.send(1, "in flight")
		sub.ExpectDeliveries(fresh("in flight", 1))
		sub.Disconnect()
		pub.send(1, "backlog")

		// The second connect finds nothing either: a clean session ends with its connection.
		o := sub.options
		for _, o.Persistent = range []bool{false, true} {
			sub = s.connect(o) // [MQTT-3.2.2-2] [MQTT-3.1.2-6]
			pub.send(1, "not subscribed")
			sub.Subscribe(filter(s.topic, 1))
			pub.send(1, "new")
			sub.ExpectPayloads("new")
			sub.Disconnect()
		}
	})
}

func TestMQTT_3_1_4_3_TakeoversUnderLoadLoseNothingAndRepeatNoQoS2(t *testing.T) {
	const count, perConnection = 1500, 250
	for _, qos := range []byte{1, 2} {
		t.Run("QoS "+strconv.Itoa(int(qos)), func(t *testing.T) {
			eachHeavy(t, since311, func(s *fixture) {
				sub, w := s.connect(s.device(), filter(s.topic+"/+", qos)), s.newWorkGroup()
				w.qos = qos
				w.publish(perConnection)
				// unreleased is what a client keeps, to know a repeat at QoS 2.
				unreleased := map[uint16]bool{}
				for next := 0; next < count; {
					pk, err := sub.Read()
					s.must(err)
					id, n := pk.PacketID, number(pk)
					if pk.FixedHeader.Type == packets.Pubrel {
						delete(unreleased, id)
						sub.answer(packets.Pubcomp, id)
						continue
					}
					repeat := n < next // fair at QoS 1: acknowledgements were on their way
					if qos == 2 {
						repeat, unreleased[id] = unreleased[id], true
						sub.answer(packets.Pubrec, id)
					} else {
						sub.Ack(pk)
					}
					if repeat {
						continue
					}
					s.equal("the next message", n, next)
					if next++; next%perConnection == perConnection/2 {
						s.must(sub.Flush())
						sub = sub.resume()
						w.publish(perConnection)
					}
				}
			})
		})
	}
}

func TestChoice_QoS0IsNotKeptWhileOffline(t *testing.T) {
	each(t, all, func(s *fixture) {
		low, pub := unique(), s.publisher()
		sub := s.connect(s.device(), filter(s.topic, 1), filter(low, 0))
		sub.Disconnect()
		pub.Publish(message(s.topic, "sent at 0", 0), message(low, "subscribed at 0", 1), message(s.topic, "kept", 1))
		sub = sub.resume()
		pub.Publish(message(low, "live", 1))
		sub.ExpectPayloads("kept", "live")
	})
}

func TestSection_3_14_2_1_ShutdownSaysWhyAndCommitsProgress(t *testing.T) {
	t.Parallel()
	for _, ack := range []node.AckMode{node.AckQuorum, node.AckLocal} {
		t.Run(string(ack), func(t *testing.T) {
			t.Parallel()
			config := node.Config{NodeID: "alone", DataDir: t.TempDir(), Ack: ack}
			n := ownNode(t, config)
			s := newFixture(t, v5, n.MQTTAddr())
			sub, pub := s.subscriber(1), s.connect(mqtttest.Options{ID: unique(), Version: v311})
			pub.send(1, "done", "open")
			sub.Ack(sub.ExpectDeliveries(fresh("done", 1), fresh("open", 1))[0])
			sub.Ping()

			// Neither client hangs up, which must not hold the node.
			s.must(n.Close())
			sub.ExpectEnd(0x8B)
			pub.ExpectEnd(0x8B)
			newFixture(t, v5, ownNode(t, config).MQTTAddr()).resume(sub.options).ExpectDeliveries(again("open", 1))
		})
	}
}
