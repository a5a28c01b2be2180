package conformance

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

// ask subscribes with options, given as names and values in turn: as user properties
// in MQTT 5, and otherwise as the filters' prefix. It returns the SUBACK.
func (c *client) ask(options []string, filters ...string) packets.Packet {
	c.s.Helper()
	var user, words []string
	for pair := range slices.Chunk(options, 2) {
		user, words = append(user, "braid-"+pair[0], pair[1]), append(words, pair[0]+"="+pair[1])
	}
	var subscriptions []packets.Subscription
	for _, pattern := range filters {
		if c.options.Version != v5 {
			pattern = "$replay/" + strings.Join(words, ",") + "/" + pattern
		}
		subscriptions = append(subscriptions, filter(pattern, 1))
	}
	return c.SubscribeWith(mqtttest.UserProperties(user...), subscriptions...)
}

// replaying is a transient client whose options were granted.
func (s *fixture) replaying(pattern string, options ...string) *client {
	s.Helper()
	c := s.publisher()
	ack := c.ask(options, pattern)
	s.equal("the SUBACK", []any{ack.ReasonCodes, ack.Properties.ReasonString}, []any{[]byte{1}, ""})
	return c
}

// metaSubscriber is an MQTT 5 transient client that gets the fixture's topic with braid-meta.
func (s *fixture) metaSubscriber() *client {
	s.Helper()
	c := s.connect(mqtttest.Options{ID: unique(), Version: v5})
	c.ask([]string{"meta", "true"}, s.topic)
	return c
}

func TestChoice_ReplayFromEachKindOfPlace(t *testing.T) {
	each(t, since311, func(s *fixture) {
		p, watchWill := s.publisher(), s.metaSubscriber()
		p.Publish(retained(s.topic, "1", 1))
		token := mqtttest.UserProperty(watchWill.Receive(), "braid-token")
		// The nodes share this clock. A second on each side leaves no doubt about the order.
		s.elapse(1)
		between := time.Now()
		s.elapse(1)
		p.send(1, "2", "3")

		readers := map[*client][]string{
			s.replaying(s.topic, "from", "earliest"):                             {"1", "2", "3"},
			s.replaying(s.topic, "from", "1h"):                                   {"1", "2", "3"},
			s.replaying(s.topic, "from", token):                                  {"2", "3"},
			s.replaying(s.topic, "from", between.UTC().Format(time.RFC3339Nano)): {"2", "3"},
			s.replaying(s.topic, "from", "2999-01-01T00:00:00-07:00"):            nil,
			s.replaying(s.topic, "from", token, "last", "1"):                     {"3"},
			s.replaying(s.topic, "from", token, "last", "9"):                     {"2", "3"},
			s.replaying(s.topic+"/#", "from", "earliest", "late", "skip"):        {"1", "2", "3"},
		}
		s.elapse(1)
		readers[s.replaying(s.topic, "from", "500ms")] = nil
		p.send(1, "live")
		for c, history := range readers {
			c.ExpectPayloads(append(history, "live")...)
		}
	})
}

func TestChoice_ReplayOfTheLastGoesTopicByTopicInPlaceOfRetainedValues(t *testing.T) {
	each(t, all, func(s *fixture) {
		p, a, b := s.publisher(), s.topic+"/a", s.topic+"/b"
		p.Publish(retained(b, "b1", 1), message(a, "a1", 1), message(b, "b2", 0), retained(a, "a2", 1), message(b, "b3", 2))
		c := s.connect(s.transient(), filter("$replay/last=2/"+s.topic+"/+", 2))
		p.Publish(message(b, "live", 1))
		got := c.ExpectDeliveries(fresh("a1", 1), fresh("a2", 1), fresh("b2", 0), fresh("b3", 2), fresh("live", 1))
		s.equal("the topic", got[0].TopicName, a)
	})
}

func TestChoice_FiltersOfOneSubscribeShareAReplay(t *testing.T) {
	each(t, since311, func(s *fixture) {
		p, a, b := s.publisher(), s.topic+"/a", s.topic+"/b"
		p.Publish(message(b, "1", 1), message(a, "2", 1), message(b, "3", 1))
		c := s.publisher()
		s.equal("the codes", c.ask([]string{"from", "earliest"}, a, b, s.topic+"/#").ReasonCodes, []byte{1, 1, 1})
		p.Publish(message(a, "live", 1))
		c.ExpectPayloads("1", "2", "3", "live")
	})
}

func TestChoice_UnsubscribeTakesEitherSpellingOfAReplay(t *testing.T) {
	each(t, since311, func(s *fixture) {
		a, b := s.topic+"/a", s.topic+"/b"
		c := s.connect(s.transient(), filter("$replay/last=1/"+a, 1), filter("$replay/last=1/"+b, 1), filter(s.topic, 1))
		c.Unsubscribe(a, "$replay/last=1/"+b)
		c.Publish(message(a, "a", 1), message(b, "b", 1), message(s.topic, "marker", 1))
		c.ExpectPayloads("marker")
	})
}

func TestChoice_DeviceCarriesOnWithItsReplayOnAnyNode(t *testing.T) {
	cases(t, only5, endings, func(s *fixture, end ending) {
		s.publisher().send(1, "1", "2", "3")
		o := s.device()
		o.Properties.ReceiveMaximum = 1
		c, words := s.connect(o), []string{"from", "earliest"}
		c.ask(words, s.topic)
		c.ExpectPayloads("1")
		c.ExpectDeliveries(fresh("2", 1))
		c = end(c)
		c.ask(words, s.topic)
		c.send(1, "live")
		c.ExpectPayloads("2", "3", "live")
	})
}

func TestChoice_ReplayThatCannotBeHadIsRefused(t *testing.T) {
	each(t, since311, func(s *fixture) {
		c := s.publisher()
		for _, options := range [][]string{{"from", "yesterday"}, {"last", "0"}, {"late", "first"}, {"meta", "1"}, {"form", "1h"}} {
			ack := c.ask(options, s.topic)
			s.equal("the code", ack.ReasonCodes, []byte{s.code(0x83, 0x80)})
			s.equal("whether there is a reason", ack.Properties.ReasonString != "", s.version == v5)
		}
		s.equal("the code of a group", c.ask([]string{"last", "1"}, "$share/g/"+s.topic).ReasonCodes, []byte{s.code(0x83, 0x80)})
		c.send(1, "unheard")
		c.expectQuiet()
	})
}

func TestChoice_MetaLabelsDeliveriesTheSameOnEveryNode(t *testing.T) {
	each(t, only5, func(s *fixture) {
		live, plain := s.metaSubscriber(), s.listener(1)
		sent := message(s.topic, "1", 1)
		sent.Properties = everyProperty
		sent.Properties.User = slices.Concat(mqtttest.UserProperties("braid-token", "spoofed", "braid-late", "true"), everyProperty.User)
		s.publisher().Publish(sent)
		s.equal("the properties without braid-meta", plain.Receive().Properties, sent.Properties)

		first := live.Receive()
		want := everyProperty
		want.User = slices.Clone(want.User)
		for _, key := range []string{"braid-token", "braid-version", "braid-origin"} {
			value := mqtttest.UserProperty(first, key)
			s.equal("whether "+key+" is the broker's", value != "" && value != "spoofed", true)
			want.User = append(want.User, mqtttest.UserProperties(key, value)...)
		}
		s.equal("the properties", first.Properties, want)

		replayed := s.replaying(s.topic, "last", "1", "meta", "true").Receive()
		for key, value := range map[string]string{
			"braid-version": mqtttest.UserProperty(first, "braid-version"), "braid-origin": mqtttest.UserProperty(first, "braid-origin"),
			"braid-replay": "true", "braid-late": "",
		} {
			s.equal("the replay's "+key, mqtttest.UserProperty(replayed, key), value)
		}
	})
}

func TestChoice_WillIsLabelledAsOne(t *testing.T) {
	each(t, only5, func(s *fixture) {
		c, o := s.metaSubscriber(), s.transient()
		o.Will = new(message(s.topic, "gone", 1))
		s.connect(o).Close()
		s.equal("the origin", mqtttest.UserProperty(c.Receive(), "braid-origin"), "will")
	})
}

// A will has its version from the end of its connection, however long its delay.
func TestChoice_LateMessageIsLabelledOrSkipped(t *testing.T) {
	each(t, since311, func(s *fixture) {
		watchWill, skipping := s.metaSubscriber(), s.replaying(s.topic, "late", "skip")
		o := mqtttest.Options{ID: unique(), Version: v5, Persistent: true, Will: new(message(s.topic, "late", 1))}
		o.Will.Properties.WillDelayInterval = 3600
		s.connect(o).Close()
		s.elapse(1)
		p := s.publisher()
		p.send(1, "newer")
		s.connect(mqtttest.Options{ID: o.ID, Version: v5}) // ends the session, and so the delay
		p.send(1, "newest")

		watchWill.ExpectPayloads("newer")
		late := watchWill.Receive()
		s.equal("the late message", []string{string(late.Payload), mqtttest.UserProperty(late, "braid-late")}, []string{"late", "true"})
		skipping.ExpectPayloads("newer", "newest")
		s.replaying(s.topic, "from", "earliest").ExpectPayloads("late", "newer", "newest")
		s.replaying(s.topic+"/#", "from", "earliest").ExpectPayloads("newer", "late", "newest")
		s.replaying(s.topic, "last", "3", "late", "skip").ExpectPayloads("newer", "newest")
	})
}
