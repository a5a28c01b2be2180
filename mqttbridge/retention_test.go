package mqttbridge_test

import (
	"strconv"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

// flood is more bulky messages than an inbox holds.
const flood = 20

// stall has a slow client take the first bulky message, and logs the rest of a flood.
func (f *autoCommit) stall(c *mqtttest.Client) (open packets.Packet) {
	f.t.Helper()
	all := bulky(flood)
	f.log(all[:2]...)
	open = c.Expect(packets.Publish)
	f.log(all[2:]...)
	return open
}

func TestSlowTransientSessionIsClosedWhereItsMessagesAreGone(t *testing.T) {
	f := newAutoCommit(t)
	c := f.listen(slow(transient(v5)), nil, "t")
	open := f.stall(c)
	f.prune()
	c.Ack(open)
	expectNumbered(t, expectCause(t, c, 0x97, "retention has dropped"), 2)
}

func TestSlowPersistentSessionIsClosedAndToldWhatItLost(t *testing.T) {
	t.Parallel()
	for name, filter := range map[string]string{"own": "t", "shared": "$share/g/t"} {
		t.Run(name, func(t *testing.T) {
			f, o := newAutoCommit(t), slow(persistent(v5))
			c := f.listen(o, nil, filter)
			f.stall(c)
			f.prune()
			c.ExpectEnd(0x97)
			f.await(o, isDisconnected)

			c = f.resume(o, strconv.Itoa(flood-perQuota))
			f.log(marker("t"))
			got := untilMarker(c)
			if expectNumbered(t, got, 1); len(got) != perQuota {
				t.Fatalf("got %d messages, want %d", len(got), perQuota)
			}
			f.leave(o, c)
			f.resume(o, "")
			if r := f.store.Retention(); r.Owed != 0 || r.Lost != flood-perQuota {
				t.Fatalf("%d bytes are still carried, and %d messages count as lost", r.Owed, r.Lost)
			}
		})
	}
}

func TestPersistentSessionThatFallsBehindAtQoS0IsClosedOnce(t *testing.T) {
	f, o := newAutoCommit(t), slow(persistent(v5))
	c := f.listen(o, nil, "u")
	c.Subscribe(packets.Subscription{Filter: "t"})
	f.log(at("u", 1), at("u", 2))
	open := c.Expect(packets.Publish)
	f.log(bulky(flood)...)
	f.prune()
	c.Ack(open)
	if got := expectCause(t, c, 0x97, "retention has dropped"); len(got) != 1 {
		t.Fatalf("got %d more messages, want the one that was read already", len(got))
	}
	f.await(o, isDisconnected)
	c = f.resume(o, "")
	f.log(marker("u"))
	if got := untilMarker(c); len(got) > 1 {
		t.Fatalf("got %d messages after the resume", len(got))
	}
}

func TestGroupsLossClosesAMemberThatCanBeTold(t *testing.T) {
	const pattern = "$share/g/t"
	f, o := newAutoCommit(t), slow(persistent(v5))
	worker, resumable := f.listen(slow(transient(v5)), nil, pattern), f.listen(o, nil, pattern)
	f.log(bulky(flood)...)
	f.prune()
	if last := resumable.ExpectClosed(); last[len(last)-1].ReasonCode != 0x97 {
		t.Fatalf("the member ended with %#x", last[len(last)-1].ReasonCode)
	}
	f.await(o, isDisconnected)
	f.log(marker("t"))
	got, lost := len(untilMarker(worker)), f.store.Retention().Lost
	if got+int(lost) < flood || got < perQuota || lost == 0 {
		t.Fatalf("got %d and lost %d of %d", got, lost, flood)
	}
	f.leave(o, f.resume(o, strconv.FormatUint(lost, 10)))
	f.resume(o, "")
}

func TestIdleSubscriberIsNotOvertaken(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		o      mqtttest.Options
		filter string
	}{"visitor": {transient(v5), "t"}, "device": {persistent(v5), "t"}, "member": {transient(v5), "$share/g/t"}} {
		t.Run(name, func(t *testing.T) {
			f := newAutoCommit(t)
			reader := f.listen(slow(c.o), nil, c.filter)
			// These hold its stream still, so that it cannot take the burst as it is dispatched.
			f.log(at("t", 1), at("t", 2))
			open := reader.Expect(packets.Publish)
			f.log(at("other", 1), at("other", 2))
			f.prune()
			f.log(append(bulky(flood), marker("t"))...)
			reader.Ack(open)
			reader.ExpectPayloads("t2")
			got := untilMarker(reader)
			if expectNumbered(t, got, 1); len(got) != flood {
				t.Fatalf("got %d messages, want %d", len(got), flood)
			}
		})
	}
}

// offlineWithLosses returns a session that was offline for two more bulky messages than are carried over.
func (f *autoCommit) offlineWithLosses() mqtttest.Options {
	f.t.Helper()
	o := slow(persistent(v5))
	f.leave(o, f.listen(o, nil, "t"))
	f.log(bulky(perQuota + 2)...)
	f.prune()
	return o
}

func TestLossIsToldUntilTheClientShowsThatItHasHeard(t *testing.T) {
	f := newAutoCommit(t)
	o := f.offlineWithLosses()
	hangUp := func(c *mqtttest.Client) {
		c.Close()
		f.await(o, isDisconnected)
	}
	hangUp(f.resume(o, "2"))

	// A packet that follows the CONNECT at once says nothing of the CONNACK.
	c := mqtttest.Open(t, f.addr, v5)
	c.Queue(mqtttest.ConnectPacket(o))
	c.QueueWithID(mqtttest.SubscribePacket(mqtttest.Filter("t")))
	c.Expect(packets.Connack)
	c.Expect(packets.Suback)
	hangUp(c)

	// Nor does any in a version whose CONNACK cannot tell.
	old := o
	old.Version = v311
	f.leave(o, f.resume(old, ""))

	c = f.resume(o, "2")
	c.Ping()
	hangUp(c)
	f.resume(o, "")
}

func TestClientThatSubscribesAheadOfItsConnackIsToldOnce(t *testing.T) {
	f := newAutoCommit(t)
	o := f.offlineWithLosses()
	c := mqtttest.Open(t, f.addr, v5)
	c.Queue(mqtttest.ConnectPacket(o))
	c.QueueWithID(mqtttest.SubscribePacket(mqtttest.Filter("t")))
	if lost := mqtttest.UserProperty(c.Expect(packets.Connack), "braid-lost"); lost != "2" {
		t.Fatalf("braid-lost is %q, want 2", lost)
	}
	f.leave(o, c)
	f.resume(o, "")
}

func TestSessionResumedForTheLastTimeGetsWhatWasCarried(t *testing.T) {
	f := newAutoCommit(t)
	o := f.offlineWithLosses()
	o.Properties.SessionExpiryIntervalFlag = true
	c := f.resume(o, "2")
	f.log(marker("t"))
	got := untilMarker(c)
	if expectNumbered(t, got, 1); len(got) != perQuota {
		t.Fatalf("got %d messages, want %d", len(got), perQuota)
	}
	f.leave(o, c)
	if owed := f.store.Retention().Owed; owed != 0 {
		t.Fatalf("%d bytes are still carried", owed)
	}
}

// Nothing more is carried for it, so passing over the rest would be a silent loss.
func TestSessionResumedForTheLastTimeIsClosedLikeATransientSession(t *testing.T) {
	f := newAutoCommit(t)
	o := f.offlineWithLosses()
	o.Properties.SessionExpiryIntervalFlag = true
	f.log(at("t", 100))
	c := f.resume(o, "2")
	open := c.Expect(packets.Publish)
	f.prune()
	c.Ack(open)
	expectNumbered(t, expectCause(t, c, 0x97, "retention has dropped"), 2)
}
