package conformance

import (
	"slices"
	"strconv"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func TestAccess_DeniedPublishIsDroppedAndAcknowledgedInItsTurn(t *testing.T) {
	withAuth(t, since311, func(p authFixture) {
		p.allow(p.in, "read "+p.out)
		admin, c := p.connectAdmin(filter(p.both, 1)), p.connect(as(p.user, p.transient()))
		topics := []string{p.out, p.in, p.out, p.out, p.in, p.in, p.out}
		for _, topic := range topics {
			c.Queue(message(topic, topic, 0))
		}
		for qos, kind := range map[byte]byte{1: packets.Puback, 2: packets.Pubrec} {
			var ids, open []uint16
			for _, topic := range topics {
				ids = append(ids, c.QueueWithID(message(topic, topic, qos)))
			}
			for i, topic := range topics {
				code := map[string]byte{p.out: p.code(0x87, 0)}[topic]
				if c.expectAnswer(kind, ids[i], code); qos == 2 && code == 0 {
					open = append(open, ids[i])
				}
			}
			for _, id := range open {
				c.answer(packets.Pubrel, id)
				c.expectAnswer(packets.Pubcomp, id, 0)
			}
		}
		c.Publish(message(p.in, "marker", 1))
		admin.ExpectPayloads(append(slices.Repeat([]string{p.in}, 3*3), "marker")...)
	})
}

func TestAccess_ManyDeniedPublishesUseUpNoQuota(t *testing.T) {
	withAuth(t, only5, func(p authFixture) {
		const batch = 1024
		c := p.connect(as(p.user, p.transient()))
		for sent := 0; sent <= limits.Unanswered+limits.Window; sent += batch {
			for range batch {
				c.QueueWithID(message(p.out, "", 2))
			}
			for range batch {
				if code := c.Expect(packets.Pubrec).ReasonCode; code != 0x87 {
					p.Fatalf("got PUBREC %#x, want 0x87", code)
				}
			}
		}
		c.Publish(message(p.in, "allowed", 2))
	})
}

func TestAccess_RepeatOfALoggedQoS2PublishIsCompletedThoughNowDenied(t *testing.T) {
	withAuth(t, only5, func(p authFixture) {
		admin, c, pk := p.connectAdmin(filter(p.both, 1)), p.connect(as(p.user, p.device())), message(p.in, "first", 2)
		pk.PacketID = c.QueueWithID(pk)
		c.ExpectAnswer(packets.Pubrec, pk.PacketID)
		c.Disconnect()
		p.allow(p.out)
		c, pk.FixedHeader.Dup = c.resume(), true
		c.Queue(pk)
		c.ExpectAnswer(packets.Pubrec, pk.PacketID)
		c.answer(packets.Pubrel, pk.PacketID)
		c.ExpectAnswer(packets.Pubcomp, pk.PacketID)
		c.Publish(message(p.out, "under the same id", 2))
		admin.ExpectPayloads("first", "under the same id")
	})
}

func TestAccess_AliasIsJudgedByItsTopic(t *testing.T) {
	withAuth(t, only5, func(p authFixture) {
		admin, c := p.connectAdmin(filter(p.both, 1)), p.connect(as(p.user, p.transient()))
		c.Publish(aliased(p.in, 1), aliased(p.in, 2), aliased("", 1))
		c.expectDenied(aliased(p.out, 1))
		c.expectDenied(aliased("", 1))
		p.allow(p.out)
		c.expectDenied(aliased("", 2))
		c.Publish(aliased("", 1))
		for _, want := range []string{p.in, p.in, p.in, p.out} {
			p.equal("the topic", admin.Receive().TopicName, want)
		}
	})
}

func TestAccess_DeniedRetainedPublishLeavesTheValue(t *testing.T) {
	withAuth(t, since311, func(p authFixture) {
		admin, c := p.connectAdmin(), p.connect(as(p.user, p.transient()))
		admin.Publish(retained(p.out, "value", 1))
		c.expectDenied(retained(p.out, "overwritten", 1))
		c.expectDenied(retained(p.out, "", 1))
		c.Publish(message(p.in, "after them in the log", 1))
		admin.Subscribe(filter(p.out, 1))
		admin.ExpectDeliveries(kept("value", 1))
	})
}

func TestAccess_DeniedWillIsDropped(t *testing.T) {
	withAuth(t, since311, func(p authFixture) {
		admin, o := p.connectAdmin(filter(p.both, 1)), as(p.user, p.device())
		o.Will = new(retained(p.out, "denied from the start", 1))
		c := p.connect(o)
		p.allow(p.both) // too late for it
		c.Close()

		o.Will = new(message(p.out, "denied by a reload", 1))
		c = p.resume(o)
		p.allow(p.in)
		c.ExpectEnd(0x87)

		o.Will = new(message(p.in, "allowed", 1))
		p.resume(o).Close()
		admin.ExpectPayloads("allowed")
	})
}

// A later number that was logged would tell the producer that the denied one is too.
func TestAccess_DeniedNumberedPublishEndsTheConnection(t *testing.T) {
	withAuth(t, only5, func(p authFixture) {
		o := as(p.user, with(p.transient(), "braid-producer", p.topic))
		admin, c := p.connectAdmin(filter(p.both, 1)), p.connect(o)
		c.expectDenied(message(p.out, "without a number", 1))
		send := func(seq int, topic string) uint16 {
			pk := p.withSeq(strconv.Itoa(seq), strconv.Itoa(seq), 1)
			pk.TopicName = topic
			return c.QueueWithID(pk)
		}
		c.ExpectAnswer(packets.Puback, send(1, p.in))
		denied := send(2, p.out)
		send(3, p.in)
		c.expectAnswer(packets.Puback, denied, 0x87)
		c.expectReason(0x87, p.out)

		c = p.connect(o)
		p.equal("the last number", mqtttest.UserProperty(c.Connack, "braid-last-seq"), "1")
		c.ExpectAnswer(packets.Puback, send(4, p.in))
		admin.ExpectPayloads("1", "4")
	})
}
