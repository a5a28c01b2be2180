package codec_test

import (
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
)

// refusals names its cases by their clause in MQTT 5, or in the version that they give.
var refusals = []struct {
	name, input string
	code        byte
	cause       string // part of the reason string
}{
	{"3.1.0-1 first packet is not CONNECT", "GET / HTTP/1.1", 0x82, "first packet"},
	{"3.1.0-2 second CONNECT", v5 + v5, 0x82, "one CONNECT"},
	{"2.1.2 packet type 0", v5 + packet(0x00), 0x81, "reserved"},
	{"2.1.2 CONNACK from a client", v5 + packet(0x20, "\x00\x00", none), 0x82, "only a server"},
	{"2.1.3-1 flags on CONNECT", "\x12" + v5[1:], 0x81, "flags"},
	{"a TLS handshake", "\x16\x03\x01\x02\x00", 0x81, "protocol name"},
	{"1.5.5 five-byte length", v311 + "\xC0\x80\x80\x80\x80\x00", 0x81, "four bytes"},
	{"1.5.5 six-byte length", v5 + "\xC0\x80\x80\x80\x80\x80\x00", 0x81, "four bytes"},
	{"1.5.5 six-byte property length", v5 + packet(0x30, str("a"), "\x80\x80\x80\x80\x80\x00"), 0x81, "four bytes"},
	{"1.5.5-1 padded property length", v5 + packet(0x30, str("a"), "\x80\x00"), 0x81, "shortest"},
	{"1.5.5-1 padded subscription id", v5 + subscribe5("a", 0, "\x0B\x81\x00"), 0x81, "shortest"},
	{"3.2.2-15 over the maximum size", v5 + "\x30\xff\xff\xff\x7f", 0x95, "over the limit"},

	{"3.1.2-1 empty CONNECT", packet(0x10), 0x81, "protocol name"},
	{"3.1.2-1 other protocol at level 5", packet(0x10, str("HTTP"), "\x05"), 0x84, "HTTP"},
	{"v3.1.1 3.1.2-1 other protocol", packet(0x10, str("HTTP"), "\x04"), 0x82, "not MQTT"},
	{"3.1.2-2 level 6, whatever follows", connect(6, 0xff), 0x84, "level 6"},
	{"3.1.2-2 level 0", connect(0, 0x02, str("c")), 0x84, "level 0"},
	{"3.1.2-2 MQIsdp at level 4", packet(0x10, str("MQIsdp"), "\x04"), 0x84, "level 4"},
	{"3.1.2-3 reserved flag", connect(5, 0x03, none, str("c")), 0x81, "reserved"},
	{"3.1.2-9 will flag without a will", connect(4, 0x06, str("c")), 0x81, "will topic"},
	{"3.1.2-11 will QoS without a will", connect(5, 0x0A, none, str("c")), 0x82, "need a will"},
	{"3.1.2-12 will QoS 3", connect(4, 0x1E, str("c"), str("a"), str("")), 0x81, "QoS 3"},
	{"3.1.2-13 will retain without a will", connect(4, 0x22, str("c")), 0x82, "need a will"},
	{"3.1.2-16 user name without its flag", connect(5, 0x02, none, str("c"), str("u")), 0x81, "last field"},
	{"3.1.2-17 user name is missing", connect(4, 0x82, str("c")), 0x81, "user name"},
	{"3.1.2-19 password is missing", connect(5, 0x42, none, str("c")), 0x81, "password"},
	{"v3.1.1 3.1.2-22 password without a user", connect(4, 0x42, str("c"), str("p")), 0x82, "needs a user name"},
	{"3.1.2.11.3 Receive Maximum 0", connect5("\x21\x00\x00"), 0x82, "Receive Maximum"},
	{"3.1.2.11.4 Maximum Packet Size 0", connect5("\x27\x00\x00\x00\x00"), 0x82, "Maximum Packet Size"},
	{"3.1.2.11.5 Topic Alias Maximum twice", connect5("\x22\x00\x00", "\x22\x00\x00"), 0x82, "twice"},
	{"3.1.2.11.6 Request Response Information 2", connect5("\x19\x02"), 0x82, "0 or 1"},
	{"3.1.2.11.7 Request Problem Information 2", connect5("\x17\x02"), 0x82, "0 or 1"},
	{"4.12.0-1 authentication method", connect5("\x15" + str("SCRAM-SHA-1")), 0x8C, "not supported"},
	{"4.12.0-1 empty authentication method", connect5("\x15" + str("")), 0x8C, "not supported"},
	{"1.5.4-2 NUL in the client id", connect(5, 0x02, none, str("a\x00")), 0x81, "client identifier holds a NUL"},
	{"v3.1.1 3.1.3-8 kept session without an id", connect(4, 0x00, str("")), 0x85, "client identifier"},
	{"v3.1 3.1 empty client id", connect(3, 0x02, str("")), 0x85, "client identifier"},
	{"3.1.3-12 user name is not UTF-8", connect(4, 0x82, str("c"), str("\xff")), 0x81, "user name is not UTF-8"},
	{"4.7.0-1 wildcard in the will topic", will5("a/#"), 0x90, "will topic"},
	{"4.7.3-1 empty will topic", will5(""), 0x90, "will topic"},
	{"3.1.3.2.2 Will Delay Interval twice", will5("a", strings.Repeat("\x18\x00\x00\x00\x01", 2)), 0x82, "twice"},
	{"3.1.3.2.6 wildcard in a will's response topic", will5("a", "\x08"+str("+")), 0x82, "Response Topic"},
	{"2.2.2.2 topic alias in a will", will5("a", alias(1)), 0x81, "a will has no property 0x23"},

	{"3.3.1-4 QoS 3", v311 + packet(0x36, str("a"), id1), 0x81, "QoS 3"},
	{"2.2.1-3 PUBLISH with id 0", v311 + packet(0x32, str("a"), "\x00\x00"), 0x82, "identifier"},
	{"3.3.2-1 topic overruns the packet", v311 + packet(0x30, "\x00\x05a"), 0x81, "topic name is cut short"},
	{"1.5.4-1 surrogate in a topic", v311 + packet(0x30, str("\xed\xa0\x80")), 0x81, "UTF-8"},
	{"3.3.2-2 wildcard in a topic", v5 + publish5("a/+"), 0x90, "+ or #"},
	{"3.3.2.1 no topic and no alias", v5 + publish5(""), 0x82, "topic name"},
	{"2.2.2-1 no property length", v5 + packet(0x30, str("a")), 0x81, "property length"},
	{"2.2.2.1 properties overrun the packet", v5 + packet(0x30, str("a"), "\x05\x01\x01"), 0x81, "cut short"},
	{"2.2.2.1 property overruns its list", v5 + packet(0x30, str("a"), "\x02\x03", str("text")), 0x81, "Content Type is cut short"},
	{"2.2.2.2 unknown property", v5 + publish5("a", "\x7f\x00"), 0x81, "no property 0x7F"},
	{"2.2.2.2 another packet's property", v5 + publish5("a", "\x18\x00\x00\x00\x01"), 0x81, "PUBLISH has no property"},
	{"3.3.2.3.2 Payload Format Indicator 2", v5 + publish5("a", "\x01\x02"), 0x82, "0 or 1"},
	{"3.3.2.3.9 Content Type twice", v5 + publish5("a", "\x03"+str("x"), "\x03"+str("x")), 0x82, "twice"},
	{"3.3.2-8 alias 0", v5 + publish5("a", alias(0)), 0x94, "alias 0"},
	{"3.3.2-9 alias over the maximum", v5 + publish5("a", alias(limits.TopicAliases+1)), 0x94, "between"},
	{"3.3.4 alias that was never set", v5 + publish5("a", alias(2)) + publish5("", alias(1)), 0x82, "not been set"},
	{"3.3.2-14 wildcard in a response topic", v5 + publish5("a", "\x08"+str("a/#")), 0x82, "Response Topic"},
	{"1.5.7-1 user property is not UTF-8", v5 + publish5("a", user("k", "\xc0\x80")), 0x81, "User Property"},

	{"2.2.1-5 PUBACK with id 0", v5 + packet(0x40, "\x00\x00"), 0x82, "identifier"},
	{"3.4.2 short PUBACK", v5 + packet(0x40, "\x01"), 0x81, "cut short"},

	{"2.2.1-3 SUBSCRIBE with id 0", v311 + packet(0x82, "\x00\x00", str("a"), "\x00"), 0x82, "identifier"},
	{"3.8.2.1.2 subscription id 0", v5 + subscribe5("a", 0, "\x0B\x00"), 0x82, "cannot be 0"},
	{"3.8.2.1.2 subscription id twice", v5 + subscribe5("a", 0, "\x0B\x01\x0B\x02"), 0x82, "twice"},
	{"3.8.3 no options byte", v5 + packet(0x82, id1, none, str("a")), 0x81, "options byte"},
	{"3.8.3-2 SUBSCRIBE without filters", v5 + packet(0x82, id1, none), 0x82, "needs a topic filter"},
	{"3.8.3-4 No Local on a shared subscription", v5 + subscribe5("$share/g/a", 0x04), 0x82, "No Local"},
	{"3.8.3-5 reserved options", v5 + subscribe5("a", 0x40), 0x81, "reserved"},
	{"3.8.3.1 Maximum QoS 3", v5 + subscribe5("a", 0x03), 0x82, "QoS"},
	{"3.8.3.1 Retain Handling 3", v5 + subscribe5("a", 0x30), 0x82, "Retain Handling"},
	{"v3.1.1 3-8.3-4 reserved options", v311 + packet(0x82, id1, str("a"), "\x04"), 0x81, "QoS"},
	{"4.7.1-1 filter a/b#", v5 + subscribe5("a/b#", 0), 0x81, "whole level"},
	{"4.7.1-2 filter a+", v5 + subscribe5("a+", 0), 0x81, "whole level"},
	{"4.7.3-1 empty filter", v5 + subscribe5("", 0), 0x81, "empty"},
	{"4.8.2-1 filter $share//a", v5 + subscribe5("$share//a", 0), 0x81, "shared"},
	{"3.10.3-2 UNSUBSCRIBE without filters", v311 + packet(0xA2, id1), 0x82, "needs a topic filter"},
	{"4.7.1-1 UNSUBSCRIBE from #/a", v311 + packet(0xA2, id1, str("a"), str("#/a")), 0x81, "filter 2"},

	{"v3.1.1 3.14.2 DISCONNECT with a code", v311 + packet(0xE0, "\x00"), 0x81, "last field"},
	{"3.14.2.2 DISCONNECT with its properties missing", v5 + packet(0xE0, "\x00\x05"), 0x81, "cut short"},
	{"4.12.0-7 AUTH", v5 + packet(0xF0, "\x19", sized("\x15"+str("m"))), 0x82, "AUTH"},
	{"4.12.0-7 AUTH of no length", v5 + packet(0xF0), 0x82, "AUTH"},
	{"3.15.1-1 flags on AUTH", v5 + packet(0xF1), 0x81, "flags"},
	{"v3.1.1 2.2.1 packet type 15", v311 + packet(0xF0), 0x81, "reserved"},

	{"too many filters", v311 + packet(0xA2, id1, strings.Repeat(str("a"), limits.Filters+1)), 0x97, "topic filters"},
	{"too many user properties", connect5(strings.Repeat(user("", ""), codec.MaxUserProperties+1)), 0x97, "user properties"},
}

func TestRefusals(t *testing.T) {
	for _, c := range refusals {
		t.Run(c.name, func(t *testing.T) {
			_, got := refusal(t, newReader(c.input))
			if got.Code != c.code || !strings.Contains(got.Reason, c.cause) {
				t.Errorf("got 0x%02X %q, want 0x%02X with %q", got.Code, got.Reason, c.code, c.cause)
			}
		})
	}
}

func TestRefusalIsInTheClientsOwnVersion(t *testing.T) {
	const (
		huge     = "\x10\xff\xff\xff\x7f"
		tooLarge = "a packet of 268435460 bytes is over the limit of 524288"
	)
	for _, c := range []struct{ name, input, want string }{
		{"3.2.2.2 oversized CONNECT", huge + v5[2:], packet(0x20, "\x00\x95", sized("\x1F"+str(tooLarge)))},
		{"v3.1.1 3.2.2-6 oversized CONNECT", huge + v311[2:], ""},
		{"v3.1.1 3.1.2-2 unknown level", connect(9, 0x02, str("c")), "\x20\x02\x00\x01"},
		{"v3.1.1 3.1.2-1 other protocol", packet(0x10, str("HTTP"), "\x04"), ""},
		{"3.1.2-24 a faulty CONNECT's size limit", connect5("\x27\x00\x00\x00\x08", "\x17\x02"), "\x20\x03\x00\x82\x00"},
		{"3.1.2-24 the limit follows faulty connect flags", connect(5, 0x03, sized(sizeLimit(8)), str("c")), "\x20\x03\x00\x81\x00"},
		{"3.1.2-24 the limit follows a faulty first byte", "\x12" + connect5(sizeLimit(8))[1:], "\x20\x03\x00\x81\x00"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newReader(c.input)
			pk, code := refusal(t, r)
			w := codec.NewWriter(pk)
			if w.Version != r.Version() {
				t.Errorf("the writer has level %d, the reader %d", w.Version, r.Version())
			}
			if got := string(w.Refuse(nil, code)); got != c.want {
				t.Errorf("wrote % x, want % x", got, c.want)
			}
		})
	}
}
