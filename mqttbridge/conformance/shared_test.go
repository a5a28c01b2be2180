package conformance

import (
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func TestSection_4_8_2_OneBusyTopicSpreadsAndEachMessageGoesToOneMember(t *testing.T) {
	cases(t, all, map[string]byte{"QoS 0": 0, "QoS 1": 1, "QoS 2": 2}, func(s *fixture, qos byte) {
		w := s.newWorkGroup()
		w.qos = qos
		// Each joins with work under way, and so has it handed over.
		for range 3 {
			w.join()
			w.publish(200)
		}
		w.expectSpread()
	})
}

func TestSection_4_8_2_EachGroupAndEachPlainSubscriptionGetsItsOwnCopy(t *testing.T) {
	each(t, all, func(s *fixture) {
		both, pub := s.connect(s.transient(), s.shared(1), filter(s.topic, 2)), s.publisher()
		otherName := s.connect(s.transient(), filter("$share/h/"+s.topic+"/#", 1))
		otherFilter := s.connect(s.transient(), filter("$share/g/"+s.topic, 0))
		for _, payload := range []string{"first", "marker"} {
			pub.send(2, payload)
			otherName.ExpectDeliveries(fresh(payload, 1))
			otherFilter.ExpectDeliveries(fresh(payload, 0)) // [MQTT-4.8.2-3]
			copies := map[seen]int{}
			for range 2 {
				pk := both.Expect(packets.Publish)
				copies[fresh(string(pk.Payload), pk.FixedHeader.Qos)]++
			}
			s.equal("the copies", copies, map[seen]int{fresh(payload, 1): 1, fresh(payload, 2): 1})
		}
	})
}

func TestSection_4_8_2_NoRetainedValueIsSentOnSubscribing(t *testing.T) {
	each(t, all, func(s *fixture) {
		pub := s.publisher()
		pub.Publish(retained(s.topic, "before", 1))
		member := s.connect(s.transient(), s.shared(1))
		member.expectQuiet()
		pub.Publish(retained(s.topic, "after", 1))
		member.ExpectDeliveries(fresh("after", 1))
	})
}

func TestSection_4_8_2_GroupEndsWithItsLastSubscriber(t *testing.T) {
	cases(t, all, map[string]func(*client){
		"unsubscribe": func(c *client) { c.Unsubscribe(c.s.shared(1).Filter) },
		"session end": func(c *client) { c.s.connect(mqtttest.Options{ID: c.options.ID, Version: c.s.version}) },
	}, func(s *fixture, leave func(*client)) {
		last, pub := s.connect(s.device(), s.shared(1)), s.publisher()
		last.Subscribe(s.shared(1)) // which must not count twice
		pub.send(1, "in flight")
		last.ExpectDeliveries(fresh("in flight", 1))
		leave(last)
		pub.send(1, "unheard")
		first := s.connect(s.transient(), s.shared(1))
		pub.send(1, "marker")
		first.ExpectPayloads("marker")
	})
}

func TestSection_4_8_2_UnacknowledgedQoS1GoesToAnotherMember(t *testing.T) {
	cases(t, all, map[string]bool{"kept session": true, "clean session": false}, func(s *fixture, persistent bool) {
		w, o := s.newWorkGroup(), s.transient()
		o.Persistent = persistent
		leaver := s.connect(o, s.shared(1))
		w.publish(60)
		for i := range 60 {
			if pk := leaver.Expect(packets.Publish); i%3 == 0 {
				leaver.Ack(pk)
				w.note(pk)
			}
		}
		leaver.Ping()
		w.join()
		leaver.Close()
		w.expectSpread()
		if persistent { // and does not go to the first one too
			w.addMember(leaver.resume())
			w.expectSpread()
		}
	})
}

// holdQoS2 has a member leave with a QoS 2 delivery begun, and another take its place.
func holdQoS2(s *fixture) (chosen, other *client, id uint16) {
	s.Helper()
	o := s.device()
	gone := s.watchWill(&o)
	chosen = s.connect(o, s.shared(2))
	s.publisher().send(2, "chosen")
	id = chosen.ExpectDeliveries(fresh("chosen", 2))[0].PacketID
	other = s.connect(s.transient(), s.shared(2))
	chosen.Close()
	gone()
	return chosen, other, id
}

func TestMQTT_4_8_2_4_QoS2IsCompletedWithTheMemberThatWasChosen(t *testing.T) {
	each(t, all, func(s *fixture) {
		chosen, other, id := holdQoS2(s)
		s.publisher().send(2, "marker")
		other.ExpectPayloads("marker")
		chosen = chosen.resume()
		pk := chosen.ExpectDeliveries(again("chosen", 2))[0]
		s.equal("the id", pk.PacketID, id)
		chosen.Ack(pk)
	})
}

func TestMQTT_4_8_2_5_QoS2GoesToNobodyElseWhenTheChosenSessionEnds(t *testing.T) {
	each(t, all, func(s *fixture) {
		chosen, other, _ := holdQoS2(s)
		s.connect(mqtttest.Options{ID: chosen.options.ID, Version: s.version}).send(2, "marker")
		other.ExpectPayloads("marker")
	})
}

func TestMQTT_4_8_2_6_RejectedMessageGoesToNobodyElse(t *testing.T) {
	each(t, only5, func(s *fixture) {
		o, pub := s.device(), s.publisher()
		gone := s.watchWill(&o)
		chosen := s.connect(o, s.shared(2))
		for qos := byte(1); qos <= 2; qos++ {
			pub.send(qos, "rejected")
			chosen.reject(chosen.ExpectDeliveries(fresh("rejected", qos))[0])
		}
		chosen.Ping()
		chosen.Close()
		gone()
		other := s.connect(s.transient(), s.shared(2))
		pub.send(1, "marker")
		other.ExpectPayloads("marker")
	})
}

func TestMQTT_3_10_4_3_MemberThatUnsubscribesFinishesWhatItHasAndGetsNoMore(t *testing.T) {
	each(t, all, func(s *fixture) {
		w, leaver := s.newWorkGroup(), s.connect(s.device(), s.shared(1))
		w.publish(20)
		var open []packets.Packet
		for range 20 {
			open = append(open, leaver.Expect(packets.Publish))
		}
		for i, pk := range open {
			switch i { // with an answer between them, so that it is not taken for stuck
			case 0:
				w.join()
			case 1:
				leaver.Unsubscribe(s.shared(1).Filter)
			}
			leaver.Ack(pk)
			w.note(pk)
		}
		leaver.Ping()
		w.expectSpread()
		leaver.expectQuiet()
	})
}

func TestChoice_BacklogIsTheGroupsWhileAllMembersAreOffline(t *testing.T) {
	each(t, all, func(s *fixture) {
		w, o := s.newWorkGroup(), s.device()
		gone := s.watchWill(&o)
		s.connect(o, s.shared(1)).Close()
		gone()
		w.pub.send(0, "not kept")
		w.publish(limits.PageMessages + 100)
		// A newcomer gets all of it: the member that is still offline hoards nothing.
		w.join()
		w.expectSpread()
		w.addMember(s.resume(o))
		w.expectSpread()
	})
}

func TestChoice_MemberThatNeverAcknowledgesHoardsNothing(t *testing.T) {
	each(t, all, func(s *fixture) {
		o, held := s.device(), 20
		if s.version == v5 {
			o.Properties.ReceiveMaximum, held = limits.Window, limits.GroupWindow
		}
		w, stuck := s.newWorkGroup(), s.connect(o, s.shared(1))
		w.publish(2 * limits.GroupWindow)
		for range held {
			stuck.Expect(packets.Publish)
		}
		stuck.expectQuiet()
		w.join()
		w.expectSpread()
		stuck.Ping()
	})
}

func TestChoice_MemberThatNeverReadsHoardsNothing(t *testing.T) {
	// Far more than the socket holds. At QoS 0 what it does hold counts as delivered.
	const count, inSocket = 96, 64
	cases(t, []byte{v311}, map[string]byte{"QoS 0": 0, "QoS 1": 1}, func(s *fixture, qos byte) {
		w := s.newWorkGroup()
		s.connect(s.device(), s.shared(qos))
		w.size = 32 * limits.KiB
		w.publish(count)
		w.join()
		for n := inSocket; n < count; n++ {
			for !w.done[n] {
				w.next()
			}
		}
		if qos > 0 {
			w.expectSpread()
		}
	})
}

func subscribeWithOrder(c *client, order string) packets.Packet {
	c.s.Helper()
	pk := mqtttest.SubscribePacket(c.s.shared(1))
	pk.Properties.User = []packets.UserProperty{{Key: "braid-order", Val: order}}
	c.QueueWithID(pk)
	return c.Expect(packets.Suback)
}

func TestChoice_BraidOrderKeepsEachTopicInOrderWhileMembersJoin(t *testing.T) {
	each(t, all, func(s *fixture) {
		// One member asks for the whole group, so the others may be of any version.
		w, asker := s.newWorkGroup(), s.connect(mqtttest.Options{ID: unique(), Version: v5})
		w.topics = 60
		s.equal("the SUBACK", subscribeWithOrder(asker, "topic").ReasonCodes, []byte{1})
		hurry := w.addSlowMember(asker)
		w.publish(100)
		for range 2 {
			w.join()
			w.publish(300)
		}
		hurry()
		last := map[string]int{}
		for _, d := range w.finish() {
			if before, ok := last[d.TopicName]; ok && before > number(d.Packet) {
				s.Fatalf("message %d came after %d on %s", number(d.Packet), before, d.TopicName)
			}
			last[d.TopicName] = number(d.Packet)
		}
		// Members get even shares of the lanes, which only many topics make even shares of the work.
		w.topics = 4 * ruleset.Lanes
		w.expectSpread()
	})
}

func TestChoice_BraidOrderWithAnotherValueIsRefused(t *testing.T) {
	cases(t, only5, map[string]byte{"with its reason": 1, "without problem information": 0}, func(s *fixture, wanted byte) {
		o := s.transient()
		o.Properties.RequestProblemInfo, o.Properties.RequestProblemInfoFlag = wanted, true
		c := s.connect(o, filter(s.topic+"/marker", 1))
		suback := subscribeWithOrder(c, "time")
		s.equal("the SUBACK", suback.ReasonCodes, []byte{0x83})
		s.equal("a reason that names the option", strings.Contains(suback.Properties.ReasonString, "braid-order"), wanted == 1) // [MQTT-3.1.2-29]
		c.Publish(message(s.topic, "unheard", 1), message(s.topic+"/marker", "marker", 1))
		c.ExpectPayloads("marker")
	})
}
