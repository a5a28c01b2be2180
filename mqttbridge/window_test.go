package mqttbridge_test

import (
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

// withBacklog returns a 3.1.1 client that is owed 200 messages, and has read none.
func (s *stepped) withBacklog() *mqtttest.Client {
	s.t.Helper()
	c := s.connect(persistent(v311))
	s.subscribe(c, mqtttest.Filter("t"))
	var backlog []appended
	for version := range ident.Version(200) {
		backlog = append(backlog, at("t", version+1))
	}
	s.commit(backlog...)
	return c
}

// takeWindow acknowledges exactly count deliveries, and checks that no other follows them.
func takeWindow(c *mqtttest.Client, count int) {
	for range count {
		c.Receive()
	}
	for range 2 { // The first answer goes ahead of any delivery that is due.
		c.Queue(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Pingreq}})
		c.ExpectNext(packets.Pingresp)
	}
}

// subscribeSlowly sends a SUBSCRIBE, and returns it uncommitted.
func (s *stepped) subscribeSlowly(c *mqtttest.Client) appended {
	s.t.Helper()
	c.QueueWithID(mqtttest.SubscribePacket(mqtttest.Filter(mqtttest.Unique())))
	s.send(c)
	return next[*entry.Subscribe](s)
}

func TestAcknowledgementsAfterASubscribeMakeRoomOnlyAfterItsSuback(t *testing.T) {
	t.Parallel()
	s := newStepped(t)
	c := s.withBacklog()
	// The client subscribes to one filter after another, and each wait adds only one to its window.
	for window := 20; window < 24; window++ {
		subscribe := s.subscribeSlowly(c)
		takeWindow(c, window)
		s.commit(subscribe)
		c.ExpectNext(packets.Suback)
	}
	for range 200 - 20 - 21 - 22 - 23 {
		c.Receive()
	}
}

func TestAcknowledgementsAfterASubscribeCountIfTheConnectionEndsFirst(t *testing.T) {
	t.Parallel()
	s := newStepped(t)
	c := s.withBacklog()
	s.subscribeSlowly(c)
	takeWindow(c, 20)
	c.Close()
	if p := next[*entry.Disconnect](s).Op.(*entry.Disconnect).Progress; p.Cursor != 20 || len(p.Inflight) != 0 {
		t.Fatalf("the last progress has the cursor %d and %d in flight, want 20 and none", p.Cursor, len(p.Inflight))
	}
}
