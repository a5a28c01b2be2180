package mqttbridge_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

var (
	earliest = []string{"braid-from", "earliest", "braid-meta", "true"}
	meta     = []string{"braid-meta", "true"}
)

func tokenOf(pk packets.Packet) string { return mqtttest.UserProperty(pk, "braid-token") }

// summarize lists each payload, with ? if it is late, and in brackets if it is replayed.
func summarize(deliveries []packets.Packet) string {
	var words []string
	for _, pk := range deliveries {
		word := strings.TrimSpace(string(pk.Payload))
		if mqtttest.UserProperty(pk, "braid-late") == "true" {
			word += "?"
		}
		if mqtttest.UserProperty(pk, "braid-replay") == "true" {
			word = "[" + word + "]"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func expectSummary(t *testing.T, deliveries []packets.Packet, want string) {
	t.Helper()
	if got := summarize(deliveries); got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

func retain(a appended) appended {
	a.Op.(*entry.Publish).Retain = true
	return a
}

// Each replay is held at its first message while a late message commits that belongs in
// the middle of it. A reader then resumes from each token that it was given.
func TestReplayHandsOverToLiveAndResumesFromEveryToken(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		user, filters []string
		want          string
	}{
		"one topic":   {earliest, []string{"a"}, "[a10] [a20?] [a30] [a40] a25? a50"},
		"wildcard":    {earliest, []string{"+"}, "[a10] [b15] [a30] [a20?] [b5?] [a40] a25? b45 a50"},
		"two filters": {earliest, []string{"b", "a"}, "[a10] [b15] [a30] [a20?] [b5?] [a40] a25? b45 a50"},
		"overlapping": {earliest, []string{"a", "#"}, "[a10] [b15] [a30] [a20?] [b5?] [a40] a25? b45 a50"},
		"last":        {meta, []string{"$replay/last=3/a"}, "[a20?] [a30] [a40] a25? a50"},
		"last of all": {append(meta, "braid-last", "3"), []string{"#"}, "[a20?] [a30] [a40] [b5?] [b15] a25? b45 a50"},
		"skip late":   {append(meta, "braid-late", "skip"), []string{"$replay/last=3/#"}, "[a10] [a30] [a40] [b15] b45 a50"},
		"values":      {meta, []string{"a", "b"}, "a30 b15 a25? b45 a50"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newAutoCommit(t)
			f.log(at("a", 10), retain(at("b", 15)), retain(at("a", 30)), at("a", 20), at("b", 5), at("a", 40))
			reader := f.listen(slow(transient(v5)), c.user, c.filters...)
			first := reader.Expect(packets.Publish)
			f.log(at("a", 25), at("b", 45), at("a", 50), marker("a"))
			reader.Ack(first)
			whole := append([]packets.Packet{first}, untilMarker(reader)...)
			expectSummary(t, whole, c.want)

			bare := strings.NewReplacer("[", "", "]", "")
			for i, pk := range whole {
				user := append(slices.Clone(meta), "braid-from", tokenOf(pk))
				if name == "skip late" {
					user = append(user, "braid-late", "skip")
				}
				patterns := slices.Clone(c.filters)
				patterns[0] = strings.TrimPrefix(patterns[0], "$replay/last=3/")
				rest := untilMarker(f.listen(transient(v5), user, patterns...))
				if got, want := bare.Replace(summarize(rest)), bare.Replace(summarize(whole[i+1:])); got != want {
					t.Errorf("after %s came %s, want %s", pk.Payload, got, want)
				}
			}
		})
	}
}

func TestReconnectInMidReplayCarriesOnAndResendsTheSameToken(t *testing.T) {
	t.Parallel()
	for name, words := range map[string][]string{"the same words": earliest, "no replay words": meta, "no subscribe": nil} {
		t.Run(name, func(t *testing.T) {
			f, o := newAutoCommit(t), slow(persistent(v5))
			f.log(at("a", 10), at("a", 30), at("a", 20))
			c := f.listen(o, earliest, "a")
			c.Receive()
			open := c.Expect(packets.Publish)
			f.leave(o, c)
			f.log(at("a", 25))

			c = f.resume(o, "")
			resent := c.ExpectDeliveries(again("a20"))[0]
			if !slices.Equal(resent.Properties.User, open.Properties.User) {
				t.Fatalf("sent again with %v, and at first with %v", resent.Properties.User, open.Properties.User)
			}
			c.Ack(resent)
			expectSummary(t, []packets.Packet{c.Receive(), c.Receive()}, "[a30] a25?")
			// By now the replay is over, which a client that subscribes at once cannot rule out.
			if words != nil {
				f.subscribe(c, words, "a")
			}
			f.log(marker("a"))
			expectSummary(t, untilMarker(c), "")
		})
	}
}

func TestSubscribingAgainAfterAReplay(t *testing.T) {
	t.Parallel()
	for name, o := range map[string]mqtttest.Options{"visitor": transient(v5), "device": persistent(v5)} {
		t.Run(name, func(t *testing.T) {
			f := newAutoCommit(t)
			f.log(retain(at("a", 1)), at("a", 2))
			c := f.connect(o)
			for range 2 {
				f.subscribe(c, nil, "$replay/last=1/a")
				c.ExpectPayloads("a2")
			}
			c.Subscribe(packets.Subscription{Filter: "$replay/last=2/a", Qos: 1, RetainHandling: 1})
			f.subscribe(c, nil, "a") // [MQTT-3.8.4-4]
			f.log(marker("a"))
			expectSummary(t, untilMarker(c), "a1")
		})
	}
}

// What is left to one exact topic goes in version order.
func TestChangingOneFilterOfAReplayLeavesTheOtherWhole(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change func(*autoCommit, *mqtttest.Client)
		want   string
	}{
		"unsubscribe": {func(_ *autoCommit, c *mqtttest.Client) { c.Unsubscribe("t") }, "[b10?] [b20]"},
		"skip late": {
			func(f *autoCommit, c *mqtttest.Client) { f.subscribe(c, append(meta, "braid-late", "skip"), "t") },
			"[2] [3] [4] [5] [b20] [t20] [b10?]",
		},
		"another replay": {
			func(f *autoCommit, c *mqtttest.Client) { f.subscribe(c, meta, "$replay/last=1/t") }, "[b10?] [b20] [t20]",
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newAutoCommit(t)
			f.log(append(bulky(5), at("b", 20), at("t", 20), at("t", 10), at("b", 10))...)
			reader := f.listen(slow(transient(v5)), earliest, "t", "b")
			first := reader.Expect(packets.Publish)
			c.change(f, reader)
			f.log(marker("b"))
			reader.Ack(first)
			expectSummary(t, untilMarker(reader), c.want)
		})
	}
}

func TestValuesThatLostAndMessagesThatExpiredInAReplay(t *testing.T) {
	f := newAutoCommit(t)
	expired := at("a", 30)
	expired.Op.(*entry.Publish).Expires = true
	f.log(retain(at("a", 20)), retain(at("a", 10)), expired, marker("a"))
	for _, c := range []struct {
		filter string
		qos    byte
		want   string
	}{{"a", 0, "[a10?] [a20]"}, {"+", 0, "[a20]"}, {"+", 1, "[a20] [a10?]"}} {
		reader := f.connect(transient(v5))
		reader.SubscribeWith(mqtttest.UserProperties(earliest...), packets.Subscription{Filter: c.filter, Qos: c.qos})
		expectSummary(t, untilMarker(reader), c.want)
	}
}

func TestGroupMemberGetsMetadataAndSkipsLateMessages(t *testing.T) {
	f := newAutoCommit(t)
	labelled := f.listen(transient(v5), meta, "$share/all/a")
	skipping := f.listen(transient(v5), []string{"braid-late", "skip"}, "$share/fresh/a")
	f.log(at("a", 20), at("a", 10), marker("a"))
	expectSummary(t, untilMarker(labelled), "a20 a10?")
	expectSummary(t, untilMarker(skipping), "a20")
}
