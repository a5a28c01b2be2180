package mqttbridge_test

import (
	"slices"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func TestQoS2InFlightOutlivesTheLog(t *testing.T) {
	t.Parallel()
	for name, filter := range map[string]string{"own": "t", "shared": "$share/g/t", "replayed": "$replay/from=earliest/t"} {
		t.Run(name, func(t *testing.T) {
			f, o := newAutoCommit(t), persistent(v5)
			messages := []appended{at("t", 1), at("t", 2)}
			for _, a := range messages {
				a.Op.(*entry.Publish).QoS = 2
			}
			c := f.connect(o)
			steps := []func(){
				func() {
					c.SubscribeWith(mqtttest.UserProperties(meta...), packets.Subscription{Filter: filter, Qos: 2})
				},
				func() { f.log(messages...) },
			}
			if name == "replayed" {
				slices.Reverse(steps)
			}
			steps[0]()
			steps[1]()
			sent := c.ExpectDeliveries(seen{Payload: "t1", QoS: 2}, seen{Payload: "t2", QoS: 2})
			c.Queue(mqtttest.AckPacket(packets.Pubrec, sent[0].PacketID))
			c.ExpectAnswer(packets.Pubrel, sent[0].PacketID)
			f.prune()
			f.leave(o, c)

			c = f.resume(o, "")
			c.ExpectAnswer(packets.Pubrel, sent[0].PacketID)
			resent := c.ExpectDeliveries(seen{Payload: "t2", QoS: 2, Dup: true})[0]
			if resent.PacketID != sent[1].PacketID || tokenOf(resent) != tokenOf(sent[1]) {
				t.Fatalf("sent again as %d with %s, and at first as %d with %s", resent.PacketID, tokenOf(resent), sent[1].PacketID, tokenOf(sent[1]))
			}
			c.Queue(mqtttest.AckPacket(packets.Pubcomp, sent[0].PacketID))
			c.Ack(resent)
			f.log(marker("t"))
			expectSummary(t, untilMarker(c), "")
			f.leave(o, c)
			f.await(o, func(s state.Session) bool { return len(s.Inflight) == 0 && s.CarriedOver.Count == 0 })
		})
	}
}

func TestRetainedValuesOutliveTheLogAndTheirScan(t *testing.T) {
	t.Parallel()
	for name, user := range map[string][]string{"plain": nil, "with tokens": meta} {
		t.Run(name, func(t *testing.T) {
			f, o := newAutoCommit(t), slow(persistent(v5))
			f.log(retain(at("a", 1)), retain(at("b", 1)), at("b", 2), retain(at("c", 1)))
			c := f.listen(o, user, "#")
			c.Expect(packets.Publish)
			f.leave(o, c)
			f.prune()
			c = f.resume(o, "")
			f.log(marker("t"))
			expectSummary(t, untilMarker(c), "a1 b1 c1")
			// A replay has only the log.
			expectSummary(t, untilMarker(f.listen(transient(v5), earliest, "#")), "")
		})
	}
}

// A member binds a window of QoS 2 messages before it sends one, and gives back what it has not sent.
func TestCarriedWorkOutlivesMembersThatComeAndGo(t *testing.T) {
	const pattern = "$share/g/t"
	f, o := newAutoCommit(t), persistent(v5)
	member := packets.Subscription{Filter: pattern, Qos: 2}
	c := f.connect(o)
	c.Subscribe(member)
	f.leave(o, c)
	job := at("t", 1)
	job.Op.(*entry.Publish).QoS = 2
	f.log(job)
	f.prune()

	for _, leaver := range []mqtttest.Options{transient(v5), persistent(v5)} {
		// The member leaves before it hears that its binding is committed.
		f.holdProgress.Store(true)
		c = f.connect(leaver)
		c.Subscribe(member)
		binding := f.nextHeld()
		c.Disconnect()
		last := f.nextHeld()
		f.log(binding)
		f.log(last)
		f.holdProgress.Store(false)
	}
	f.resume(o, "").ExpectPayloads("t1")
}
