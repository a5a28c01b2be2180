package clustertest_test

import (
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// subscribed connects a persistent client, which also hears "plain" and "end".
func subscribed(t *testing.T, n *testcluster.Node, id, filter string, qos byte) (*mqtttest.Client, mqtttest.Options) {
	t.Helper()
	options := mqtttest.Options{ID: id, Version: 5, Persistent: true}
	client := mqtttest.Connect(t, n.MQTT, options)
	if codes := client.Subscribe(packets.Subscription{Filter: filter, Qos: qos}, mqtttest.Filter("plain"), mqtttest.Filter("end")); codes[0] != qos {
		t.Fatalf("%s got code %#x for %s", id, codes[0], filter)
	}
	return client, options
}

func TestWhatNeedsAQuorumHoldsUpNothingOnAnIslandAndCompletesOnceAtTheHeal(t *testing.T) {
	t.Parallel()
	c, site, rest := startSite(t, leading)
	office := mqtttest.Connect(t, rest.MQTT, mqtttest.Options{ID: "office"})
	sender, _ := subscribed(t, site, "sender", "nothing", 1)
	receiver, _ := subscribed(t, site, "receiver", "inbound", 2)
	backend, _ := subscribed(t, rest, "backend", "inbound", 2)
	worker, _ := subscribed(t, site, "worker", "$share/g/jobs", 1)
	halfway, halfwayOptions := subscribed(t, site, "halfway", "outbound", 2)
	owed, owedOptions := subscribed(t, site, "owed", "outbound", 2)
	owed.Disconnect()
	office.Publish(exactlyOnce("outbound", "outbound"))
	inFlight := halfway.Expect(packets.Publish).PacketID

	cutOff(t, c, site)
	halfway.Queue(mqtttest.AckPacket(packets.Pubrec, inFlight))
	owed = resume(t, site, owedOptions)
	lateWorker, _ := subscribed(t, site, "late worker", "$share/h/tasks", 1)
	replayer, _ := subscribed(t, site, "replayer", "nothing", 1)
	suback := subscribeWithMeta(replayer, []string{"outbound"}, "braid-from", "earliest")
	if suback.ReasonCodes[0] != packets.ErrImplementationSpecificError.Code || !strings.Contains(suback.Properties.ReasonString, "cut off") {
		t.Errorf("a replay got code %#x %q, want 0x83 and the reason", suback.ReasonCodes[0], suback.Properties.ReasonString)
	}
	waiting := sender.QueueWithID(exactlyOnce("inbound", "inbound"))
	sender.Publish(mqtttest.Message("jobs", "job"), mqtttest.Message("tasks", "task"), mqtttest.Message("plain", "1"), mqtttest.Message("plain", "2"))
	for _, client := range []*mqtttest.Client{sender, receiver, worker, lateWorker, halfway, owed, replayer} {
		client.ExpectPayloads("1", "2")
		client.Ping()
	}
	awaitDeclaredLost(t, c, site)

	c.Heal()
	sender.ExpectAnswer(packets.Pubrec, waiting)
	sender.Queue(mqtttest.AckPacket(packets.Pubrel, waiting))
	sender.ExpectAnswer(packets.Pubcomp, waiting)
	receiver.ExpectPayloads("inbound")
	owed.ExpectPayloads("outbound")
	worker.ExpectPayloads("job")
	lateWorker.ExpectPayloads("task")
	halfway.ExpectEnd(packets.ErrServerBusy.Code)
	halfway = resume(t, site, halfwayOptions)
	// No quorum has had the PUBREC. The client knows the message by its id, which is not yet released.
	again := halfway.ExpectDeliveries(mqtttest.Delivery{Payload: "outbound", QoS: 2, Dup: true})[0]
	if halfway.Ack(again); again.PacketID != inFlight {
		t.Errorf("the message came again under id %d, want %d", again.PacketID, inFlight)
	}

	publishEnd(t, c)
	backend.ExpectPayloads("inbound", "1", "2", "end")
	for _, client := range []*mqtttest.Client{sender, receiver, worker, lateWorker, halfway, owed, replayer} {
		client.ExpectPayloads("end")
	}
	expectLogged(t, c, map[string][]string{"inbound": {"inbound"}, "jobs": {"job"}, "tasks": {"task"}})
}

func TestAWindowThatQoS2FillsAtTheCutDoesNotSilenceAConnection(t *testing.T) {
	t.Parallel()
	c, site, _ := startSite(t, following)
	_, options := subscribed(t, site, "panel", "t", 2)
	options.Properties.ReceiveMaximum = 1
	panel, device := resume(t, site, options), mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "device"})
	device.Publish(exactlyOnce("t", "at QoS 2"))
	inFlight := panel.Expect(packets.Publish).PacketID

	cutOff(t, c, site)
	panel.Queue(mqtttest.AckPacket(packets.Pubrec, inFlight))
	device.Publish(mqtttest.Message("t", "at QoS 1"))
	panel.ExpectEnd(packets.ErrServerBusy.Code)
	panel = resume(t, site, options)
	panel.ExpectPayloads("at QoS 1")
	panel.Disconnect()

	c.Heal()
	publishEnd(t, c)
	resume(t, site, options).ExpectPayloads("at QoS 2", "end")
}

func TestEveryTokenFromAnIslandResumesOnAnyNodeAfterTheHeal(t *testing.T) {
	t.Parallel()
	c, site, rest := startSite(t, following)
	filters := []string{"t/#", "end"}
	reader := replayOn(t, site, filters)
	office, device := mqtttest.Connect(t, rest.MQTT, mqtttest.Options{ID: "office"}), mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "device"})
	office.Publish(mqtttest.Message("t/office", "before"))

	cutOff(t, c, site)
	office.Publish(mqtttest.Message("t/office", "meanwhile 1"), mqtttest.Message("t/office", "meanwhile 2"))
	device.Publish(mqtttest.Message("t/site", "1"), mqtttest.Message("t/site", "2"), mqtttest.Message("t/site", "3"))
	tokens := map[string]string{}
	receive := func(payloads ...string) {
		t.Helper()
		for _, want := range payloads {
			pk := reader.Receive()
			if tokens[want] = mqtttest.UserProperty(pk, "braid-token"); string(pk.Payload) != want {
				t.Fatalf("received %q, want %q", pk.Payload, want)
			}
		}
	}
	receive("before", "1", "2", "3")

	c.Heal()
	publishEnd(t, c)
	receive("meanwhile 1", "meanwhile 2", "end")
	for after, want := range map[string][]string{
		"before":      {"meanwhile 1", "meanwhile 2", "1", "2", "3", "end"},
		"1":           {"meanwhile 1", "meanwhile 2", "2", "3", "end"},
		"3":           {"meanwhile 1", "meanwhile 2", "end"},
		"meanwhile 1": {"meanwhile 2", "end"},
		"meanwhile 2": {"end"},
	} {
		for _, n := range []*testcluster.Node{site, rest} {
			replayOn(t, n, filters, "braid-from", tokens[after]).ExpectPayloads(want...)
		}
	}
}
