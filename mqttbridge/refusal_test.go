package mqttbridge_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/token"
)

func TestRefusedReplayNamesItsCauseAndChangesNothing(t *testing.T) {
	f := newAutoCommit(t)
	f.ageLog()
	f.log(at("a", 1), at("a", 2))
	f.raiseFloor() // which refuses, though nothing is swept yet
	f.log(at("b", 3), at("b", 4))
	midway := tokenOf(f.listen(transient(v5), earliest, "b").Receive())

	for _, c := range []struct{ words, reason string }{
		{"from=" + token.Plain(1).Text(f.Generation()), "retention has dropped"},
		{"from=" + token.Plain(1000).Text(f.Generation()), "past the end of the log"},
		{"from=" + token.Plain(2).Text(f.Generation()+1), "another cluster"},
		{"from=" + token.Plain(2).Text(f.Generation())[1:], "garbled"},
		{"from=" + midway, "other filters"},
		{"from=1970-01-01T00:00:02Z", "the log starts after 1970-01-01T00:00:02.000Z"},
		{"from=1h", "the log starts after"},
		{"from=-1h", "a duration such as"},
		{"from=2d", "a duration such as"},
		{"last=0", "last must be a number"},
		{"last=1000001", "last must be a number"},
		{"late=only", "braid-late must be skip"},
		{"first=1", "unknown option"},
	} {
		for version, code := range map[byte]byte{v311: 0x80, v5: 0x83} {
			reader := f.connect(transient(version))
			reader.Subscribe(packets.Subscription{Filter: "a"})
			prefix := "$replay/" + c.words + "/"
			ack := reader.SubscribeWith(nil, subscriptions([]string{prefix + "a", "granted", prefix + "new"})...)
			if !slices.Equal(ack.ReasonCodes, []byte{code, 1, code}) || version == v5 && strings.Count(ack.Properties.ReasonString, c.reason) != 1 {
				t.Fatalf("%s got %#x and %q, want %#x and %q", c.words, ack.ReasonCodes, ack.Properties.ReasonString, code, c.reason)
			}
			f.log(at("new", 5), at("a", 5), at("granted", 5))
			reader.ExpectDeliveries(seen{Payload: "a5"}, fresh("granted5"))
			reader.Close()
		}
	}
}

// The connection refuses some filters, and apply others, which it numbers without the former.
func TestEachFilterHasItsOwnAnswer(t *testing.T) {
	f := newAutoCommit(t)
	f.log(at("a", 1))
	c, ahead := f.connect(transient(v5)), "$replay/from="+token.Plain(9).Text(f.Generation())
	ack := c.SubscribeWith(nil, subscriptions([]string{"$replay/last=x/b", "$replay/last=1/a", "$replay/last=1/$share/g/c", ahead + "/d", "e"})...)
	if want := []byte{0x83, 1, 0x83, 0x83, 1}; !slices.Equal(ack.ReasonCodes, want) {
		t.Fatalf("got %#x, want %#x", ack.ReasonCodes, want)
	}
	for _, reason := range []string{"last must be", "cannot replay", "past the end"} {
		if !strings.Contains(ack.Properties.ReasonString, reason) {
			t.Errorf("%q does not say %q", ack.Properties.ReasonString, reason)
		}
	}
	c.ExpectPayloads("a1")
	if got, want := c.Unsubscribe("b", "$replay/last=7/a", "$share/g/c", "d", "e", "$replay"), []byte{0x11, 0, 0x11, 0x11, 0, 0x11}; !slices.Equal(got, want) {
		t.Fatalf("UNSUBACK has %#x, want %#x", got, want)
	}
}

func TestReplayThatRetentionOvertakesEndsWithAnError(t *testing.T) {
	t.Parallel()
	for name, filter := range map[string]string{"by version": "t", "by position": "#", "by topic": "$replay/last=9/#"} {
		t.Run(name, func(t *testing.T) {
			f, o := newAutoCommit(t), slow(persistent(v5))
			f.log(bulky(9)...)
			c := f.listen(o, earliest, filter)
			f.await(o, inFlight(1))
			f.log(at("t", 10))
			f.prune()
			got := expectCause(t, c, 0x83, "overtaken the replay")
			expectNumbered(t, got, 1)
			f.await(o, isDisconnected)

			// The replay is given up. What was in flight, and what came live, is not.
			c = f.resume(o, "1")
			f.log(marker("t"))
			rest := slices.DeleteFunc(untilMarker(c), func(pk packets.Packet) bool { return pk.FixedHeader.Dup })
			expectSummary(t, rest, "t10")
		})
	}
}

func TestReplayThatIsOvertakenWhileItsClientIsAway(t *testing.T) {
	f, o := newAutoCommit(t), slow(persistent(v5))
	f.log(at("t", 1), at("t", 2))
	c := f.listen(o, earliest, "t")
	c.Expect(packets.Publish)
	f.leave(o, c)
	f.prune()
	expectSummary(t, expectCause(t, f.resume(o, ""), 0x83, "overtaken the replay"), "[t1]")
	f.await(o, isDisconnected)
	f.resume(o, "1")
}

func TestDamagedMessageEndsAReplayWithItsPosition(t *testing.T) {
	f := newAutoCommit(t)
	f.log(at("t", 11), at("t", 22), at("t", 33))
	f.store.Damage("t22")
	for _, filter := range []string{"$replay/from=earliest/t", "$replay/from=earliest/#", "$replay/last=2/#"} {
		got := summarize(expectCause(t, f.listen(transient(v5), nil, filter), 0x83, "position 2 is unreadable"))
		if got != "" && got != "t11" {
			t.Errorf("%s went past the damage: %s", filter, got)
		}
	}
	f.listen(transient(v5), nil, "$replay/last=1/t").ExpectPayloads("t33")
}
