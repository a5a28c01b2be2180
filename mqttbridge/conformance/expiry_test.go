package conformance

import (
	"math"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

// clockSlack allows for the cluster's clock, which counts milliseconds and reaches a
// follower with some delay.
const clockSlack = 100 * time.Millisecond

func (s *fixture) expectWaited(start time.Time, least time.Duration) {
	s.Helper()
	if waited := time.Since(start); waited < least-clockSlack {
		s.Fatalf("it came after %s, want at least %s", waited, least)
	}
}

// expectRemaining checks the expiry of a message that waited between least and most.
func (s *fixture) expectRemaining(p packets.Properties, expiry int, least, most time.Duration) {
	s.Helper()
	low, high := expiry-int((most+clockSlack)/time.Second), expiry-int((least-clockSlack)/time.Second)
	if got := int(p.MessageExpiryInterval); got < low || got > high {
		s.Fatalf("%d seconds remain, want %d to %d", got, low, high)
	}
}

func expiring(pk packets.Packet, seconds uint32) packets.Packet {
	pk.Properties.MessageExpiryInterval = seconds
	return pk
}

func TestMQTT_4_1_0_2_SessionEndsWhenItsExpiryHasPassed(t *testing.T) {
	type expiry struct {
		connect    uint32
		disconnect packets.Properties
		kept       bool
	}
	cases(t, only5, map[string]expiry{
		"short":                    {connect: 1},
		"long":                     {connect: 3600, kept: true}, // [MQTT-3.1.2-23]
		"never":                    {connect: math.MaxUint32, kept: true},
		"shortened by DISCONNECT":  {connect: 3600, disconnect: sessionExpiry(1)},
		"ended by DISCONNECT":      {connect: 3600, disconnect: sessionExpiry(0)},
		"lengthened by DISCONNECT": {connect: 1, disconnect: sessionExpiry(3600), kept: true},
	}, func(s *fixture, c expiry) {
		o, pub := s.device(), s.publisher()
		o.Properties = sessionExpiry(c.connect)
		sub := s.connect(o, filter(s.topic, 1))
		sub.Queue(disconnect(0, c.disconnect))
		sub.ExpectClosed()
		pub.send(1, "backlog")
		s.elapse(2)

		sub = s.enter(o, c.kept)
		sub.Subscribe(filter(s.topic, 1))
		pub.send(1, "marker")
		if c.kept {
			sub.ExpectPayloads("backlog")
		}
		sub.ExpectPayloads("marker")
	})
}

func TestMQTT_4_1_0_1_SessionDoesNotExpireWhileConnected(t *testing.T) {
	const expiry = 5
	each(t, only5, func(s *fixture) {
		o := s.device()
		o.Properties = sessionExpiry(expiry)
		sub := s.connect(o, filter(s.topic, 1))
		sub.Disconnect() // which starts a clock that the resume must stop
		sub = sub.resume()
		s.elapse(expiry + 1)
		sub.Disconnect()
		sub = sub.resume()
		s.publisher().send(1, "still subscribed")
		sub.ExpectPayloads("still subscribed")
	})
}

func TestSection_3_1_2_11_2_EachConnectSetsTheExpiry(t *testing.T) {
	each(t, only5, func(s *fixture) {
		// Clean Start says nothing of how long the new session is kept.
		o := s.transient()
		o.Properties = sessionExpiry(3600)
		s.connect(o).Disconnect()
		o.Persistent, o.Properties = true, sessionExpiry(0)
		s.resume(o).Disconnect()
		s.connect(o)
		s.connect(o) // a takeover ends such a session too
	})
}

func TestSection_3_14_2_2_2_DisconnectCannotRaiseAnExpiryOfZero(t *testing.T) {
	each(t, only5, func(s *fixture) {
		o := s.transient()
		published := s.watchWill(&o)
		c := s.connect(o)
		c.Queue(disconnect(0, sessionExpiry(3600)))
		c.ExpectEnd(0x82)
		published() // it was no valid DISCONNECT
		o.Persistent = true
		s.connect(o)
	})
}

func TestMQTT_3_3_2_5_ExpiredMessageIsNotDelivered(t *testing.T) {
	each(t, all, func(s *fixture) {
		sub, member := s.subscriber(2), s.connect(s.device(), filter("$share/g/"+s.topic, 1))
		sub.Disconnect()
		member.Disconnect()
		pub := s.connect(mqtttest.Options{ID: unique(), Version: v5})
		pub.Publish(
			retained(s.topic+"/value", "replaced", 1), expiring(retained(s.topic+"/value", "brief", 1), 1),
			expiring(message(s.topic, "brief", 1), 1), expiring(message(s.topic, "brief", 2), 1), // [MQTT-4.3.3-13]
			expiring(message(s.topic, "lasting", 1), 3600), message(s.topic, "for good", 1),
		)
		s.elapse(2)
		sub.resume().ExpectPayloads("lasting", "for good")
		member.resume().ExpectPayloads("lasting", "for good")

		late := s.connect(s.transient(), filter(s.topic+"/#", 1))
		pub.send(1, "marker")
		late.ExpectPayloads("marker")
	})
}

func TestMQTT_3_3_2_5_MessageExpiresBehindAFullWindow(t *testing.T) {
	each(t, only5, func(s *fixture) {
		o := s.transient()
		o.Properties.ReceiveMaximum = 1
		sub := s.connect(o, filter(s.topic, 1))
		s.publisher().Publish(message(s.topic, "first", 1), expiring(message(s.topic, "brief", 1), 1), message(s.topic, "marker", 1))
		s.elapse(2)
		sub.ExpectPayloads("first", "marker")
	})
}

func TestMQTT_3_3_2_6_RemainingTimeIsForwarded(t *testing.T) {
	const expiry, wait = 600, 3
	each(t, only5, func(s *fixture) {
		live, offline, start := s.subscriber(1), s.subscriber(1), time.Now()
		offline.Disconnect()
		s.publisher().Publish(expiring(retained(s.topic, "value", 1), expiry), message(s.topic, "for good", 1))
		got := live.ExpectDeliveries(fresh("value", 1), fresh("for good", 1))
		s.expectRemaining(got[0].Properties, expiry, 0, time.Since(start))
		s.equal("the properties of a message without expiry", got[1].Properties, packets.Properties{})

		s.elapse(wait)
		for _, c := range []*client{live.resume(), offline.resume(), s.listener(1)} {
			p := c.Receive().Properties
			s.expectRemaining(p, expiry, wait*time.Second, time.Since(start))
		}
	})
}

func TestMQTT_4_3_3_7_DeliveryThatHasBegunDoesNotExpire(t *testing.T) {
	const expiry = 4
	each(t, only5, func(s *fixture) {
		sub, pub := s.subscriber(2), s.publisher()
		for qos := byte(1); qos <= 2; qos++ {
			pub.Publish(expiring(message(s.topic, "begun", qos), expiry))
			sub.ExpectDeliveries(fresh("begun", qos))
		}
		sub.Disconnect()
		s.elapse(expiry + 1)
		for _, pk := range sub.resume().ExpectDeliveries(again("begun", 1), again("begun", 2)) {
			s.equal("the time that remains", pk.Properties.MessageExpiryInterval, uint32(1))
		}
	})
}

func TestChoice_ExpiryOfZeroReachesOnlyThoseWhoAreListening(t *testing.T) {
	// Not beside other tests: a listener that is a second behind misses it too.
	eachHeavy(t, only5, func(s *fixture) {
		live, offline, pub := s.listener(1), s.subscriber(1), s.publisher()
		offline.Disconnect()
		// A retained PUBLISH at QoS 1, by hand: mochi leaves out an interval of zero.
		body := "\x00" + string(rune(len(s.topic))) + s.topic + "\x00\x07" + "\x05\x02\x00\x00\x00\x00" + "now"
		pub.QueueBytes(append([]byte{0x33, byte(len(body))}, body...)...)
		pub.ExpectAnswer(packets.Puback, 7)

		back, late := offline.resume(), s.listener(1)
		pub.send(1, "marker")
		live.ExpectPayloads("now", "marker")
		back.ExpectPayloads("marker")
		late.ExpectPayloads("marker")
	})
}
