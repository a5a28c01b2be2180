package conformance

import (
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func history(filter string) string { return "read $replay/" + filter }

func TestAccess_ReplayWithoutItsRuleIsRefusedWithTheRule(t *testing.T) {
	withAuth(t, all, func(p authFixture) {
		p.allow(p.both)
		admin := p.connectAdmin()
		admin.Publish(retained(p.in, "value", 1))
		// A token is to be had without any replay.
		holder := p.connect(as(p.user, mqtttest.Options{ID: unique(), Version: v5}))
		holder.ask([]string{"meta", "true"}, p.in)
		token := mqtttest.UserProperty(holder.Receive(), "braid-token")
		admin.Publish(retained(p.out, "a deleted secret", 1), retained(p.out, "", 1))

		c := p.connect(as(p.user, p.transient()))
		expectRefusal := func(ack packets.Packet, filter string) {
			p.Helper()
			p.equal("the codes", ack.ReasonCodes, []byte{p.code(0x87, 0x80)})
			if want := `add "topic read $replay/` + filter + `" under "user ` + p.user + `"`; p.version == v5 && !strings.HasSuffix(ack.Properties.ReasonString, want) {
				p.Fatalf("got the reason %q, want %q", ack.Properties.ReasonString, want)
			}
		}
		for _, options := range [][]string{{"from", "earliest"}, {"from", "1h"}, {"from", "2020-01-01T00:00:00Z"}, {"from", token}, {"last", "2"}} {
			expectRefusal(c.ask(options, p.in), p.in)
			expectRefusal(c.SubscribeWith(nil, filter("$replay/"+strings.Join(options, "=")+"/"+p.out, 1)), p.out)
		}

		// A narrow rule opens neither a wide filter nor a group.
		p.allow(p.both, history(p.in))
		for _, wide := range []string{"#", p.both, p.topic + "/+"} {
			expectRefusal(c.ask([]string{"from", "earliest"}, wide), wide)
		}
		p.equal("a group's codes", c.ask([]string{"last", "1"}, "$share/g/"+p.in).ReasonCodes, []byte{p.code(0x83, 0x80)})
		p.equal("the codes", c.ask([]string{"from", "earliest"}, p.out, p.in).ReasonCodes, []byte{p.code(0x87, 0x80), 1})
		admin.Publish(message(p.out, "not subscribed", 1), message(p.in, "marker", 1))
		c.ExpectPayloads("value", "marker")
	})
}

func TestAccess_DenyOfHistoryLeavesLiveMessages(t *testing.T) {
	withAuth(t, since311, func(p authFixture) {
		p.allow(p.both, history("#"), "deny $replay/"+p.out)
		admin, c := p.connectAdmin(), p.connect(as(p.user, p.transient()))
		admin.Publish(message(p.out, "denied", 1), message(p.in, "history", 1))
		c.ask([]string{"from", "1h"}, p.both)
		admin.Publish(message(p.out, "live", 1))
		c.ExpectPayloads("history", "live")
	})
}

func TestAccess_ReplayThatLosesItsRuleEnds(t *testing.T) {
	withAuth(t, only5, func(p authFixture) {
		admin := p.connectAdmin()
		admin.Publish(message(p.in, "1", 1), message(p.in, "2", 1), message(p.in, "3", 1))
		// Each client stops in mid-replay, with its first message in flight.
		begin := func() *client {
			o := as(p.user, p.device())
			o.Properties.ReceiveMaximum = 1
			c := p.connect(o)
			c.ask([]string{"from", "earliest"}, p.in)
			c.ExpectDeliveries(fresh("1", 1))
			return c
		}
		p.allow(p.in, history(p.in))
		connected, offline := begin(), begin()
		offline.Disconnect()
		p.allow(p.in)
		connected.expectReason(0x87, "topic read $replay/"+p.in)
		offline.resume().expectReason(0x87, "topic read $replay/"+p.in)

		admin.Publish(message(p.in, "backlog", 1))
		for _, c := range []*client{connected, offline} {
			c = c.resume()
			p.equal("the losses", mqtttest.UserProperty(c.Connack, "braid-lost"), "1")
			c.ExpectPayloads("backlog")
		}
	})
}

// The group that a member joins owes it nothing from before the group began.
func TestAccess_GroupAndSessionBacklogsAreNoReplay(t *testing.T) {
	withAuth(t, only5, func(p authFixture) {
		p.allow(p.both)
		admin := p.connectAdmin()
		admin.Publish(message(p.in, "history", 1), message(p.out, "history", 1))
		own, member := p.connect(as(p.user, p.device()), filter(p.in, 1)), p.connect(as(p.user, p.device()), filter("$share/g/"+p.out, 1))
		own.Disconnect()
		member.Disconnect()
		admin.Publish(message(p.in, "own", 1), message(p.out, "shared", 1))
		own.resume().ExpectPayloads("own")
		member.resume().ExpectPayloads("shared")
	})
}
