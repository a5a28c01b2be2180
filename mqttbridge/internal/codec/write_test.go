package codec_test

import (
	"strings"
	"testing"

	paho "github.com/eclipse/paho.golang/packets"
	"github.com/google/go-cmp/cmp"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

func sizeLimit(n int) string { return raw(0x27, 0, 0, byte(n>>8), byte(n)) }

func TestAnswers(t *testing.T) {
	type write func(*codec.Writer, []byte) []byte
	ack := func(kind, code byte) write {
		return func(w *codec.Writer, b []byte) []byte {
			return w.Ack(b, session.Ack{Kind: session.AckKind(kind), ID: 1, Code: code})
		}
	}
	refuse := func(code byte, reason string) write {
		return func(w *codec.Writer, b []byte) []byte { return w.Refuse(b, packets.Code{Code: code, Reason: reason}) }
	}
	disconnect := func(code byte, reason string) write {
		return func(w *codec.Writer, b []byte) []byte {
			return w.Disconnect(b, packets.Code{Code: code, Reason: reason})
		}
	}
	connack := func(w *codec.Writer, b []byte) []byte {
		return w.Connack(b, codec.Connack{SessionPresent: true, AssignedID: "x", MaxPacketSize: 9})
	}
	suback := func(w *codec.Writer, b []byte) []byte {
		b, _ = w.Suback(b, 1, []byte{2, 0x97}, "no", "")
		return b
	}
	subackFrom := func(w *codec.Writer, b []byte) []byte {
		b, _ = w.Suback(b, 1, []byte{1}, "", "token")
		return b
	}
	unsuback := func(w *codec.Writer, b []byte) []byte {
		b, _ = w.Unsuback(b, 1, []byte{0x11})
		return b
	}
	because := func(reason string) string { return sized("\x1F" + str(reason)) }
	terse := connect5("\x17\x00")

	for _, c := range []struct {
		name, connect string
		write         write
		want          string
	}{
		{"3.4.2.1 success is left out", v5, ack(packets.Puback, 0), packet(0x40, id1)},
		{"3.4.2.1 no matching subscribers", v5, ack(packets.Puback, 0x10), packet(0x40, id1, "\x10")},
		{"v3.1.1 3.5 PUBREC has no code", v311, ack(packets.Pubrec, 0x97), packet(0x50, id1)},
		{"3.6.1-1 PUBREL's flags", v5, ack(packets.Pubrel, 0), packet(0x62, id1)},
		{"3.7.2.1 PUBCOMP for an unknown id", v5, ack(packets.Pubcomp, 0x92), packet(0x70, id1, "\x92")},
		{"3.13 PINGRESP", v5, (*codec.Writer).Pingresp, packet(0xD0)},
		{"v3.1 3.2 no session present flag", v31, connack, packet(0x20, "\x00\x00")},
		{"v3.1.1 3.2.2-2 session present", v311, connack, packet(0x20, "\x01\x00")},
		{"3.1.2-24 CONNACK sheds its limits", connect5(sizeLimit(14)), connack, packet(0x20, "\x01\x00", sized("\x12"+str("x"), sizeLimit(9)))},
		{"3.2.2-16 CONNACK keeps the assigned id", connect5(sizeLimit(9)), connack, packet(0x20, "\x01\x00", sized("\x12"+str("x")))},
		{"3.1.2-24 CONNACK cannot fit", connect5(sizeLimit(8)), connack, ""},
		{"3.1.2-24 a refusal cannot fit", connect5(sizeLimit(4)), refuse(0x95, "no"), ""},
		{"3.9.2-2 SUBACK's user property does not fit", connect5(sizeLimit(20)), subackFrom, packet(0x90, id1, none, "\x01")},
		{"3.1.2-24 SUBACK cannot fit", connect5(sizeLimit(6)), suback, ""},
		{"3.1.2-24 UNSUBACK cannot fit", connect5(sizeLimit(5)), unsuback, ""},
		{"3.1.2-29 CONNACK always has its reason", terse, refuse(0x85, "no"), packet(0x20, "\x00\x85", because("no"))},
		{"3.2.2-19 CONNACK's reason does not fit", connect5(sizeLimit(9)), refuse(0x85, "no"), packet(0x20, "\x00\x85", none)},
		{"3.2.2-8 shutting down", v5, refuse(0x8B, ""), packet(0x20, "\x00\x88", none)},
		{"3.2.2-8 taken over", v5, refuse(0x8E, ""), packet(0x20, "\x00\x80", none)},
		{"v3.1.1 3.2.2.3 identifier rejected", v311, refuse(0x85, "no"), packet(0x20, "\x00\x02")},
		{"v3.1.1 3.2.2.3 shutting down", v311, refuse(0x8B, "no"), packet(0x20, "\x00\x03")},
		{"v3.1.1 3.2.2.3 bad password", v311, refuse(0x86, "no"), packet(0x20, "\x00\x04")},
		{"v3.1.1 3.2.2.3 not authorized", v311, refuse(0x87, "no"), packet(0x20, "\x00\x05")},
		{"v3.1.1 3.2.2-6 no code applies", v311, refuse(0x81, "no"), ""},
		{"v3.1.1 3.14 a server sends no DISCONNECT", v311, disconnect(0x8E, "no"), ""},
		{"3.14.2-1 unavailable", v5, disconnect(0x88, ""), packet(0xE0, "\x89", none)},
		{"3.14.2-1 a client's code", v5, disconnect(0x04, ""), packet(0xE0, "\x80", none)},
		{"3.14.2-3 reason just fits", connect5(sizeLimit(9)), disconnect(0x8E, "no"), packet(0xE0, "\x8E", because("no"))},
		{"3.14.2-3 reason does not fit", connect5(sizeLimit(8)), disconnect(0x8E, "no"), packet(0xE0, "\x8E", none)},
		{"1.5.4 reason is made printable", v5, disconnect(0x80, "a\x00\n\xff\uffff"), packet(0xE0, "\x80", because("a  ? "))},
		{
			"1.5.4 reason is cut, but not within a character", v5, disconnect(0x80, strings.Repeat("€", 30_000)),
			packet(0xE0, "\x80", because(strings.Repeat("€", 341)+"?")),
		},
		{"3.9.2.1.2 SUBACK's reason", v5, suback, packet(0x90, id1, because("no"), "\x02\x97")},
		{"3.1.2-29 no problem information", terse, suback, packet(0x90, id1, none, "\x02\x97")},
		{"3.9.2-1 SUBACK's reason does not fit", connect5(sizeLimit(11)), suback, packet(0x90, id1, none, "\x02\x97")},
		{"v3.1.1 3.9.3-2 one failure code", v311, suback, packet(0x90, id1, "\x02\x80")},
		{"3.11.3 UNSUBACK's codes", v5, unsuback, packet(0xB0, id1, none, "\x11")},
		{"v3.1.1 3.11.3 UNSUBACK has no codes", v311, unsuback, packet(0xB0, id1)},
	} {
		t.Run(c.name, func(t *testing.T) {
			const earlier = "bytes of earlier packets"
			if got := c.write(writerFor(t, c.connect), []byte(earlier)); string(got) != earlier+c.want {
				t.Errorf("got %q, want %q", got, earlier+c.want)
			}
		})
	}
}

func TestConnackAnnouncesOnlyWhatDiffersFromTheDefaults(t *testing.T) {
	b := writerFor(t, v5).Connack(nil, codec.Connack{AssignedID: "x", MaxPacketSize: maxSize, Keepalive: 30})
	want := &paho.Connack{Properties: &paho.Properties{
		AssignedClientID:  "x",
		ServerKeepAlive:   new(uint16(30)),
		ReceiveMaximum:    new(uint16(limits.Unanswered)),
		TopicAliasMaximum: new(uint16(limits.TopicAliases)),
		MaximumPacketSize: new(uint32(maxSize)),
	}}
	if diff := cmp.Diff(want, pahoRead[*paho.Connack](t, b)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
