package conformance

import (
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

// with adds user properties to a CONNECT.
func with(o mqtttest.Options, pairs ...string) mqtttest.Options {
	o.Properties.User = append(mqtttest.UserProperties(pairs...), o.Properties.User...)
	return o
}

// produce connects the fixture's producer under a new client id.
func (s *fixture) produce(pairs ...string) *client {
	s.Helper()
	return s.connect(with(with(s.transient(), "braid-producer", s.topic), pairs...))
}

func (s *fixture) withSeq(seq, payload string, qos byte) packets.Packet {
	pk := message(s.topic, payload, qos)
	pk.Properties.User = mqtttest.UserProperties("braid-seq", seq)
	return pk
}

// expectReason expects the connection to end with this code, and a reason that says why.
func (c *client) expectReason(code byte, reason string) {
	c.s.Helper()
	last := c.ExpectClosed()
	if len(last) != 1 || last[0].FixedHeader.Type != packets.Disconnect {
		c.s.Fatalf("the connection ended with %d packets: %+v", len(last), last)
	}
	c.s.hasReason(last[0], code, reason)
}

func (s *fixture) hasReason(pk packets.Packet, code byte, reason string) {
	s.Helper()
	if got := pk.Properties.ReasonString; pk.ReasonCode != code || !strings.Contains(got, reason) {
		s.Errorf("got code %#x and %q, want %#x and %q", pk.ReasonCode, got, code, reason)
	}
}

func TestConnectWithTermsThatAreNotUnderstoodIsRefused(t *testing.T) {
	long := strings.Repeat("x", 257)
	each(t, only5, func(s *fixture) {
		o := s.device()
		holder := s.connect(o)
		for reason, pairs := range map[string][]string{
			`unknown option "braid-seq"`:           {"braid-seq", "1"},
			"braid-producer is given twice":        {"braid-producer", "p", "braid-producer", "p"},
			"braid-producer must have 1 to 256":    {"braid-producer", ""},
			"braid-producer must have 1 to 256 by": {"braid-producer", long},
			"braid-instance must have 1 to 256":    {"braid-producer", "p", "braid-instance", long},
			"braid-instance needs braid-producer":  {"braid-instance", "i"},
			"braid-commit must be true":            {"braid-commit", "false"},
			"braid-window needs braid-commit":      {"braid-window", "1"},
			"braid-patience needs braid-commit":    {"braid-patience", "1"},
			"braid-window must be a number":        {"braid-commit", "true", "braid-window", "0"},
			"braid-patience must be a number":      {"braid-commit", "true", "braid-patience", "2147483648"},
			"cannot be a producer too":             {"braid-commit", "true", "braid-producer", "p"},
		} {
			s.hasReason(s.open(with(o, pairs...)).Expect(packets.Connack), 0x83, reason)
		}
		o.ID = long
		s.hasReason(s.open(with(o, "braid-producer", "p")).Expect(packets.Connack), 0x83, "without braid-instance")
		holder.expectQuiet() // its session was not taken
	})
}

func TestProducersNumbersAreLoggedOnce(t *testing.T) {
	const highest = "9223372036854775807"
	each(t, only5, func(s *fixture) {
		listener, first := s.listener(1), s.produce("other", "is ignored", "other", "twice")
		s.equal("a new producer's CONNACK", first.Connack.Properties.User, mqtttest.UserProperties("braid-last-seq", "0"))
		first.Publish(s.withSeq("1", "a", 1), s.withSeq("1", "repeat", 0), s.withSeq("3", "b", 0), s.withSeq("05", "c", 2), s.withSeq("4", "gap", 2))
		first.send(1, "plain", "plain")
		first.Disconnect()

		// The properties are an answer, which a client that wants no problem information gets too.
		terse := with(s.transient(), "braid-producer", s.topic, "braid-instance", "two")
		terse.Properties.RequestProblemInfoFlag = true
		second := s.connect(terse)
		s.equal("the CONNACK", second.Connack.Properties.User, mqtttest.UserProperties("braid-last-seq", "5", "braid-last-instance", first.options.ID))
		second.Publish(s.withSeq("5", "repeat", 1), s.withSeq(highest, "d", 1))

		listener.ExpectPayloads("a", "b")
		s.equal("the properties", listener.Receive().Properties.User, mqtttest.UserProperties("braid-seq", "05"))
		listener.ExpectPayloads("plain", "plain", "d")
		s.equal("the CONNACK", s.produce().Connack.Properties.User, mqtttest.UserProperties("braid-last-seq", highest, "braid-last-instance", "two"))
	})
}

func TestProducersConnectFencesWhatIsUnderWay(t *testing.T) {
	const count = 200
	each(t, only5, func(s *fixture) {
		listener, old := s.listener(0), s.produce()
		old.Publish(s.withSeq("1", "1", 1))
		next := s.open(with(s.transient(), "braid-producer", s.topic))
		s.must(next.Flush())
		for n := 2; n <= count; n++ {
			old.QueueWithID(s.withSeq(numbered(n, 0), numbered(n, 0), 1))
			_ = old.Flush() // it may have been ended
		}
		last := number(packets.Packet{Payload: []byte(mqtttest.UserProperty(next.Expect(packets.Connack), "braid-last-seq"))})
		answers := old.ExpectClosed()
		s.hasReason(answers[len(answers)-1], 0x8E, "this producer has connected again")
		for _, ack := range answers[:len(answers)-1] {
			if int(ack.PacketID) > last { // ids and numbers have kept in step
				s.Fatalf("%d was acknowledged, and the last number is %d", ack.PacketID, last)
			}
		}
		next.Publish(s.withSeq(numbered(last+1, 0), "next", 1))
		for n := range last {
			listener.ExpectPayloads(numbered(n+1, 0))
		}
		listener.ExpectPayloads("next")
	})
}

func TestSeqThatIsNotValidEndsOnlyAProducersConnection(t *testing.T) {
	each(t, only5, func(s *fixture) {
		listener, plain := s.listener(1), s.publisher()
		for _, seqs := range [][]string{{"0"}, {"-1"}, {""}, {"1.0"}, {"9223372036854775808"}, {"1", "2"}} {
			pk := message(s.topic, "refused", 1)
			for _, seq := range seqs {
				pk.Properties.User = append(pk.Properties.User, mqtttest.UserProperties("braid-seq", seq)...)
			}
			c := s.produce()
			c.QueueWithID(pk)
			c.expectReason(0x83, "braid-seq must be given once")

			pk.Payload = []byte("passed on")
			plain.Publish(pk)
			got := listener.Receive()
			s.equal("the delivery", []any{got.Payload, got.Properties.User}, []any{pk.Payload, pk.Properties.User})
		}
		plain.Publish(s.withSeq("1", "a", 1), s.withSeq("1", "a", 1))
		listener.ExpectPayloads("a", "a")
	})
}

func TestRetiredProducerIsForgotten(t *testing.T) {
	each(t, only5, func(s *fixture) {
		for _, c := range [][2]string{{"false", "7"}, {"true", "0"}} {
			o := with(s.transient(), "braid-producer", s.topic)
			gone := s.watchWill(&o)
			producer := s.connect(o)
			producer.Publish(s.withSeq("7", "", 1))
			producer.Queue(disconnect(0x04, packets.Properties{User: mqtttest.UserProperties("braid-retire", c[0])}))
			producer.ExpectClosed()
			gone()
			s.equal("the last number after braid-retire="+c[0], mqtttest.UserProperty(s.produce().Connack, "braid-last-seq"), c[1])
		}
	})
}
