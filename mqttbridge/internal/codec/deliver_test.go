package codec_test

import (
	"strconv"
	"strings"
	"testing"

	paho "github.com/eclipse/paho.golang/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

func aliasLimit(n int) string { return raw(0x22, byte(n>>8), byte(n)) }

// to is the delivery that publish5 spells.
func to(name string) session.Delivery {
	return session.Delivery{Message: &state.Message{Publish: entry.Publish{Topic: name, Payload: []byte("hi")}}}
}

func full() session.Delivery {
	d := to("a")
	d.Message.Properties, d.Message.Expires, d.Message.Expiry = []byte(front+back), true, 99
	d.ID, d.QoS, d.Retain, d.Dup, d.Expiry = 1, 2, true, true, 7
	d.Subscriptions = []entry.SubscriptionID{1, 0, 128}
	return d
}

func TestDeliveries(t *testing.T) {
	type step struct {
		delivery session.Delivery
		want     string // empty if it is too large
	}
	repeat, spent := to("a"), to("a")
	repeat.Dup, spent.Message.Expires = true, true
	whole := packet(0x3D, str("a"), id1, sized(front, back, expiry7, "\x0B\x01\x0B\x80\x01"), "hi")
	long := strings.Repeat("t", limits.KiB+1)
	for _, c := range []struct {
		name, connect string
		steps         []step
	}{
		{"v3.1.1 3.3 no properties", v311, []step{{full(), packet(0x3D, str("a"), id1, "hi")}}},
		{"3.3.2-17 properties are whole without problem information", connect5("\x17\x00"), []step{{full(), whole}}},
		{"3.3.1-2 no DUP at QoS 0", v5, []step{{repeat, publish5("a")}}},
		{"3.3.2-6 no time left", v5, []step{{spent, publish5("a", "\x02\x00\x00\x00\x00")}}},
		{"3.1.2-24 just fits", connect5(sizeLimit(len(whole))), []step{{full(), whole}}},
		{"3.1.2-25 dropped, not stripped", connect5(sizeLimit(len(whole) - 1)), []step{{full(), ""}}},
		{"3.1.2-27 no aliases unless asked for", v5, []step{{to("a"), publish5("a")}, {to("a"), publish5("a")}}},
		{"3.1.2-26 the oldest alias is used again", connect5(aliasLimit(2)), []step{
			{to("a"), publish5("a", alias(1))},
			{to("b"), publish5("b", alias(2))},
			{to("a"), publish5("", alias(1))},
			{to("c"), publish5("c", alias(1))},
			{to("b"), publish5("", alias(2))},
			{to("a"), publish5("a", alias(2))},
			{to("c"), publish5("", alias(1))},
		}},
		{"3.1.2-24 an alias that is not sent is not set", connect5(aliasLimit(2), sizeLimit(12)), []step{
			{to("dropped"), ""},
			{to("dropped"), ""},
			{to("plain"), publish5("plain")},
			{to("plain"), publish5("plain")},
			{to("a"), publish5("a", alias(1))},
		}},
		{"long topics get no alias", connect5(aliasLimit(2)), []step{{to(long), publish5(long)}}},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := writerFor(t, c.connect)
			for i, s := range c.steps {
				const earlier = "bytes of earlier packets"
				if got, ok := w.Publish([]byte(earlier), s.delivery); string(got) != earlier+s.want || ok != (s.want != "") {
					t.Fatalf("delivery %d: got %q, %v, want %q", i+1, got, ok, earlier+s.want)
				}
			}
		})
	}
}

func TestOutboundAliasesStayWithinOurOwnLimit(t *testing.T) {
	w := writerFor(t, connect5(aliasLimit(65535)))
	for i := range 2 * limits.TopicAliases {
		b, _ := w.Publish(nil, to(strconv.Itoa(i)))
		if got, want := *pahoRead[*paho.Publish](t, b).Properties.TopicAlias, i%limits.TopicAliases+1; int(got) != want {
			t.Fatalf("topic %d has alias %d, want %d", i, got, want)
		}
	}
}

func TestWritingMessagesAllocatesNothing(t *testing.T) {
	for _, connect := range []string{v311, v5, connect5(aliasLimit(1))} {
		w, d, b := writerFor(t, connect), full(), make([]byte, 0, limits.KiB)
		allocations := testing.AllocsPerRun(100, func() {
			b, _ = w.Publish(b[:0], d)
			b = w.Ack(b, session.Ack{Kind: session.Puback, ID: 1})
		})
		if allocations > 0 {
			t.Errorf("after % x: %v allocations", connect, allocations)
		}
	}
}
