package mqttbridge_test

import (
	"errors"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func (s *stepped) awaitHeld() {
	s.t.Helper()
	eventually.Check(s.t, func() error {
		if s.held.Load() == 0 {
			return errors.New("nothing waits for its turn")
		}
		return nil
	})
}

func TestDisconnectThatWaitsForItsTurnGoesAheadOfTheNextConnect(t *testing.T) {
	s, options := newStepped(t), mqtttest.Options{ID: "device", Persistent: true}
	first := s.connect(options)
	s.busy.Store(true)
	first.Queue(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Disconnect}})
	s.send(first)
	s.awaitHeld()

	s.dial(options)
	s.commit(next[*entry.Evict](s))
	if left := next[*entry.Disconnect](s).Op.(*entry.Disconnect); !left.DropWill {
		t.Errorf("the client's DISCONNECT was logged as %+v", left)
	}
}

func TestProgressThatWaitsInTheBackgroundIsHurriedByAQoS2Delivery(t *testing.T) {
	s := newStepped(t)
	device, sender := s.connect(mqtttest.Options{ID: "device", Persistent: true}), s.connect(mqtttest.Options{ID: "sender"})
	device.QueueWithID(mqtttest.SubscribePacket(packets.Subscription{Filter: "t", Qos: 2}))
	s.send(device)
	s.commit(next[*entry.Subscribe](s))
	device.Expect(packets.Suback)
	s.busy.Store(true)
	publish := func(pk packets.Packet) {
		sender.QueueWithID(pk)
		s.send(sender)
		s.commit(next[*entry.Publish](s))
	}

	publish(mqtttest.Message("t", "one"))
	device.Expect(packets.Publish)
	s.awaitHeld()
	publish(mqtttest.AtQoS2(mqtttest.Message("t", "two")))
	s.commit(next[*entry.Progress](s))
	if got := device.Expect(packets.Publish); string(got.Payload) != "two" {
		t.Errorf("got %q", got.Payload)
	}
}
