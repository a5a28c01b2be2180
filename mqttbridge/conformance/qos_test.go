package conformance

import (
	"math"
	"strconv"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func TestMQTT_3_8_4_8_DeliveryIsAtTheLowerQoS(t *testing.T) {
	each(t, all, func(s *fixture) {
		subs := []*client{s.listener(0), s.listener(1), s.listener(2)}
		for _, from := range all {
			pub := s.connect(mqtttest.Options{ID: unique(), Version: from})
			for qos := range byte(3) {
				pub.send(qos, "body")
				for granted, sub := range subs {
					sub.Ack(sub.ExpectDeliveries(fresh("body", min(qos, byte(granted))))[0])
				}
			}
		}
	})
}

func TestMQTT_4_3_2_5_AcknowledgedIDNamesANewMessageWhateverItsDUP(t *testing.T) {
	each(t, all, func(s *fixture) {
		sub, pub := s.listener(1), s.publisher()
		for _, payload := range []string{"1", "2"} {
			pk := message(s.topic, payload, 1)
			pk.PacketID, pk.FixedHeader.Dup = math.MaxUint16, true
			pub.Queue(pk)
			pub.ExpectAnswer(packets.Puback, pk.PacketID) // [MQTT-4.3.2-4]
		}
		sub.ExpectDeliveries(fresh("1", 1), fresh("2", 1)) // [MQTT-3.3.1-3]
	})
}

func TestMQTT_2_2_1_4_IDInFlightIsNotUsedAgain(t *testing.T) {
	const count = math.MaxUint16 + 10
	eachHeavy(t, only5, func(s *fixture) {
		sub, pub := s.subscriber(1), s.publisher()
		var publishing errgroup.Group
		publishing.Go(func() error {
			return pub.Stream(count, 512, func(int) packets.Packet { return message(s.topic, "", 1) })
		})
		held := sub.Expect(packets.Publish).PacketID
		for i := 1; i < count; i++ {
			if id := sub.Receive().PacketID; id == 0 || id == held {
				s.Fatalf("delivery %d has id %d, with %d in flight", i, id, held)
			}
		}
		s.must(publishing.Wait())
	})
}

// exactlyOnce sends a QoS 2 PUBLISH under id 7, and expects its PUBREC.
func exactlyOnce(c *client, payload string, dup bool) {
	c.s.Helper()
	pk := message(c.s.topic, payload, 2)
	pk.PacketID, pk.FixedHeader.Dup = 7, dup
	c.Queue(pk)
	c.ExpectAnswer(packets.Pubrec, 7) // [MQTT-4.3.3-8]
}

func release(c *client, code byte) {
	c.s.Helper()
	c.answer(packets.Pubrel, 7)
	c.expectAnswer(packets.Pubcomp, 7, code) // [MQTT-4.3.3-11]
}

func TestMQTT_4_3_3_10_RepeatBeforePubrelIsDeliveredOnce(t *testing.T) {
	each(t, all, func(s *fixture) {
		sub, pub := s.listener(2), s.publisher()
		for _, dup := range []bool{false, true, false} {
			exactlyOnce(pub, "first", dup)
		}
		release(pub, 0)
		exactlyOnce(pub, "second", true) // [MQTT-4.3.3-12]
		release(pub, 0)
		sub.ExpectDeliveries(fresh("first", 2), fresh("second", 2))
	})
}

func TestMQTT_4_3_3_10_RepeatOnALaterConnectionIsDeliveredOnce(t *testing.T) {
	cases(t, all, endings, func(s *fixture, end ending) {
		sub, pub := s.listener(2), s.connect(s.device())
		exactlyOnce(pub, "first", false)
		pub = end(pub) // as if the PUBREC was lost
		exactlyOnce(pub, "first", true)
		pub = end(pub) // or the PUBREL
		release(pub, 0)
		pub = end(pub) // or the PUBCOMP
		release(pub, s.code(0x92, 0))
		exactlyOnce(pub, "second", false)
		sub.ExpectDeliveries(fresh("first", 2), fresh("second", 2))
	})
}

func TestMQTT_4_3_3_10_ConnectionCutBeforeAnyAnswerDeliversOnce(t *testing.T) {
	each(t, all, func(s *fixture) {
		sub, pub := s.listener(2), s.connect(s.device())
		cut := func(pk packets.Packet) {
			pk.PacketID = 7
			pub.Queue(pk)
			s.must(pub.Flush())
			pub.Close()
			pub = pub.resume()
		}
		for i := range 8 {
			payload := strconv.Itoa(i)
			cut(message(s.topic, payload, 2))
			exactlyOnce(pub, payload, true)
			cut(mqtttest.AckPacket(packets.Pubrel, 7))
			pub.answer(packets.Pubrel, 7)
			pub.Expect(packets.Pubcomp) // with either code: the first PUBREL may have counted
		}
		pub.send(1, "marker")
		sub.ExpectPayloads("0", "1", "2", "3", "4", "5", "6", "7", "marker")
	})
}

func TestMQTT_3_1_2_4_CleanStartForgetsUnreleasedIDs(t *testing.T) {
	each(t, all, func(s *fixture) {
		sub, old := s.listener(2), s.connect(s.device())
		exactlyOnce(old, "old", false)
		exactlyOnce(s.connect(mqtttest.Options{ID: old.options.ID, Version: s.version}), "new", false)
		sub.ExpectPayloads("old", "new")
	})
}

func TestSection_3_6_2_1_PubrecForAnUnknownIDIsReleased(t *testing.T) {
	each(t, all, func(s *fixture) {
		c := s.publisher()
		c.answer(packets.Puback, 7)
		c.answer(packets.Pubcomp, 8)
		c.answer(packets.Pubrec, 9)
		c.expectAnswer(packets.Pubrel, 9, s.code(0x92, 0))
	})
}

func TestMQTT_4_3_3_4_EachPubrecGetsItsPubrel(t *testing.T) {
	each(t, all, func(s *fixture) {
		sub, pub := s.subscriber(2), s.publisher()
		pub.send(2, "once")
		id := sub.ExpectDeliveries(fresh("once", 2))[0].PacketID
		for range 2 {
			sub.answer(packets.Pubrec, id)
			sub.expectAnswer(packets.Pubrel, id, 0)
		}
		sub.answer(packets.Pubcomp, id)
		pub.send(2, "marker")
		sub.ExpectDeliveries(fresh("marker", 2))
	})
}

func TestMQTT_4_3_3_6_DeliveryResumesAtTheStepWhereItStopped(t *testing.T) {
	cases(t, all, endings, func(s *fixture, end ending) {
		sub, pub := s.subscriber(2), s.publisher()
		pub.send(2, "once")
		id := sub.ExpectDeliveries(fresh("once", 2))[0].PacketID

		sub = end(sub)
		s.equal("the id", sub.ExpectDeliveries(again("once", 2))[0].PacketID, id)
		sub.answer(packets.Pubrec, id)
		sub.expectAnswer(packets.Pubrel, id, 0)
		for range 2 {
			sub = end(sub)
			sub.expectAnswer(packets.Pubrel, id, 0) // [MQTT-4.3.3-5]
		}
		sub.answer(packets.Pubcomp, id)

		sub = end(sub)
		pub.send(2, "marker")
		sub.ExpectDeliveries(fresh("marker", 2))
	})
}

func TestMQTT_4_4_0_1_UnacknowledgedGoFirstInOrderWithTheirIDsAndDUP(t *testing.T) {
	cases(t, all, endings, func(s *fixture, end ending) {
		sub, pub := s.subscriber(2), s.publisher()
		pub.send(2, "a", "b", "c")
		pub.send(1, "d", "e", "f", "g")
		first := sub.ExpectDeliveries(fresh("a", 2), fresh("b", 2), fresh("c", 2), fresh("d", 1), fresh("e", 1), fresh("f", 1), fresh("g", 1))
		// Later acknowledgements and a repeated one must cover nothing else.
		for _, i := range []int{6, 4, 6, 1} {
			sub.Ack(first[i])
		}
		sub.answer(packets.Pubrec, first[0].PacketID)
		sub.ExpectAnswer(packets.Pubrel, first[0].PacketID)

		sub = end(sub)
		pub.send(1, "h")
		sub.expectAnswer(packets.Pubrel, first[0].PacketID, 0)
		second := sub.ExpectDeliveries(again("c", 2), again("d", 1), again("f", 1), fresh("h", 1))
		for i, was := range []int{2, 3, 5} {
			s.equal("the id of "+string(second[i].Payload), second[i].PacketID, first[was].PacketID)
		}
		sub.answer(packets.Pubcomp, first[0].PacketID)
		sub.Ack(second[2])
		sub.Disconnect()

		pub.send(1, "backlog")
		sub.resume().ExpectDeliveries(again("c", 2), again("d", 1), again("h", 1), fresh("backlog", 1))
	})
}

func TestMQTT_4_4_0_2_ErrorCodeEndsADelivery(t *testing.T) {
	each(t, only5, func(s *fixture) {
		o, pub := s.device(), s.publisher()
		o.Properties.ReceiveMaximum = 1 // so each must also give back its place
		sub := s.connect(o, filter(s.topic, 2))
		pub.send(1, "one")
		pub.send(2, "two", "open")
		sub.reject(sub.ExpectDeliveries(fresh("one", 1))[0])
		sub.reject(sub.ExpectDeliveries(fresh("two", 2))[0])
		sub.ExpectDeliveries(fresh("open", 2))
		sub.expectQuiet() // a PUBREL would fail this
		sub.Disconnect()
		sub.resume().ExpectDeliveries(again("open", 2))
	})
}

func TestSection_4_6_PipelinedQoS2KeepsItsOrderAtEachStep(t *testing.T) {
	const count = 20 // A new connection has room for as many.
	each(t, all, func(s *fixture) {
		sub, pub := s.subscriber(2), s.publisher()
		var sent, got [count]uint16
		for i := range sent {
			sent[i] = pub.QueueWithID(message(s.topic, strconv.Itoa(i), 2))
		}
		for _, id := range sent {
			pub.ExpectAnswer(packets.Pubrec, id)
			pub.answer(packets.Pubrel, id)
		}
		for _, id := range sent {
			pub.ExpectAnswer(packets.Pubcomp, id)
		}
		for i := range got {
			got[i] = sub.ExpectDeliveries(fresh(strconv.Itoa(i), 2))[0].PacketID
		}
		for _, id := range got {
			sub.answer(packets.Pubrec, id)
		}
		for _, id := range got {
			sub.expectAnswer(packets.Pubrel, id, 0)
		}
	})
}

func TestMQTT_4_6_0_5_PipelinedPublishersKeepTheirOrderAcrossTopics(t *testing.T) {
	// More than the broker reads ahead, so that it must push back and go on. In MQTT 5
	// the Receive Maximum would forbid that.
	const count, publishers = limits.Unanswered + 2000, 3
	eachHeavy(t, []byte{v311}, func(s *fixture) {
		sub := s.connect(s.transient(), filter(s.topic+"/#", 1))
		var publishing errgroup.Group
		for p := range publishers {
			pub := s.publisher()
			publishing.Go(func() error {
				return pub.Stream(count, count, func(i int) packets.Packet {
					return message(s.topic+"/"+strconv.Itoa(i%7), numbered(i*publishers+p, 0), 1)
				})
			})
		}
		var next [publishers]int
		for range count * publishers {
			n := number(sub.Receive())
			p, i := n%publishers, n/publishers
			if i != next[p] {
				s.Fatalf("got message %d of publisher %d, want %d", i, p, next[p])
			}
			next[p]++
		}
		s.must(publishing.Wait())
	})
}

func TestChoice_AcknowledgementOfTheWrongTypeEndsTheConnectionAndCompletesNothing(t *testing.T) {
	type mistake struct {
		qos, answer byte
		released    bool
	}
	cases(t, since311, map[string]mistake{
		"PUBREC at QoS 1":     {qos: 1, answer: packets.Pubrec},
		"PUBCOMP at QoS 1":    {qos: 1, answer: packets.Pubcomp},
		"PUBACK at QoS 2":     {qos: 2, answer: packets.Puback},
		"PUBCOMP too early":   {qos: 2, answer: packets.Pubcomp},
		"PUBACK for a PUBREL": {qos: 2, answer: packets.Puback, released: true},
	}, func(s *fixture, m mistake) {
		sub := s.subscriber(2)
		s.publisher().send(m.qos, "owed")
		id := sub.ExpectDeliveries(fresh("owed", m.qos))[0].PacketID
		if m.released {
			sub.answer(packets.Pubrec, id)
			sub.ExpectAnswer(packets.Pubrel, id)
		}
		sub.answer(m.answer, id)
		sub.ExpectEnd(0x82)
		if sub = sub.resume(); m.released { // [MQTT-4.3.2-3] [MQTT-4.3.3-3] [MQTT-4.3.3-5]
			sub.expectAnswer(packets.Pubrel, id, 0)
		} else {
			sub.ExpectDeliveries(again("owed", m.qos))
		}
	})
}

func TestChoice_PubrecFromAClientThatCommitsEndsTheConnection(t *testing.T) {
	each(t, only5, func(s *fixture) {
		sub := s.connect(s.committer(), filter(s.topic, 1))
		s.publisher().send(2, "owed")
		sub.answer(packets.Pubrec, sub.ExpectDeliveries(fresh("owed", 1))[0].PacketID)
		sub.ExpectEnd(0x82)
	})
}
