package conformance

import (
	"strconv"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

func TestAccess_OnlyWhatMayBeReadIsDelivered(t *testing.T) {
	withAuth(t, since311, func(p authFixture) {
		// Before the readable topic in a scan of values, and after it.
		first, admin := p.topic+"/a", p.connectAdmin()
		p.allow("read "+p.both, "deny "+first, "deny "+p.out)
		admin.Publish(retained(first, "denied", 1), retained(p.in, "value", 1), retained(p.out, "denied", 1))
		c := p.connect(as(p.user, p.device()), filter("#", 2), filter(p.out, 2))
		c.ExpectPayloads("value")

		for qos := range byte(3) {
			admin.Publish(message(p.out, "denied", qos), message(p.in, "live", qos))
			c.ExpectPayloads("live")
		}
		c.Disconnect()
		admin.Publish(message(p.out, "denied", 1), message(p.in, "backlog", 1), message(p.out, "denied", 2))
		c = c.resume()
		admin.Publish(message(p.in, "marker", 1))
		c.ExpectPayloads("backlog", "marker")
	})
}

func TestAccess_RightToWriteIsNoRightToRead(t *testing.T) {
	withAuth(t, only5, func(p authFixture) {
		p.allow(p.in, "write "+p.out)
		c := p.connect(as(p.user, p.transient()), filter(p.both, 1))
		c.Publish(message(p.out, "unread", 1), message(p.in, "marker", 1))
		c.ExpectPayloads("marker")
	})
}

func TestAccess_ReplayLeavesOutWhatMayNotBeRead(t *testing.T) {
	withAuth(t, since311, func(p authFixture) {
		admin, marker := p.connectAdmin(), p.topic+"/marker"
		p.allow(p.both, "deny "+p.out, history(p.both))
		admin.Publish(retained(p.out, "denied", 1), message(p.in, "1", 1), message(p.out, "denied", 1), message(p.in, "2", 1), message(p.out, "denied", 1))
		readers := map[*client][]string{}
		for _, asked := range []struct{ options, history []string }{
			{[]string{"from", "earliest"}, []string{"1", "2"}},
			{[]string{"last", "1"}, []string{"2"}},
		} {
			for pattern, history := range map[string][]string{p.both: asked.history, p.out: nil} {
				c := p.connect(as(p.user, p.transient()), filter(marker, 1))
				p.equal("the codes", c.ask(asked.options, pattern).ReasonCodes, []byte{1})
				readers[c] = history
			}
		}
		admin.Publish(message(p.out, "denied", 1), message(marker, "marker", 1))
		for c, history := range readers {
			c.ExpectPayloads(append(history, "marker")...)
		}
	})
}

func TestAccess_DeliveryInFlightIsNotSentAgainOnceDenied(t *testing.T) {
	withAuth(t, since311, func(p authFixture) {
		p.allow(p.both)
		admin, c := p.connectAdmin(), p.connect(as(p.user, p.device()), filter(p.both, 2))
		admin.Publish(message(p.out, "a", 1), message(p.out, "b", 2), message(p.in, "c", 1), message(p.out, "d", 1))
		id := c.ExpectDeliveries(fresh("a", 1), fresh("b", 2), fresh("c", 1), fresh("d", 1))[1].PacketID
		c.Disconnect()
		p.allow(p.in)

		c = c.resume()
		// The client may hold the id of the QoS 2 message, and only a PUBREL frees it.
		c.ExpectAnswer(packets.Pubrel, id)
		c.answer(packets.Pubcomp, id)
		admin.Publish(message(p.in, "marker", 1))
		c.ExpectPayloads("c", "marker")
		c.Disconnect()

		p.allow(p.both)
		c = c.resume()
		admin.Publish(message(p.out, "nothing was left in flight", 1))
		c.ExpectPayloads("nothing was left in flight")
	})
}

func TestAccess_ManyDeniedMessagesNeitherStallNorStayInASession(t *testing.T) {
	withAuth(t, only5, func(p authFixture) {
		o := as(p.user, p.device())
		o.Properties.ReceiveMaximum = 1
		admin, c := p.connectAdmin(), p.connect(o, filter(p.both, 1))
		flood := func() {
			p.must(admin.Stream(unlessRaced(limits.PageMessages+limits.Window, 50), 512, func(i int) packets.Packet { return message(p.out, strconv.Itoa(i), 1) }))
			admin.Publish(message(p.in, "marker", 1))
		}
		flood()
		c.ExpectPayloads("marker")
		c.Disconnect()
		flood()
		c = c.resume()
		c.ExpectPayloads("marker")
		c.Disconnect()

		p.allow(p.both)
		c = c.resume()
		admin.Publish(message(p.out, "none of them is owed", 1))
		c.ExpectPayloads("none of them is owed")
	})
}

func TestAccess_GroupNeedsItsWholeFilterReadable(t *testing.T) {
	withAuth(t, since311, func(p authFixture) {
		p.allow(p.in, p.topic+"/tree/#", "deny "+p.topic+"/tree/secret", "write "+p.out)
		admin, c, no := p.connectAdmin(), p.connect(as(p.user, p.transient())), p.code(0x87, 0x80)
		for pattern, want := range map[string]byte{"/in": 1, "/tree/open/#": 1, "/#": no, "/+": no, "/out": no, "/tree/+": no} {
			p.equal("the code for "+pattern, c.Subscribe(filter("$share/g/"+p.topic+pattern, 1)), []byte{want})
		}
		admin.Publish(message(p.out, "denied", 1), message(p.topic+"/tree/secret", "denied", 1), message(p.in, "work", 1))
		c.ExpectPayloads("work")
		c.expectQuiet()
	})
}

func TestAccess_MemberThatLosesItsRightsLeavesTheBacklog(t *testing.T) {
	withAuth(t, since311, func(p authFixture) {
		p.allow(p.both)
		admin, c := p.connectAdmin(), p.connect(as(p.user, p.device()), filter("$share/g/"+p.both, 1))
		p.allow(p.in)
		c.ExpectEnd(0x87)
		admin.Publish(message(p.out, "backlog", 1))
		p.open(c.options).expectRefusal(0x87, 5)

		p.allow(p.both)
		c = c.resume()
		c.ExpectPayloads("backlog")
		c.Disconnect()

		p.allow(p.in)
		c.options.Persistent = false
		p.expectToBeUser(p.connect(c.options))
	})
}
