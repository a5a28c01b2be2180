package codec_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
)

type values = []any

func message(pk *codec.Packet) any { return pk.Message }
func name(pk *codec.Packet) any    { return values{pk.TopicName, pk.Message.Topic} }
func filters(pk *codec.Packet) any { return pk.Filters }
func kind(pk *codec.Packet) any    { return pk.FixedHeader.Type }
func client(pk *codec.Packet) any  { return pk.Connect.ClientIdentifier }
func outcome(pk *codec.Packet) any { return []int{int(pk.PacketID), int(pk.ReasonCode)} }

func level(pk *codec.Packet) any {
	return values{codec.Version(pk.ProtocolVersion), pk.Bridge, pk.Connect.ClientIdentifier}
}

func login(pk *codec.Packet) any {
	c := pk.Connect
	return values{c.UsernameFlag, string(c.Username), c.PasswordFlag, string(c.Password)}
}

const expiry7 = "\x02\x00\x00\x00\x07"

// Between them these have every property that is forwarded.
var (
	front = user("z", "1") + "\x09" + str("\x00\xff") + "\x03" + str("")
	back  = "\x01\x01" + user("a", "2") + "\x08" + str("reply") + user("z", "1")
)

// acceptances each look at one part of the last packet of their input.
var acceptances = []struct {
	name, input string
	part        func(*codec.Packet) any
	want        any
}{
	{"v3.1 bridge", connect(0x83, 0, str("c")), level, values{codec.V31, true, "c"}},
	{"v3.1.1 bridge", connect(0x84, 0, str("c")), level, values{codec.V311, true, "c"}},
	{"bridge", connect(0x85, 0, sized(user("k", "v")), str("c")), level, values{codec.V5, true, "c"}},
	{"packet after a bridge's CONNECT", connect(0x85, 0, none, str("c")) + publish5("a"), level, values{codec.V5, false, ""}},
	{"v3.1 3.1 long client id", connect(3, 0, str(strings.Repeat("c", 99))), client, strings.Repeat("c", 99)},
	{"v3.1.1 3.1.3-6 empty client id", connect(4, 0x02, str("")), client, ""},
	{"3.1.3-6 empty client id without Clean Start", connect(5, 0, none, str("")), client, ""},
	{"v3.1 3.1 unused flags", connect(3, 0x2B, str("c")), message, entry.Publish{}},
	{"v3.1 3.1 user name is missing", connect(3, 0xC2, str("c")), login, values{false, "", false, ""}},
	{"v3.1 3.1 password is missing", connect(3, 0xC2, str("c"), str("u")), login, values{true, "u", false, ""}},
	{"3.1.3.6 empty password", connect(4, 0xC2, str("c"), str(""), str("")), login, values{true, "", true, ""}},
	{"3.1.2.9 password without a user", connect(5, 0x42, none, str("c"), str("\xff")), login, values{false, "", true, "\xff"}},
	{"3.1.3.4 empty will payload", connect(4, 0x36, str("c"), str("a"), str("")), message, entry.Publish{Topic: "a", QoS: 2, Retain: true}},
	{
		"3.1.3-10 will properties keep their order", will5("a", "\x18\x00\x00\x00\x09", front, expiry7, back),
		func(pk *codec.Packet) any {
			p := pk.Connect.WillProperties
			return values{pk.Message, p.WillDelayInterval, p.ResponseTopic}
		},
		values{entry.Publish{Topic: "a", Expires: true, Expiry: 7, Properties: []byte(front + back), Payload: []byte("bye")}, uint32(9), "reply"},
	},

	{
		"3.3.2-18 properties keep their order", v5 + publish5("a", alias(1), front, expiry7, back), message,
		entry.Publish{Topic: "a", Expires: true, Expiry: 7, Properties: []byte(front + back), Payload: []byte("hi")},
	},
	{"3.3.2.3.3 expiry of 0", v5 + publish5("a", "\x02\x00\x00\x00\x00"), message, entry.Publish{Topic: "a", Expires: true, Payload: []byte("hi")}},
	{
		"3.3.2.3.2 payload is not checked", v5 + packet(0x30, str("a"), sized("\x01\x01"), "\xff"), message,
		entry.Publish{Topic: "a", Properties: []byte{1, 1}, Payload: []byte{0xff}},
	},
	{
		"3.3.1 QoS 2, DUP and RETAIN", v311 + packet(0x3D, str("a"), "\x01\x02", "\x00"),
		func(pk *codec.Packet) any { return values{pk.Message, pk.PacketID, pk.FixedHeader.Dup} },
		values{entry.Publish{Topic: "a", QoS: 2, Retain: true, Payload: []byte{0}}, uint16(0x0102), true},
	},
	{"1.5.4-3 byte order mark is kept", v5 + publish5("\ufeffa"), name, values{"\ufeffa", "\ufeffa"}},
	{"3.3.2-12 highest alias", v5 + publish5("a", alias(limits.TopicAliases)) + publish5("", alias(limits.TopicAliases)), name, values{"a", "a"}},
	{"3.3.4 alias is set again", v5 + publish5("a", alias(1)) + publish5("b", alias(1)) + publish5("", alias(1)), name, values{"b", "b"}},
	{
		"3.3.4 alias outlives the read buffer",
		v5 + publish5("a", alias(1)) + strings.Repeat(publish5("other"), 999) + publish5("", alias(1)), name, values{"a", "a"},
	},
	{"v3.1.1 2.2.3 padded length", v311 + "\xC0\x80\x00", kind, packets.Pingreq},

	{"3.4.2.1 PUBACK without a code", v5 + packet(0x40, id1), outcome, []int{1, 0}},
	{"3.4.2.1 PUBACK with a lone code", v5 + packet(0x40, id1, "\x10"), outcome, []int{1, 0x10}},
	{"3.5.2.2 PUBREC with properties", v5 + packet(0x50, id1, "\x97", sized("\x1F"+str("full"), user("k", "v"))), outcome, []int{1, 0x97}},
	{"3.6.2.1 PUBREL with a code", v5 + packet(0x62, id1, "\x92", none), outcome, []int{1, 0x92}},
	{"3.7.2.1 PUBCOMP with a code", v5 + packet(0x70, id1, "\x92"), outcome, []int{1, 0x92}},
	{
		"3.8.3.1 every option", v5 + subscribe5("+/#", 0x2E, "\x0B\xff\xff\xff\x7f"), filters,
		packets.Subscriptions{{Filter: "+/#", Qos: 2, NoLocal: true, RetainAsPublished: true, RetainHandling: 2, Identifier: 1<<28 - 1}},
	},
	{"4.8.2 shared subscription", v5 + subscribe5("$share/g/#", 1), filters, packets.Subscriptions{{Filter: "$share/g/#", Qos: 1}}},
	{
		"as many filters as allowed", v5 + packet(0xA2, id1, none, strings.Repeat(str("a"), limits.Filters)),
		func(pk *codec.Packet) any { return len(pk.Filters) }, limits.Filters,
	},
	{
		"as many user properties as allowed", connect5(strings.Repeat(user("", ""), codec.MaxUserProperties)),
		func(pk *codec.Packet) any { return len(pk.Properties.User) }, codec.MaxUserProperties,
	},

	{"3.14.2.1 DISCONNECT without a code", v5 + packet(0xE0), outcome, []int{0, 0}},
	{"3.14.2.1 DISCONNECT with a lone code", v5 + packet(0xE0, "\x04"), outcome, []int{0, 0x04}},
	{
		"3.14.2.2.2 DISCONNECT with a session expiry", v5 + packet(0xE0, "\x04", sized("\x11\x00\x00\x00\x09")),
		func(pk *codec.Packet) any { return values{pk.ReasonCode, pk.Properties.SessionExpiryInterval} }, values{byte(4), uint32(9)},
	},

	// MQTT forbids these, and Mosquitto 2.0.11 accepts them.
	{"padded length", v5 + "\xC0\x80\x00", kind, packets.Pingreq},
	{"padded CONNECT length", raw(0x10, v5[1]|0x80, 0) + v5[2:], client, "c"},
	{"authentication data alone", connect5("\x16" + str("x")), client, "c"},
	{"subscription ids in a PUBLISH", v5 + publish5("a", "\x0B\x01", front, "\x0B\x02"), message, entry.Publish{Topic: "a", Properties: []byte(front), Payload: []byte("hi")}},
	{"empty response topic", v5 + publish5("a", "\x08"+str(""), front), message, entry.Publish{Topic: "a", Properties: []byte(front), Payload: []byte("hi")}},
	{"empty response topic in a will", will5("a", "\x08"+str("")), message, entry.Publish{Topic: "a", Payload: []byte("bye")}},
	{"v3.1.1 bytes after a PUBREC's id are no code", v311 + packet(0x50, id1, "\x80\x00"), outcome, []int{1, 0}},
	{"bytes after a PUBACK's properties", v5 + packet(0x40, id1, "\x10", none, "x"), outcome, []int{1, 0x10}},
	{"PUBREC with an unknown code", v5 + packet(0x50, id1, "\xF0"), outcome, []int{1, 0xF0}},
	{"DISCONNECT with an unknown code", v5 + packet(0xE0, "\x01"), outcome, []int{0, 1}},
	{"PINGREQ with a payload", v311 + packet(0xC0, "x"), kind, packets.Pingreq},
	{"PINGRESP from a client", v311 + packet(0xD0), kind, packets.Pingresp},
	{"SUBACK from a client", v311 + packet(0x90, id1, "\x00"), kind, packets.Suback},
	{"UNSUBACK from a client", v311 + packet(0xB0, id1), kind, packets.Unsuback},
	{"v3.1 SUBSCRIBE without filters", v31 + packet(0x82, id1), filters, packets.Subscriptions{}},
	{"v3.1 UNSUBSCRIBE without filters", v31 + packet(0xA2, id1), filters, packets.Subscriptions{}},
}

func TestAcceptances(t *testing.T) {
	for _, c := range acceptances {
		t.Run(c.name, func(t *testing.T) {
			if diff := cmp.Diff(c.want, c.part(last(t, c.input)), cmpopts.EquateEmpty()); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

// The table has what Mosquitto 2.0.11 accepts: the flags as hexadecimal digits.
func TestWrongFlagsAreAcceptedWhereMosquittoAcceptsThem(t *testing.T) {
	const every = "0123456789abcdef"
	for level, hello := range map[codec.Version]string{codec.V31: v31, codec.V311: v311, codec.V5: v5} {
		properties := ""
		if level == codec.V5 {
			properties = none
		}
		for _, c := range []struct{ before, packet, in31, later string }{
			{"", hello, every, "0"},
			{hello, packet(0x40, id1), every, every},
			{hello, packet(0x50, id1), every, every},
			{hello, packet(0x62, id1), every, "2"},
			{hello, packet(0x70, id1), every, every},
			{hello, packet(0x82, id1, properties, str("a"), "\x01"), every, "2"},
			{hello, packet(0xA2, id1, properties, str("a")), every, "2"},
			{hello, packet(0xC0), every, every},
			{hello, packet(0xE0), every, "0"},
		} {
			accepted := c.later
			if level == codec.V31 {
				accepted = c.in31
			}
			for flags := range byte(16) {
				first := c.packet[0]&0xF0 | flags
				t.Run(fmt.Sprintf("level %d 0x%02X", level, first), func(t *testing.T) {
					input := c.before + raw(first) + c.packet[1:]
					if !strings.Contains(accepted, every[flags:flags+1]) {
						if _, got := refusal(t, newReader(input)); !strings.Contains(got.Reason, "flags") {
							t.Errorf("refused because %s", got.Reason)
						}
					} else if diff := cmp.Diff(last(t, c.before+c.packet), last(t, input)); diff != "" {
						t.Errorf("(-with the right flags +with these):\n%s", diff)
					}
				})
			}
		}
		if diff := cmp.Diff(last(t, hello+packet(0x31, str("a"), none)), last(t, hello+packet(0x39, str("a"), none))); diff != "" {
			t.Errorf("level %d at QoS 0 (-without DUP +with it):\n%s", level, diff)
		}
	}
}
