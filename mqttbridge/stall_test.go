package mqttbridge_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/mqttbridge"
)

func oneReplay(c *mqttbridge.Config) { c.Limits.Replays = 1 }

// awaitStall returns once the client that has the node's one slot for a replay has stalled, and so lost that slot.
func (f *autoCommit) awaitStall() {
	f.t.Helper()
	other := f.connect(transient(v5))
	eventually.Check(f.t, func() error {
		if ack := other.SubscribeWith(mqtttest.UserProperties(earliest...), mqtttest.Filter("other")); ack.ReasonCodes[0] != 1 {
			return errors.New(ack.Properties.ReasonString)
		}
		return nil
	})
}

func TestClientThatStopsAcknowledgingMissesNothingWhenItGoesOn(t *testing.T) {
	f := newAutoCommit(t, oneReplay)
	messages := bulky(12)
	f.log(messages[:8]...)
	c := f.listen(slow(persistent(v5)), earliest, "t")
	first := c.Expect(packets.Publish)
	f.log(messages[8:10]...)
	f.awaitStall()
	if stalls := f.Meters().Stalls.Load(); stalls != 1 {
		t.Errorf("%d stalls were counted, want 1", stalls)
	}
	f.log(append(messages[10:], marker("t"))...)

	c.Ack(first)
	got := append([]packets.Packet{first}, untilMarker(c)...)
	if expectNumbered(t, got, 1); len(got) != len(messages) {
		t.Fatalf("got %d messages, want %d", len(got), len(messages))
	}
}

func TestClientThatStopsReadingAtQoS2GetsWhatWasBoundForIt(t *testing.T) {
	f := newAutoCommit(t, oneReplay)
	messages := bulky(160) // more than the sockets hold
	for i, a := range messages {
		p := a.Op.(*entry.Publish)
		p.QoS, p.ID = 2, ident.PacketID(i+1)
	}
	f.log(messages...)
	o := persistent(v5)
	o.Properties.ReceiveMaximum = limits.Window
	c := f.connect(o)
	c.SubscribeWith(mqtttest.UserProperties(earliest...), packets.Subscription{Filter: "t", Qos: 2})
	f.awaitStall()

	var got []packets.Packet
	for range messages {
		got = append(got, c.Expect(packets.Publish))
	}
	expectNumbered(t, got, 1)
}

func TestClientThatStopsReadingInAPayloadGetsTheRestOfIt(t *testing.T) {
	f := newAutoCommit(t, oneReplay)
	payload := make([]byte, 12*limits.MiB) // more than the sockets hold
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload)
	image := at("t", 1)
	image.Op.(*entry.Publish).Payload = payload
	f.log(image, at("t", 2))
	c := f.listen(persistent(v5), earliest, "t")
	f.awaitStall()
	f.log(marker("t"))

	if got := c.Receive().Payload; !bytes.Equal(got, payload) {
		t.Fatalf("got %d bytes that are not the payload's %d", len(got), len(payload))
	}
	c.ExpectPayloads("t2", end)
}

func TestUploadThatStallsMakesWayForOneThatMoves(t *testing.T) {
	f := newAutoCommit(t, func(c *mqttbridge.Config) { c.MaxPacketSize = limits.InboundBytes })
	stalled := f.connect(transient(v5))
	stalled.QueueBytes(packets.Publish<<4, 0xf0, 0xff, 0xff, 0x7f) // it claims all of the memory
	stalled.QueueBytes(make([]byte, 2*limits.SmallPacketBytes)...)
	f.send(stalled)

	// Whichever asks first, some upload comes after the claim.
	healthy, ended := f.connect(transient(v5)), make(chan packets.Packet)
	go func() {
		pk, _ := stalled.Await(packets.Disconnect)
		ended <- pk
	}()
	for {
		select {
		case pk := <-ended:
			if pk.ReasonCode != packets.ErrServerBusy.Code {
				t.Fatalf("the stalled upload ended with %#x %q", pk.ReasonCode, pk.Properties.ReasonString)
			}
			if f.Load().InboundWaits == 0 {
				t.Error("no packet counts as having waited")
			}
			return
		default:
			healthy.Publish(mqtttest.Message("t", string(make([]byte, limits.WholeBytes)))) // too large for the reserve
		}
	}
}
