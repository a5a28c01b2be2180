package clustertest_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// exchangeStage is how far a QoS 2 exchange has got, as the client sees it, when its node dies.
type exchangeStage string

// exchange is one client's part in a kill, under an id that is also its topic.
type exchange struct {
	t       *testing.T
	at      exchangeStage
	options mqtttest.Options
	client  *mqtttest.Client
	id      uint16
}

// Each of these takes its exchange to one stage. The packet that it queues last is
// sent just before the kill, and so may or may not be committed.
var (
	publisherPoints = map[exchangeStage]func(*exchange){
		"PUBLISH sent":     (*exchange).queuePublish,
		"PUBREC lost":      (*exchange).publishUntilPubrec,
		"PUBREC received":  (*exchange).publishUntilPubrec,
		"PUBREL sent":      (*exchange).publishUntilPubrel,
		"PUBCOMP lost":     (*exchange).publishUntilPubcomp,
		"PUBCOMP received": (*exchange).publishUntilPubcomp,
	}
	subscriberPoints = map[exchangeStage]func(*exchange){
		"PUBLISH received": (*exchange).receivePublish,
		"PUBREC sent":      (*exchange).receiveUntilPubrec,
		"PUBREL received":  (*exchange).receiveUntilPubrel,
		"PUBCOMP sent":     (*exchange).receiveUntilPubcomp,
	}
)

func (e *exchange) answer(kind byte) { e.client.Queue(mqtttest.AckPacket(kind, e.id)) }

func (e *exchange) queuePublish() { e.id = e.client.QueueWithID(exactlyOnce(e.options.ID, "first")) }

func (e *exchange) publishUntilPubrec() {
	e.queuePublish()
	e.client.ExpectAnswer(packets.Pubrec, e.id)
}

func (e *exchange) publishUntilPubrel() {
	e.publishUntilPubrec()
	e.answer(packets.Pubrel)
}

func (e *exchange) publishUntilPubcomp() {
	e.publishUntilPubrel()
	e.client.ExpectAnswer(packets.Pubcomp, e.id)
}

// finishPublishing does what MQTT prescribes on a resume, and then uses the id again.
func (e *exchange) finishPublishing() {
	switch e.at {
	case "PUBLISH sent", "PUBREC lost":
		again := exactlyOnce(e.options.ID, "first")
		again.PacketID, again.FixedHeader.Dup = e.id, true
		e.client.Queue(again)
		e.client.ExpectAnswer(packets.Pubrec, e.id)
		fallthrough
	case "PUBREC received":
		e.answer(packets.Pubrel)
		e.client.ExpectAnswer(packets.Pubcomp, e.id)
	case "PUBREL sent", "PUBCOMP lost":
		e.answer(packets.Pubrel)
		pk := e.client.Expect(packets.Pubcomp)
		if pk.PacketID != e.id || pk.ReasonCode != 0 && pk.ReasonCode != packets.ErrPacketIdentifierNotFound.Code {
			e.t.Fatalf("%s: got PUBCOMP %d with code %#x, want %d", e.options.ID, pk.PacketID, pk.ReasonCode, e.id)
		}
	}
	e.client.Publish(exactlyOnce(e.options.ID, "second")) // a new connection's ids start over
}

func (e *exchange) receivePublish() { e.id = e.client.Expect(packets.Publish).PacketID }

func (e *exchange) receiveUntilPubrec() {
	e.receivePublish()
	e.answer(packets.Pubrec)
}

func (e *exchange) receiveUntilPubrel() {
	e.receiveUntilPubrec()
	e.client.ExpectAnswer(packets.Pubrel, e.id)
}

func (e *exchange) receiveUntilPubcomp() {
	e.receiveUntilPubrel()
	e.answer(packets.Pubcomp)
}

// finishReceiving checks what a resume starts with, once "second" has been published.
func (e *exchange) finishReceiving() {
	const publish, pubrel, nothing = "the PUBLISH again", "the PUBREL", "the next message"
	allowed := map[exchangeStage][]string{
		"PUBLISH received": {publish},
		"PUBREC sent":      {publish, pubrel},
		"PUBREL received":  {pubrel},
		"PUBCOMP sent":     {pubrel, nothing},
	}[e.at]
	pk, err := e.client.Read()
	check(e.t, err)
	got := fmt.Sprintf("%s %d %q", packets.PacketNames[pk.FixedHeader.Type], pk.PacketID, pk.Payload)
	switch {
	case pk.FixedHeader.Type == packets.Pubrel && pk.PacketID == e.id:
		got = pubrel
	case string(pk.Payload) == "first" && pk.PacketID == e.id && pk.FixedHeader.Dup:
		got = publish
	case string(pk.Payload) == "second":
		got = nothing
	}
	if !slices.Contains(allowed, got) {
		e.t.Fatalf("%s: the resume of exchange %d began with %s, want one of %q", e.options.ID, e.id, got, allowed)
	}
	if got == pubrel {
		e.answer(packets.Pubcomp)
	} else {
		e.client.Ack(pk)
	}
	if got != nothing {
		e.client.ExpectPayloads("second")
	}
}

func TestQoS2ExchangesSurviveAKillAtEveryPoint(t *testing.T) {
	inEachAckMode(t, func(t *testing.T, c *testcluster.Cluster) {
		for _, r := range []role{following, leading} {
			killAtEveryPoint(t, c, r)
		}
	})
}

func killAtEveryPoint(t *testing.T, c *testcluster.Cluster, r role) {
	victim := r.in(c)
	survivors := c.Running(victim)
	source := mqtttest.Connect(t, survivors[0].MQTT, mqtttest.Options{ID: "source"})
	var publishers, subscribers []*exchange
	for _, version := range []byte{3, 4, 5} {
		begin := func(kind string, at exchangeStage) *exchange {
			options := mqtttest.Options{ID: fmt.Sprintf("%s, %s %d, %s", r, kind, version, at), Version: version, Persistent: true}
			return &exchange{t: t, at: at, options: options, client: mqtttest.Connect(t, victim.MQTT, options)}
		}
		for at, reach := range publisherPoints {
			e := begin("publisher", at)
			reach(e)
			publishers = append(publishers, e)
		}
		for at, reach := range subscriberPoints {
			for kind, prefix := range map[string]string{"subscriber": "", "member": "$share/group/"} {
				e := begin(kind, at)
				e.client.Subscribe(packets.Subscription{Filter: prefix + e.options.ID, Qos: 2})
				source.Publish(exactlyOnce(e.options.ID, "first"))
				reach(e)
				subscribers = append(subscribers, e)
			}
		}
	}
	all := slices.Concat(publishers, subscribers)
	for _, e := range all {
		check(t, e.client.Flush())
	}
	victim.Kill()

	want := map[string][]string{}
	for _, e := range all {
		// Together, since each waits for the dead node's answer.
		e.client = mqtttest.Open(t, survivors[len(want)%2].MQTT, e.options.Version)
		e.client.Queue(mqtttest.ConnectPacket(e.options))
		check(t, e.client.Flush())
		want[e.options.ID] = []string{"first", "second"}
	}
	for _, e := range all {
		// MQTT 3.1 has no Session Present.
		if pk := e.client.Expect(packets.Connack); pk.ReasonCode != 0 || pk.SessionPresent != (e.options.Version > 3) {
			t.Fatalf("%s: CONNACK has code %#x and Session Present %t", e.options.ID, pk.ReasonCode, pk.SessionPresent)
		}
	}
	for _, e := range publishers {
		e.finishPublishing()
	}
	for _, e := range subscribers {
		source.Publish(exactlyOnce(e.options.ID, "second"))
		e.finishReceiving()
	}

	// The return of the node, with whatever its disk holds, must change nothing.
	victim.Start()
	c.AwaitSettled()
	expectLogged(t, c, want)
	for _, e := range subscribers {
		source.Publish(exactlyOnce(e.options.ID, "last"))
		e.client.ExpectPayloads("last")
	}
}
