package conformance

import (
	"encoding/json"
	"strconv"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/protocol/extension"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func (s *fixture) groupPattern() string { return "$share/crew/" + s.topic }

// expectGrants reads a notice, which must come next.
func (c *client) expectGrants(lanes, stopping int) (stop []extension.Grant) {
	c.s.Helper()
	pk := c.Expect(packets.Publish)
	c.s.equal("a notice's topic and QoS", []any{pk.TopicName, pk.FixedHeader.Qos}, []any{"$braid/grant", byte(0)})
	var notice extension.GrantNotice
	c.s.must(json.Unmarshal(pk.Payload, &notice))
	for _, g := range notice.Grants {
		if g.Stop {
			stop = append(stop, extension.Grant{Lane: g.Lane, Grant: g.Grant})
		}
	}
	c.s.equal("the group, its lanes, and those to stop", []any{notice.Group, len(notice.Grants), len(stop)}, []any{c.s.groupPattern(), lanes, stopping})
	return stop
}

// awaitLanes passes over the notices of a hand-over in parts.
func (c *client) awaitLanes(count int) {
	c.s.Helper()
	for {
		var notice extension.GrantNotice
		if c.s.must(json.Unmarshal(c.Expect(packets.Publish).Payload, &notice)); len(notice.Grants) == count {
			return
		}
	}
}

func (c *client) release(r extension.CommitRequest) {
	c.s.Helper()
	r.Group = c.s.groupPattern()
	c.commit("%s", r.Encode())
}

func (s *fixture) soleMember(o mqtttest.Options) *client {
	s.Helper()
	c := s.connect(o, filter(s.groupPattern(), 1))
	c.expectGrants(ruleset.Lanes, 0)
	return c
}

func TestLanesPassOnlyByARelease(t *testing.T) {
	const half = ruleset.Lanes / 2
	each(t, only5, func(s *fixture) {
		first := s.soleMember(s.committer())
		s.publisher().send(1, "done", "left")
		first.ExpectPayloads("done")
		if lane, err := strconv.Atoi(mqtttest.UserProperty(first.Receive(), "braid-lane")); err != nil || lane >= ruleset.Lanes {
			s.Errorf("the lane is %d, error %v", lane, err)
		}
		second := s.connect(s.committer(), filter(s.groupPattern(), 1))
		first.expectGrants(ruleset.Lanes, half)
		first.Unsubscribe(s.groupPattern())
		stop := first.expectGrants(ruleset.Lanes, ruleset.Lanes)

		first.release(extension.CommitRequest{Release: []extension.Grant{{Lane: stop[0].Lane, Grant: stop[0].Grant + 1}}})
		first.expectNothingOwed()
		second.expectNothingOwed()

		// The confirmation comes first, or it would not speak for these lanes.
		request := extension.CommitRequest{Deliveries: extension.Ranges[extension.Serial]{{1, 1}}, Group: s.groupPattern(), Release: stop}
		first.expectAnswer(packets.Puback, first.QueueWithID(message("$braid/commit", string(request.Encode()), 1)), 0)
		first.expectGrants(0, 0)
		second.expectGrants(ruleset.Lanes, 0)
		second.ExpectPayloads("left")
		second.expectNothingOwed()
	})
}

func TestMemberThatResumesIsToldItsLanesAndGetsWhatItHadNotCommitted(t *testing.T) {
	cases(t, only5, endings, func(s *fixture, end ending) {
		c, publisher := s.soleMember(s.committer()), s.publisher()
		publisher.send(1, "a", "b")
		publisher.send(0, "at QoS 0")
		b := c.ExpectDeliveries(fresh("a", 1), fresh("b", 1), fresh("at QoS 0", 1))[1]
		c.options = with(c.options, "braid-window", "1")
		c = end(c)
		c.expectGrants(ruleset.Lanes, 0)
		c.commit(`{"positions":[[%s,%[1]s]]}`, mqtttest.UserProperty(b, "braid-position"))
		c.ExpectPayloads("a", "at QoS 0")
		c.expectNothingOwed()
	})
}

func TestMemberThatOutlastsItsPatienceLosesItsLanesUntilItsNextRequest(t *testing.T) {
	const half = ruleset.Lanes / 2
	each(t, only5, func(s *fixture) {
		slow := s.soleMember(s.committer("braid-patience", "1"))
		s.publisher().send(1, "job")
		slow.ExpectPayloads("job")
		plain := s.connect(s.transient(), filter(s.groupPattern(), 1))
		plain.ExpectPayloads("job")
		plain.Ping() // sends its PUBACK
		slow.awaitLanes(0)
		slow.commit("{}")
		slow.awaitLanes(half)
	})
}

func TestNoticeOverTheMaximumPacketSizeEndsTheConnection(t *testing.T) {
	each(t, only5, func(s *fixture) {
		o := s.committer()
		o.Properties.MaximumPacketSize = 1000
		s.connect(o, filter(s.groupPattern(), 1)).expectReason(0x95, "grant notice")
	})
}
