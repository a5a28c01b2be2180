package mqttbridge_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/mqttbridge"
)

const tooLarge = 0x95

func limited(o mqtttest.Options, maxSize uint32) mqtttest.Options {
	o.Properties.MaximumPacketSize = maxSize
	return o
}

func (f *autoCommit) expectTooLarge(o mqtttest.Options) {
	f.t.Helper()
	c := mqtttest.TryConnect(f.t, f.addr, o)
	if size := 2 + c.Connack.FixedHeader.Remaining; c.Connack.ReasonCode != tooLarge || size > int(o.Properties.MaximumPacketSize) {
		f.t.Fatalf("got a CONNACK of %d bytes with code %#x", size, c.Connack.ReasonCode)
	}
	c.ExpectClosed()
}

func TestConnectWhoseConnackCannotFitIsRefusedAndTakesNoSession(t *testing.T) {
	f := newAutoCommit(t, func(c *mqttbridge.Config) { c.MaxKeepalive = time.Minute })
	o := persistent(v5)
	holder := f.connect(o)

	f.expectTooLarge(limited(o, 7))                              // The Server Keep Alive makes it 8 bytes.
	f.expectTooLarge(limited(mqtttest.Options{Version: v5}, 30)) // The assigned id does not fit.
	o.Keepalive = 30
	c := f.dial(limited(o, 4))
	if got := c.ExpectClosed(); len(got) > 0 {
		t.Fatalf("got %+v, though no CONNACK has under 5 bytes", got)
	}

	holder.Ping()
	f.connect(limited(o, 5))
}

func TestClientThatCommitsIsRefusedIfItsFiltersDoNotFitInTheConnack(t *testing.T) {
	f, o := newAutoCommit(t), persistent(v5)
	o.Properties.User = mqtttest.UserProperties("braid-commit", "true")
	filter := strings.Repeat("t", 100)
	f.leave(o, f.listen(o, nil, filter))
	f.expectTooLarge(limited(o, 100))
	f.await(o, isDisconnected)
	if got := mqtttest.UserProperty(f.resume(o, "").Connack, "braid-filter"); got != filter {
		t.Fatalf("the session has the filter %q", got)
	}
}

func TestLossThatDoesNotFitInTheConnackIsToldByALaterOne(t *testing.T) {
	f, o := newAutoCommit(t), slow(persistent(v5))
	f.leave(o, f.listen(o, nil, "t"))
	f.log(bulky(flood)...)
	f.prune()
	stored, err := f.store.Session(o.ID)
	if err != nil || stored.CarriedOver.Lost == 0 {
		t.Fatalf("the session has lost nothing (%v)", err)
	}

	c := f.resume(limited(o, 16), "")
	c.Ping()
	f.leave(o, c)
	if mqtttest.UserProperty(f.connect(o).Connack, "braid-lost") == "" {
		t.Fatal("the loss counts as told")
	}
}

func TestSubackOrUnsubackThatCannotFitEndsTheConnection(t *testing.T) {
	f := newAutoCommit(t)
	const maxSize, fitting = 20, 15
	for kind, answer := range map[byte]byte{packets.Subscribe: packets.Suback, packets.Unsubscribe: packets.Unsuback} {
		c := f.connect(limited(transient(v5), maxSize))
		ask := func(filters int) {
			c.QueueWithID(packets.Packet{FixedHeader: packets.FixedHeader{Type: kind, Qos: 1}, Filters: subscriptions(slices.Repeat([]string{"t"}, filters))})
		}
		ask(fitting)
		c.Expect(answer)
		ask(fitting + 1)
		c.ExpectEnd(tooLarge)
	}
}
