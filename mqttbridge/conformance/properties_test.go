package conformance

import (
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

// The other properties have [MQTT-3.3.2-4], [MQTT-3.3.2-15] to [MQTT-3.3.2-17] and [MQTT-3.3.2-20].
func TestMQTT_3_3_2_18_PropertiesAreForwardedUnalteredAndInOrder(t *testing.T) {
	each(t, all, func(s *fixture) {
		live, offline, member := s.subscriber(1), s.subscriber(1), s.connect(s.transient(), s.shared(1))
		offline.Disconnect()
		pk := retained(s.topic, "body", 1)
		pk.Properties = everyProperty
		s.connect(mqtttest.Options{ID: unique(), Version: v5}).Publish(pk)

		var want packets.Properties
		if s.version == v5 {
			want = everyProperty
		}
		expect := func(c *client) {
			s.Helper()
			got := c.Expect(packets.Publish)
			s.equal("the delivery", []any{got.TopicName, string(got.Payload), got.Properties}, []any{s.topic, "body", want})
		}
		for _, c := range []*client{live, member, offline.resume(), s.listener(1)} {
			expect(c)
		}
		expect(live.resume())
	})
}

func TestSection_4_10_ResponseFindsItsRequest(t *testing.T) {
	each(t, only5, func(s *fixture) {
		responder, request := s.listener(1), message(s.topic, "question", 1)
		request.Properties = packets.Properties{ResponseTopic: unique(), CorrelationData: []byte{0, 7}}
		requester := s.connect(s.transient(), filter(request.Properties.ResponseTopic, 1))
		requester.Publish(request)

		asked := responder.Receive().Properties
		response := message(asked.ResponseTopic, "answer", 1)
		response.Properties.CorrelationData = asked.CorrelationData
		responder.Publish(response)
		s.equal("the response's properties", requester.Receive().Properties, packets.Properties{CorrelationData: []byte{0, 7}})
	})
}

func aliased(topic string, alias uint16) packets.Packet {
	pk := message(topic, "body", 1)
	pk.Properties.TopicAlias, pk.Properties.TopicAliasFlag = alias, true
	return pk
}

func TestMQTT_3_3_2_12_ClientsAliasesAreResolved(t *testing.T) {
	each(t, only5, func(s *fixture) {
		sub, pub, other := s.connect(s.transient(), filter(s.topic+"/+", 1)), s.connect(s.device()), s.publisher()
		a, b, c, highest := s.topic+"/a", s.topic+"/b", s.topic+"/c", pub.Connack.Properties.TopicAliasMaximum
		pub.Publish(aliased(a, 1), aliased(b, highest))
		other.Publish(aliased(c, 1))
		pub.Publish(aliased("", 1), aliased(c, 1), aliased("", 1), aliased("", highest))
		for _, want := range []string{a, b, c, a, c, c, b} {
			pk := sub.Receive()
			s.equal("the topic and its alias", []any{pk.TopicName, pk.Properties.TopicAliasFlag}, []any{want, false}) // [MQTT-3.1.2-27]
		}

		pub = pub.resume()
		pub.QueueWithID(aliased("", 1))
		pub.ExpectEnd(0x82) // [MQTT-3.3.2-7]
		other.QueueWithID(aliased(a, highest+1))
		other.ExpectEnd(0x94) // [MQTT-3.3.2-9]
	})
}

func TestMQTT_3_1_2_26_BrokersAliasesStayWithinTheClientsMaximumAndItsConnection(t *testing.T) {
	const most = 2
	each(t, only5, func(s *fixture) {
		o, pub := s.device(), s.publisher()
		o.Properties.TopicAliasMaximum = most
		sub, levels := s.connect(o, filter(s.topic+"/+", 1)), strings.Split("aababccabb", "")
		for _, level := range levels {
			pub.Publish(message(s.topic+"/"+level, "body", 1))
		}
		// Nothing is acknowledged, so the second connection gets it all again.
		for range 2 {
			known, saved := map[uint16]string{}, 0
			for _, level := range levels {
				pk := sub.Expect(packets.Publish)
				alias := pk.Properties.TopicAlias
				if pk.Properties.TopicAliasFlag && (alias == 0 || alias > most) {
					s.Fatalf("got alias %d, with a maximum of %d", alias, most)
				}
				if pk.TopicName == "" {
					pk.TopicName = known[alias]
					saved++
				}
				known[alias] = pk.TopicName
				s.equal("the topic", pk.TopicName, s.topic+"/"+level)
			}
			s.equal("that an alias stood for a topic", saved > 0, true)
			sub = sub.resume()
		}
	})
}
