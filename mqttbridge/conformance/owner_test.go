package conformance

import (
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func TestAccess_ClientIDIsFreeOnceItsSessionHasEnded(t *testing.T) {
	withAuth(t, since311, func(p authFixture) {
		admin, o := p.connectAdmin(filter(p.in, 1)), as(p.user, p.device())
		p.connect(o, filter(p.in, 1)).Disconnect()
		o.Persistent, o.Will = false, new(message(p.in, "gone", 1))
		last := p.connect(o)
		o.Will = nil
		p.open(as(p.admin, o)).expectRefusal(0x87, 5)
		last.Close()
		admin.ExpectPayloads("gone")

		o.Persistent = true
		p.connect(as(p.admin, o))
		p.open(o).expectRefusal(0x87, 5)
	})
}

func TestAccess_ProducerBelongsToItsUser(t *testing.T) {
	withAuth(t, only5, func(p authFixture) {
		p.allow(p.topic)
		producer := func(user string) mqtttest.Options { return as(user, with(p.transient(), "braid-producer", p.topic)) }
		owner := p.connect(producer(p.user))
		owner.Publish(p.withSeq("1", "a", 1))
		p.hasReason(p.open(producer(p.admin)).Expect(packets.Connack), 0x87, "producer belongs to another user")
		owner.Publish(p.withSeq("2", "not fenced", 1))
		owner.Disconnect()
		p.open(producer(p.admin)).expectRefusal(0x87, 0)

		o := producer(p.user)
		o.Will = new(message(p.topic, "retired", 1))
		admin, owner := p.connectAdmin(filter(p.topic, 1)), p.connect(o)
		p.equal("the last number", mqtttest.UserProperty(owner.Connack, "braid-last-seq"), "2")
		owner.Queue(disconnect(0x04, packets.Properties{User: mqtttest.UserProperties("braid-retire", "true")}))
		owner.ExpectClosed()
		admin.ExpectPayloads("retired")
		p.equal("the last number of its next user", mqtttest.UserProperty(p.connect(producer(p.admin)).Connack, "braid-last-seq"), "0")
	})
}
