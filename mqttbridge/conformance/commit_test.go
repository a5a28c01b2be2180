package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

// committer is the options of a device that commits.
func (s *fixture) committer(pairs ...string) mqtttest.Options {
	return with(with(s.device(), pairs...), "braid-commit", "true")
}

// commit returns once the request is confirmed.
func (c *client) commit(format string, args ...any) {
	c.s.Helper()
	c.ExpectAnswer(packets.Puback, c.QueueWithID(message("$braid/commit", fmt.Sprintf(format, args...), 1)))
}

// expectNothingOwed shows that no delivery is due. One would wait for a progress, as a confirmation does.
func (c *client) expectNothingOwed() {
	c.s.Helper()
	for range 3 {
		c.commit("{}")
	}
	c.Queue(pingreq)
	c.ExpectNext(packets.Pingresp)
}

func values(pk packets.Packet, key string) (found []string) {
	for _, p := range pk.Properties.User {
		if p.Key == key {
			found = append(found, p.Val)
		}
	}
	return found
}

func TestWhatIsNotCommittedComesAgain(t *testing.T) {
	cases(t, only5, endings, func(s *fixture, end ending) {
		c, publisher := s.connect(s.committer()), s.publisher()
		s.equal("the QoS granted", c.Subscribe(filter(s.topic, 0), filter(s.topic+"/x", 2)), []byte{1, 1})
		var got []packets.Packet
		for i, payload := range []string{"a", "b", "c", "d", "e"} {
			publisher.Publish(message(s.topic+"/unheard", "", 0), message(s.topic, payload, byte(i%3)))
			got = append(got, c.ExpectDeliveries(fresh(payload, 1))...)
			c.Ack(got[i])
			s.equal("the serial", values(got[i], "braid-delivery"), []string{numbered(i+1, 0)})
		}
		c.commit(`{"deliveries":[[2,3]]}`)

		c = end(c)
		s.equal("the filters", values(c.Connack, "braid-filter"), []string{s.topic, s.topic + "/x"})
		for i, pk := range c.ExpectDeliveries(again("a", 1), again("d", 1), again("e", 1)) {
			for _, key := range []string{"braid-position", "braid-token", "braid-version", "braid-origin"} {
				s.equal(key, values(pk, key), []string{mqtttest.UserProperty(got[[]int{0, 3, 4}[i]], key)})
			}
		}
		c.commit(`{"deliveries":[[1,1]],"positions":[[%s,%[1]s]]}`, mqtttest.UserProperty(got[4], "braid-position"))
		c = end(c)
		c.ExpectDeliveries(again("d", 1))
		c.expectNothingOwed()
	})
}

func TestCommitByPositionNeedsNoSecondDelivery(t *testing.T) {
	each(t, only5, func(s *fixture) {
		c := s.connect(s.committer(), filter(s.topic, 1))
		s.publisher().send(1, "a", "b", "c")
		b := c.ExpectDeliveries(fresh("a", 1), fresh("b", 1), fresh("c", 1))[1]
		c.Close()
		c = s.resume(with(c.options, "braid-window", "1"))
		a := c.ExpectDeliveries(again("a", 1))[0]
		c.commit(`{"positions":[[%s,%[1]s]]}`, mqtttest.UserProperty(b, "braid-position"))
		c.Ack(a)
		c.ExpectDeliveries(again("c", 1))
	})
}

func TestSessionPassesBetweenPlainAndCommittingConnections(t *testing.T) {
	each(t, only5, func(s *fixture) {
		plain := s.subscriber(2)
		s.equal("a plain CONNACK's properties", len(plain.Connack.Properties.User), 0)
		s.publisher().send(2, "a", "b")
		plain.ExpectDeliveries(fresh("a", 2), fresh("b", 2))
		plain.Disconnect()

		c := s.resume(with(plain.options, "braid-commit", "true"))
		if generation := mqtttest.UserProperty(c.Connack, "braid-generation"); generation == "" || strings.Trim(generation, "0123456789abcdef") != "" {
			s.Errorf("the generation is %q", generation)
		}
		s.equal("the serial", mqtttest.UserProperty(c.ExpectDeliveries(again("a", 1), again("b", 1))[1], "braid-delivery"), "2")
		c.commit(`{"deliveries":[[1,1]]}`)
		c.Disconnect()
		s.equal("a serial on a plain connection", values(plain.resume().ExpectDeliveries(again("b", 1))[0], "braid-delivery"), []string(nil))
	})
}

func TestOnlyAPubackMakesRoomInTheWindow(t *testing.T) {
	each(t, only5, func(s *fixture) {
		publisher := s.publisher()
		size := 224 + len(s.topic) + len(publisher.options.ID) + len("a")
		few := s.committer()
		few.Properties.ReceiveMaximum = 2
		clients := []*client{
			s.connect(s.committer("braid-window", numbered(size+1, 0)), filter(s.topic, 1)),
			s.connect(s.committer("braid-window", numbered(2*size, 0)), filter(s.topic, 1)),
			s.connect(few, filter(s.topic, 1)),
		}
		publisher.send(1, "a", "b", "c", "d")
		for _, c := range clients {
			got := c.ExpectDeliveries(fresh("a", 1), fresh("b", 1))
			c.commit(`{"deliveries":[[1,2]]}`)
			c.expectNothingOwed()
			c.Ack(got[0])
			c.ExpectDeliveries(fresh("c", 1))
			c.expectNothingOwed()
		}
	})
}

func TestDeliveryWaitsWhileTooMuchIsNotCommitted(t *testing.T) {
	if unlessRaced(0, 1) == 1 {
		t.Skip("the limit takes too long to reach under the race detector")
	}
	s := newFixture(t, v5, nodes[0])
	c := s.connect(s.committer(), filter(s.topic, 1))
	s.must(s.publisher().Stream(limits.Uncommitted+2, 1000, func(i int) packets.Packet { return message(s.topic, numbered(i, 0), 1) }))
	for i := range limits.Uncommitted {
		if got := number(c.Receive()); got != i {
			t.Fatalf("got %d, want %d", got, i)
		}
	}
	c.expectNothingOwed()
	c.commit(`{"deliveries":[[7,7]]}`)
	c.ExpectPayloads(numbered(limits.Uncommitted, 0))
	c.expectNothingOwed()
	c.Queue(disconnect(0, sessionExpiry(0)))
	c.ExpectClosed()
}

func TestMessageOverTheMaximumPacketSizeStaysOwed(t *testing.T) {
	each(t, only5, func(s *fixture) {
		o := s.committer()
		small := o
		small.Properties.MaximumPacketSize = 1000
		c, large := s.connect(small, filter(s.topic, 1)), numbered(1, 1000)
		s.publisher().send(1, large, "next")
		c.expectReason(0x95, "Maximum Packet Size")
		s.resume(o).ExpectPayloads(large, "next")
	})
}

func TestCommittingClientPublishesOnlyValidRequests(t *testing.T) {
	each(t, only5, func(s *fixture) {
		listener := s.listener(1)
		for _, c := range []struct {
			pk     packets.Packet
			reason string
		}{
			{message(s.topic, "{}", 1), "only to $braid/commit"},
			{message("$braid/commit", "{}", 0), "at QoS 1"},
			{message("$braid/commit", "{}", 2), "at QoS 1"},
			{message("$braid/commit", "", 1), "JSON object"},
			{message("$braid/commit", `{"positions":[[2,1]]}`, 1), "pairs"},
		} {
			client := s.connect(s.committer())
			client.QueueWithID(c.pk)
			client.expectReason(0x82, c.reason)
		}
		listener.expectQuiet()
	})
}

func TestSubackSaysWhereItsSubscriptionsStart(t *testing.T) {
	each(t, only5, func(s *fixture) {
		began := time.Now().UTC().Format(time.RFC3339Nano)
		publisher, both := s.publisher(), []packets.Subscription{filter(s.topic+"/a", 1), filter(s.topic+"/b", 1)}
		publisher.Publish(retained(s.topic+"/a", "1", 1), retained(s.topic+"/a", "2", 1), retained(s.topic+"/b", "3", 1))
		subscribe := func(options ...string) (*client, string) {
			c := s.connect(s.committer())
			suback := c.SubscribeWith(mqtttest.UserProperties(options...), both...)
			s.equal("the codes", suback.ReasonCodes, []byte{1, 1})
			return c, mqtttest.UserProperty(suback, "braid-from")
		}
		starts := map[string][]string{}
		for _, start := range []struct{ options, want []string }{
			{nil, []string{"2", "3"}},
			{[]string{"braid-last", "1"}, []string{"2", "3"}},
			{[]string{"braid-from", "earliest"}, []string{"1", "2", "3"}},
			{[]string{"braid-from", began}, []string{"1", "2", "3"}},
		} {
			c, from := subscribe(start.options...)
			c.ExpectPayloads(start.want...)
			starts[from] = start.want
		}
		publisher.Publish(retained(s.topic+"/b", "4", 1))
		for from, want := range starts {
			c, _ := subscribe("braid-from", from)
			c.ExpectPayloads(slices.Concat(want, []string{"4"})...)
		}
		for what, c := range map[string]struct {
			client *client
			filter packets.Subscription
		}{
			"a plain connection":        {s.publisher(), both[0]},
			"a shared subscription":     {s.connect(s.committer()), filter("$share/g/"+s.topic, 1)},
			"one that asks for nothing": {s.connect(s.committer()), packets.Subscription{Filter: s.topic, RetainHandling: 2}},
		} {
			s.equal("braid-from for "+what, values(c.client.SubscribeWith(nil, c.filter), "braid-from"), []string(nil))
		}
	})
}

func TestPublisherCannotForgeLabelsOrNotices(t *testing.T) {
	each(t, only5, func(s *fixture) {
		c := s.connect(s.committer(), filter(s.topic, 1))
		forged := message(s.topic, "", 0)
		forged.Properties.User = mqtttest.UserProperties("braid-delivery", "x", "braid-position", "x", "braid-lane", "x", "braid-token", "x", "kept", "x")
		s.publisher().Publish(forged)
		for _, p := range c.Receive().Properties.User {
			if p.Val == "x" != (p.Key == "kept") {
				s.Errorf("got %v", p)
			}
		}

		// Every fixture has these topics, so each waits for its own message.
		c = s.connect(with(s.transient(), "braid-commit", "true"), filter("$braid/+", 1))
		for _, name := range []string{"$braid/grant", "$braid/commit"} {
			s.publisher().Publish(message(name, s.topic, 0))
			for payload := ""; payload != s.topic; {
				pk := c.Receive()
				s.equal("the QoS of a message on "+name, pk.FixedHeader.Qos, byte(1))
				payload = string(pk.Payload)
			}
		}
	})
}
