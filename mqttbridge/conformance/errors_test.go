package conformance

import (
	"errors"
	"slices"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func TestMQTT_4_13_1_1_BadPacketEndsThatConnectionAlone(t *testing.T) {
	const malformed, protocolError = 0x81, 0x82
	bad := []struct {
		name     string
		versions []byte
		packet   string
		code     byte
	}{
		{"3.1.0-2 second CONNECT", all, "\x10\x00", protocolError},
		{"2.1.2 a server's packet", all, "\x20\x02\x00\x00", protocolError},
		{"2.1.2 packet type 0", all, "\x00\x00", malformed},
		{"3.6.1-1 PUBREL's flags", since311, "\x60\x02\x00\x01", malformed},
		{"3.8.1-1 SUBSCRIBE's flags", since311, "\x80\x00", malformed},
		{"3.10.1-1 UNSUBSCRIBE's flags", since311, "\xa0\x00", malformed},
		{"1.5.5 five-byte length", all, "\x30\xff\xff\xff\xff\x01", malformed},
		{"3.2.2-15 claims 256 MiB", all, "\x30\xff\xff\xff\x7f", 0x95},
		{"3.3.2-1 topic overruns the packet", all, "\x30\x03\x00\x09a", malformed},
		{"1.5.4-1 topic is not UTF-8", all, "\x30\x04\x00\x01\xff\x00", malformed},
		{"1.5.4-2 topic has NUL", all, "\x30\x04\x00\x01\x00\x00", malformed},
		{"4.7.3-1 topic is empty", all, "\x30\x03\x00\x00\x00", protocolError},
		{"3.3.2-2 topic has a wildcard", all, "\x30\x04\x00\x01#\x00", 0x90},
		{"2.2.1-3 packet id 0", all, "\x32\x06\x00\x01a\x00\x00\x00", protocolError},
		{"3.3.1-4 QoS 3", all, "\x36\x06\x00\x01a\x00\x01\x00", malformed},
		{"3.4.2 short PUBACK", all, "\x40\x01\x00", malformed},
		{"4.12.0-7 AUTH", all, "\xf0\x00", protocolError},
		{"3.8.3-2 no filters", []byte{v311}, "\x82\x02\x00\x01", 0},
		{"4.7.1-2 filter a+", before5, "\x82\x07\x00\x01\x00\x02a+\x00", 0},
		{"3.8.3-5 reserved options", before5, "\x82\x06\x00\x01\x00\x01a\x04", 0},
		{"3.8.3-2 no filters", only5, "\x82\x03\x00\x01\x00", protocolError},
		{"4.7.1-2 filter a+", only5, "\x82\x08\x00\x01\x00\x00\x02a+\x00", malformed},
		{"3.8.3-5 reserved options", only5, "\x82\x07\x00\x01\x00\x00\x01a\x40", malformed},
		{"3.8.3 no options", only5, "\x82\x06\x00\x01\x00\x00\x01a", malformed},
		{"3.8.3.1 Retain Handling 3", only5, "\x82\x07\x00\x01\x00\x00\x01a\x30", protocolError},
		{"3.8.3-4 No Local on a shared filter", only5, "\x82\x10\x00\x01\x00\x00\x0a$share/g/a\x04", protocolError},
		{"4.8.2-2 shared filter without a filter", only5, "\x82\x0e\x00\x01\x00\x00\x08$share/g\x00", malformed},
		{"3.3.2-14 response topic has a wildcard", only5, "\x30\x08\x00\x01a\x04\x08\x00\x01#", protocolError},
		{"3.3.2-8 alias 0", only5, "\x30\x07\x00\x01a\x03\x23\x00\x00", 0x94},
	}
	each(t, all, func(s *fixture) {
		bystander := s.listener(1)
		for _, b := range bad {
			if !slices.Contains(b.versions, s.version) {
				continue
			}
			s.Run(b.name, func(t *testing.T) {
				c := mqtttest.Connect(t, s.place(""), s.transient())
				c.QueueBytes([]byte(b.packet)...)
				c.Queue(message(s.topic, "after "+b.name, 0))
				c.ExpectEnd(b.code)
			})
		}
		s.publisher().send(1, "marker")
		bystander.ExpectPayloads("marker")
	})
}

func TestChoice_WhatCameBeforeABadPacketTakesEffect(t *testing.T) {
	each(t, all, func(s *fixture) {
		sub, c := s.listener(1), s.publisher()
		c.Queue(message(s.topic, "zero", 0))
		c.QueueWithID(message(s.topic, "one", 1))
		c.QueueBytes(0x00, 0x00)
		c.ExpectClosed()
		sub.ExpectPayloads("zero", "one")
	})
}

// A socket that is closed with unread input is reset, which fails the client's
// write. Most clients then give up without reading why.
func TestSection_4_13_FinalDisconnectArrivesThoughInputIsUnread(t *testing.T) {
	eachHeavy(t, only5, func(s *fixture) {
		c := s.publisher()
		c.QueueBytes(make([]byte, 4*limits.MiB)...)
		s.must(c.Flush())
		c.ExpectEnd(0x81)
	})
}

func TestMQTT_3_1_4_3_ClientThatIsStillSendingIsToldOfTheTakeover(t *testing.T) {
	eachHeavy(t, only5, func(s *fixture) {
		old := s.connect(s.device())
		next := s.open(old.options)
		s.must(next.Flush())
		// It reads only between its writes, so some of them follow the broker's end.
		eventually.Check(s, func() error {
			for range 100 {
				old.Queue(message(s.topic, "", 0))
			}
			old.Queue(pingreq)
			pk, err := old.Read()
			if s.must(err); pk.FixedHeader.Type == packets.Pingresp {
				return errors.New("the old connection is still served")
			}
			s.equal("the last packet", []byte{pk.FixedHeader.Type, pk.ReasonCode}, []byte{packets.Disconnect, 0x8E})
			return nil
		})
		s.equal("the CONNACK's code", next.Expect(packets.Connack).ReasonCode, byte(0))
	})
}
