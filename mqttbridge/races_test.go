package mqttbridge_test

import (
	"context"
	"errors"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/mqtttest"
)

func TestPubacksArePipelinedAndFollowTheCommit(t *testing.T) {
	s := newStepped(t)
	c := s.connect(device(v5))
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
	s, o := newStepped(t), device(v5)
	old := s.connect(o)
	s.subscribe(old, mqtttest.Filter("t"))
	s.commit(put("done", 1), put("open", 2))
	old.Ack(expect(t, old, fresh("done"), fresh("open"))[0])
	old.Ping()
	for covered := false; !covered; {
		a := next[*entry.Progress](s)
		s.commit(a)
		p := a.Op.(*entry.Progress)
		covered = p.Cursor == 2 && len(p.Inflight) == 1
	}
	// The old connection's last word is never committed, as if its node had died.
	expect(t, s.connect(o), again("open"))
}

func TestTakeoverThatOvertakesProgressRepeatsNoRetainedValue(t *testing.T) {
	s, o := newStepped(t), device(v5)
	s.commit(put("value", 1))
	old := s.connect(o)
	s.subscribe(old, mqtttest.Filter("t"))
	old.ExpectPayloads("value")
	old.Ping()
	overtaken := next[*entry.Progress](s)

	c := s.connect(o)
	expectEnd(t, old, v5, 0x8E)
	s.commit(overtaken, next[*entry.Disconnect](s), put("live", 2))
	expect(t, c, fresh("live"))
}

func TestOutdatedConnectIsMadeAgainWhileItsClientWaits(t *testing.T) {
	s, o := newStepped(t), device(v5)
	slow, stuck := s.dial(o), next[*entry.Connect](s)
	quick := s.connect(o)
	s.commit(stuck)
	retry := next[*entry.Connect](s)
	quick.Ping()
	s.commit(retry)
	expectConnack(t, slow, 0)
	expectEnd(t, quick, v5, 0x8E)
}

func TestConnectTakenOverInItsOwnCommitIsAcceptedThenEnded(t *testing.T) {
	s := newStepped(t)
	c, own := s.dial(device(v5)), next[*entry.Connect](s)
	rival := entry.Entry{Client: own.Client, Epoch: s.NewEpoch(own.Epoch), Op: &entry.Connect{Previous: own.Epoch}}
	s.commit(own, appended{Entry: rival})
	expectConnack(t, c, 0)
	expectEnd(t, c, v5, 0x8E)
}

func TestConnectDuringCloseTouchesNoSession(t *testing.T) {
	s, arrived := newStepped(t), make(chan struct{})
	s.awaitService <- func(ctx context.Context) {
		close(arrived)
		<-ctx.Done()
	}
	c := s.dial(mqtttest.Options{ID: "clean", Version: v5})
	<-arrived
	s.Close()
	expectConnack(t, c, 0x88)
	if len(s.appended) > 0 {
		t.Fatalf("a refused client appended %T", (<-s.appended).Op)
	}
}

func TestInterruptedTurnsAwayConnectedAndWaitingClients(t *testing.T) {
	s := newStepped(t)
	connected, waiting := s.connect(device(v5)), s.dial(device(v311))
	next[*entry.Connect](s)
	if n := s.Connections(); n != 1 {
		t.Errorf("%d connections, want 1", n)
	}
	s.Interrupted(errors.New("no quorum"))
	expectEnd(t, connected, v5, 0x88)
	expectConnack(t, waiting, 0x03)
	if n := s.Connections(); n != 0 {
		t.Errorf("%d connections are left", n)
	}
}

func TestRetainedWriteThatLostIsDeliveredOnlyAtQoS1(t *testing.T) {
	s := newStepped(t)
	high, low := s.connect(device(v5)), s.connect(device(v5))
	s.subscribe(high, packets.Subscription{Filter: "t", Qos: 1, RetainAsPublished: true})
	s.subscribe(low, packets.Subscription{Filter: "t"})
	s.commit(put("new", 200), put("late", 100), put("newest", 300))
	expect(t, high, seen{Payload: "new", QoS: 1, Retain: true}, fresh("late"), seen{Payload: "newest", QoS: 1, Retain: true})
	low.ExpectPayloads("new", "newest")
}
