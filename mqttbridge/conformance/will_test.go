package conformance

import (
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

// withWill is a device whose will is "offline" on the fixture's topic.
func (s *fixture) withWill(delay uint32) mqtttest.Options {
	o := s.device()
	o.Will = new(message(s.topic, "offline", 1))
	o.Will.Properties.WillDelayInterval = delay
	return o
}

// returnAndMark connects without a will, and publishes a marker. By then the
// connection before has ended, and any will that was due has been published.
func (s *fixture) returnAndMark(o mqtttest.Options) {
	s.Helper()
	o.Will = nil
	s.resume(o).send(1, "marker")
}

func TestMQTT_3_1_2_8_WillIsPublishedOnce(t *testing.T) {
	cases(t, all, map[string]func(*fixture, mqtttest.Options){
		"hang-up": func(s *fixture, o mqtttest.Options) { s.connect(o).Close() },
		"hang-up within a packet": func(s *fixture, o mqtttest.Options) {
			c := s.connect(o)
			c.QueueBytes(0x30, 0x09, 0x00)
			s.must(c.Flush())
			c.Close()
		},
		"protocol error": func(s *fixture, o mqtttest.Options) {
			c := s.connect(o)
			c.Queue(mqtttest.ConnectPacket(o))
			c.ExpectEnd(0x82)
		},
		"malformed DISCONNECT": func(s *fixture, o mqtttest.Options) { // [MQTT-3.14.1-1]
			c := s.connect(o)
			if s.version == v31 { // It may have any flags, but no body.
				c.QueueBytes(0xE0, 0x01, 0x00)
			} else {
				c.QueueBytes(0xE1, 0x00)
			}
			c.ExpectEnd(0x81)
		},
		"keepalive": func(s *fixture, o mqtttest.Options) {
			o.Keepalive = 1
			s.connect(o).ExpectEnd(0x8D)
		},
		"takeover": func(s *fixture, o mqtttest.Options) {
			old := s.connect(o)
			o.Will = nil
			s.resume(o)
			old.ExpectEnd(0x8E)
		},
	}, func(s *fixture, live func(*fixture, mqtttest.Options)) {
		watcher, o := s.listener(1), s.withWill(0)
		live(s, o)
		watcher.ExpectPayloads("offline")
		s.returnAndMark(o)
		watcher.ExpectPayloads("marker") // [MQTT-3.1.2-10]
	})
}

func TestSection_3_14_2_1_DisconnectWithAnyOtherCodeKeepsTheWill(t *testing.T) {
	cases(t, only5, map[string]byte{"with will message": 0x04, "unspecified error": 0x80}, func(s *fixture, code byte) {
		watcher, c := s.listener(1), s.connect(s.withWill(0))
		c.Queue(disconnect(code, packets.Properties{}))
		s.equal("packets after DISCONNECT", len(c.ExpectClosed()), 0)
		watcher.ExpectPayloads("offline")
	})
}

func TestMQTT_3_14_4_3_DisconnectDiscardsTheWillThoughAReconnectFollowsAtOnce(t *testing.T) {
	cases(t, all, map[string]bool{"kept session": true, "clean session": false}, func(s *fixture, persistent bool) {
		watcher, o := s.listener(1), s.withWill(0)
		o.Persistent = persistent
		for range 10 {
			c := mqtttest.Connect(s.T, s.place(o.ID), o)
			c.Queue(disconnect(0, packets.Properties{}))
			s.must(c.Flush())
			c.Close()
		}
		mqtttest.Connect(s.T, s.place(o.ID), o).Publish(message(s.topic, "marker", 1))
		watcher.ExpectPayloads("marker")
	})
}

func TestMQTT_3_1_2_15_WillHasItsQoSAndRetain(t *testing.T) {
	cases(t, all, map[string]seen{
		"QoS 0 retained": kept("offline", 0), "QoS 2 retained": kept("offline", 2),
		"QoS 1": fresh("offline", 1), // [MQTT-3.1.2-14]
	}, func(s *fixture, will seen) {
		watcher, o := s.listener(2), s.transient()
		o.Will = new(message(s.topic, will.Payload, will.QoS))
		o.Will.FixedHeader.Retain = will.Retain
		s.connect(o).Close()
		watcher.ExpectDeliveries(fresh(will.Payload, will.QoS))

		late := s.listener(2)
		s.publisher().send(1, "marker")
		if will.Retain {
			late.ExpectDeliveries(will)
		}
		late.ExpectPayloads("marker")
	})
}

func TestMQTT_3_1_3_10_WillCarriesItsPropertiesAndItsExpiryStartsWhenItIsPublished(t *testing.T) {
	each(t, only5, func(s *fixture) {
		const expiry, delay = 600, 2
		watcher, o := s.listener(1), s.withWill(0)
		o.Will.Properties = everyProperty
		o.Will.Properties.MessageExpiryInterval, o.Will.Properties.WillDelayInterval = expiry, delay
		c, start := s.connect(o), time.Now()
		c.Close()
		got := watcher.Receive().Properties
		s.expectRemaining(got, expiry, 0, time.Since(start)-delay*time.Second)
		got.MessageExpiryInterval = 0
		s.equal("the will's properties", got, everyProperty)
	})
}

func TestSection_3_1_3_2_2_WillWaitsForItsDelayOrTheSessionsEnd(t *testing.T) {
	type timing struct{ delay, expiry, due uint32 }
	cases(t, only5, map[string]timing{
		"delay":                    {delay: 2, expiry: 3600, due: 2},
		"cut short by expiry":      {delay: 3600, expiry: 2, due: 2},
		"session that is not kept": {delay: 3600},
	}, func(s *fixture, c timing) {
		watcher, o := s.listener(1), s.withWill(c.delay)
		o.Properties = sessionExpiry(c.expiry)
		device, start := s.connect(o), time.Now()
		device.Close()
		watcher.ExpectPayloads("offline")
		s.expectWaited(start, time.Duration(c.due)*time.Second)

		o.Will = nil
		s.enter(o, c.expiry > c.due).send(1, "marker")
		watcher.ExpectPayloads("marker")
	})
}

func TestSection_3_1_3_2_2_CleanStartPublishesADelayedWill(t *testing.T) {
	cases(t, only5, map[string]bool{"offline": true, "connected": false}, func(s *fixture, offline bool) {
		watcher, old := s.listener(1), s.connect(s.withWill(3600))
		if offline {
			old.Close()
		}
		s.connect(mqtttest.Options{ID: old.options.ID, Version: v5}).send(1, "online")
		watcher.ExpectPayloads("offline", "online")
	})
}

func TestMQTT_3_1_3_9_ReconnectWithinTheDelayDiscardsTheWill(t *testing.T) {
	const delay = 5 // longer than a reconnect takes, on a loaded machine too
	each(t, only5, func(s *fixture) {
		watcher, lost, replaced := s.listener(1), s.connect(s.withWill(delay)), s.connect(s.withWill(delay))
		lost.Close()
		lost.resume()
		// A connection without a will must not inherit one.
		replaced.options.Will = nil
		replaced.resume().Close()
		s.elapse(delay + 1)
		s.publisher().send(1, "marker")
		watcher.ExpectPayloads("marker")
	})
}

func TestChoice_OldOfflineNeverOverwritesANewerOnline(t *testing.T) {
	cases(t, all, map[string]bool{"hang-up": true, "takeover": false}, func(s *fixture, hangUp bool) {
		watcher, o := s.listener(1), s.withWill(0)
		o.Will.FixedHeader.Retain = true
		for i := range 6 {
			c := s.open(o)
			c.QueueWithID(retained(s.topic, "online", 1))
			c.Expect(packets.Connack)
			c.Expect(packets.Puback)
			if i > 0 {
				watcher.ExpectPayloads("offline")
			}
			watcher.ExpectPayloads("online")
			s.listener(1).ExpectDeliveries(kept("online", 1))
			if hangUp {
				c.Close()
			}
		}
	})
}
