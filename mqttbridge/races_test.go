package mqttbridge_test

import (
	"errors"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func TestPubacksArePipelinedAndFollowTheCommit(t *testing.T) {
	s := newStepped(t)
	c := s.connect(persistent(v5))
	ids := []uint16{c.QueueWithID(mqtttest.Message("t", "1")), c.QueueWithID(mqtttest.Message("t", "2"))}
	s.send(c)
	for i, a := range []appended{next[*entry.Publish](s), next[*entry.Publish](s)} {
		c.Ping() // fails on a PUBACK
		s.commit(a)
		if got := c.Expect(packets.Puback).PacketID; got != ids[i] {
			t.Fatalf("got PUBACK %d, want %d", got, ids[i])
		}
	}
}

func TestProgressIsCommittedInTheBackground(t *testing.T) {
	s, o := newStepped(t), persistent(v5)
	old := s.connect(o)
	s.subscribe(old, mqtttest.Filter("t"))
	s.commit(put("done", 1), put("open", 2))
	old.Ack(old.ExpectDeliveries(fresh("done"), fresh("open"))[0])
	old.Ping()
	for covered := false; !covered; {
		a := next[*entry.Progress](s)
		s.commit(a)
		p := a.Op.(*entry.Progress)
		covered = p.Cursor == 2 && len(p.Inflight) == 1
	}
	c, _ := s.forceTakeover(o)
	c.ExpectDeliveries(again("open"))
}

func TestInterruptedTurnsAwayConnectedAndWaitingClients(t *testing.T) {
	s := newStepped(t)
	connected, waiting := s.connect(persistent(v5)), s.dial(persistent(v311))
	next[*entry.Connect](s)
	if n := s.Connections(); n != 1 {
		t.Errorf("%d connections, want 1", n)
	}
	s.Interrupted(errors.New("no quorum"))
	connected.ExpectEnd(0x89)
	expectConnack(t, waiting, 0x03)
	if n := s.Connections(); n != 0 {
		t.Errorf("%d connections are left", n)
	}
}

func TestRetainedWriteThatLostIsDeliveredOnlyAtQoS1(t *testing.T) {
	s := newStepped(t)
	high, low := s.connect(persistent(v5)), s.connect(persistent(v5))
	s.subscribe(high, packets.Subscription{Filter: "t", Qos: 1, RetainAsPublished: true})
	s.subscribe(low, packets.Subscription{Filter: "t"})
	s.commit(put("new", 200), put("late", 100), put("newest", 300))
	high.ExpectDeliveries(seen{Payload: "new", QoS: 1, Retain: true}, fresh("late"), seen{Payload: "newest", QoS: 1, Retain: true})
	low.ExpectPayloads("new", "newest")
}

func TestInboundQoS2AnswersFollowTheirCommits(t *testing.T) {
	s := newStepped(t)
	c := s.connect(persistent(v5))
	id := c.QueueWithID(mqtttest.AtQoS2(mqtttest.Message("t", "once")))
	c.Ping() // fails on a PUBREC
	s.commit(next[*entry.Publish](s))
	c.ExpectAnswer(packets.Pubrec, id)

	// The repeat must not be answered ahead of the release that it repeats.
	c.Queue(mqtttest.AckPacket(packets.Pubrel, id))
	c.Queue(mqtttest.AckPacket(packets.Pubrel, id))
	c.Ping()
	s.commit(next[*entry.Release](s), next[*entry.Release](s))
	c.ExpectAnswer(packets.Pubcomp, id)
	if code := c.Expect(packets.Pubcomp).ReasonCode; code != 0x92 {
		t.Fatalf("the second PUBCOMP has code %#x, want 0x92", code)
	}
}

func TestOutboundQoS2PacketsFollowTheirCommits(t *testing.T) {
	s := newStepped(t)
	c := s.connect(persistent(v5))
	s.subscribe(c, packets.Subscription{Filter: "t", Qos: 2, RetainHandling: 2})
	s.commit(appended{Entry: entry.Entry{Op: &entry.Publish{Topic: "t", QoS: 2, Payload: []byte("once")}}})
	onlyPong := func() {
		t.Helper()
		c.Queue(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Pingreq}})
		c.ExpectNext(packets.Pingresp)
	}
	binding := next[*entry.Progress](s)
	onlyPong()
	s.commit(binding)
	id := c.ExpectDeliveries(seen{Payload: "once", QoS: 2})[0].PacketID

	c.Queue(mqtttest.AckPacket(packets.Pubrec, id))
	s.send(c)
	receipt := next[*entry.Progress](s)
	onlyPong()
	s.commit(receipt)
	c.ExpectAnswer(packets.Pubrel, id)
}
