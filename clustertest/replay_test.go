package clustertest_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// subscribeWithMeta subscribes with braid-meta and these other properties, given as keys and values by turns.
func subscribeWithMeta(client *mqtttest.Client, filters []string, properties ...string) packets.Packet {
	var subscriptions []packets.Subscription
	for _, filter := range filters {
		subscriptions = append(subscriptions, mqtttest.Filter(filter))
	}
	return client.SubscribeWith(mqtttest.UserProperties(append(properties, "braid-meta", "true")...), subscriptions...)
}

func replayOn(t *testing.T, n *testcluster.Node, filters []string, properties ...string) *mqtttest.Client {
	t.Helper()
	client := mqtttest.Connect(t, n.MQTT, mqtttest.Options{ID: mqtttest.Unique(), Version: 5})
	if suback := subscribeWithMeta(client, filters, properties...); slices.Max(suback.ReasonCodes) != 1 {
		t.Fatalf("%s refused %v %v: %s", n.Name, filters, properties, suback.Properties.ReasonString)
	}
	return client
}

// tokenResumer takes one message from a connection, and resumes from its token on another.
type tokenResumer struct {
	filters, request []string
	// reference subscribed at the same point, and is never interrupted.
	reference, client *mqtttest.Client
	got               []string
	late              int
}

func (h *tokenResumer) resumeOn(t *testing.T, to *testcluster.Node) {
	t.Helper()
	pk := h.client.Receive()
	if h.got = append(h.got, string(pk.Payload)); mqtttest.UserProperty(pk, "braid-late") == "true" {
		h.late++
	}
	h.client.Close()
	h.client = replayOn(t, to, h.filters, "braid-from", mqtttest.UserProperty(pk, "braid-token"))
}

func TestResumingFromEveryTokenOnAnotherNodeGivesTheUninterruptedStream(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, Flags: []string{"--ack", "local"}, Faults: true})
	island := following.in(c)
	majority := c.Running(island)
	there := mqtttest.Connect(t, island.MQTT, mqtttest.Options{ID: "there"})
	here := mqtttest.Connect(t, majority[0].MQTT, mqtttest.Options{ID: "here"})
	// writeBothSides writes both sides by turns, so that each message of the island falls between two others.
	writeBothSides := func(round string) {
		c.Partition(island)
		for i := range 8 {
			topic := fmt.Sprint("t/", i%2)
			there.Publish(mqtttest.Message(topic, fmt.Sprint(round, " there ", i)))
			// Within one millisecond, versions that could not see each other go either way.
			taken := time.Now().UnixMilli()
			eventually.Check(t, func() error { return errorUnless(time.Now().UnixMilli() > taken, "the clock stands still") })
			here.Publish(exactlyOnce(topic, fmt.Sprint(round, " here ", i)))
		}
	}
	heal := func() {
		c.Heal()
		awaitShipped(t, island)
	}
	writeBothSides("first")
	heal()
	writeBothSides("second")

	hoppers := []*tokenResumer{
		{filters: []string{"t/0"}, request: []string{"braid-from", "earliest"}},
		{filters: []string{"t/0"}, request: []string{"braid-last", "9"}},
		{filters: []string{"t/#"}, request: []string{"braid-from", "1h"}},
		{filters: []string{"t/+"}, request: []string{"braid-last", "9"}},
		{filters: []string{"t/0", "t/1"}, request: []string{"braid-from", "earliest"}},
	}
	for _, h := range hoppers {
		h.reference, h.client = replayOn(t, majority[0], h.filters, h.request...), replayOn(t, majority[1], h.filters, h.request...)
		for i := range 3 {
			h.resumeOn(t, majority[i%2])
		}
	}
	// These commit in the middle of each replay, and belong before its point by version.
	heal()
	here.Publish(exactlyOnce("t/0", "end"))

	for _, h := range hoppers {
		var want []string
		for history := 0; !slices.Contains(want, "end"); {
			pk := h.reference.Receive()
			if want = append(want, string(pk.Payload)); mqtttest.UserProperty(pk, "braid-replay") == "true" {
				history++
			} else if history <= 3 {
				t.Fatalf("%v %v: a replay of %d messages was over before the late ones came", h.filters, h.request, history)
			}
		}
		for !slices.Contains(h.got, "end") {
			h.resumeOn(t, c.Nodes[len(h.got)%3])
		}
		if diff := cmp.Diff(want, h.got); diff != "" || h.late < 5 {
			t.Errorf("%v %v, with %d late (-uninterrupted +resumed):\n%s", h.filters, h.request, h.late, diff)
		}
	}
}

func TestPersistentSessionCarriesOnItsReplayAfterItsNodeDies(t *testing.T) {
	t.Parallel()
	const total = 300
	c := testcluster.Start(t, testcluster.Options{Nodes: 3})
	first := following.in(c)
	publisher := mqtttest.Connect(t, c.Leader().MQTT, mqtttest.Options{ID: "publisher"})
	for i := range total {
		publisher.Publish(exactlyOnce("t", fmt.Sprint(i)))
	}

	options := mqtttest.Options{ID: "reader", Version: 5, Persistent: true, Properties: packets.Properties{ReceiveMaximum: 1}}
	replaying := packets.Subscription{Filter: "$replay/from=earliest/t", Qos: 2}
	reader := mqtttest.Connect(t, first.MQTT, options)
	reader.Subscribe(replaying)
	var got []packets.Packet
	for range 20 {
		got = append(got, reader.Receive())
	}
	reader.Expect(packets.Publish) // so the last PUBCOMP is committed, with this one's id
	first.Kill()

	publisher.Publish(exactlyOnce("t", fmt.Sprint(total)))
	reader = resume(t, c.Leader(), options)
	reader.Subscribe(replaying) // as most clients do at every connect
	for len(got) <= total {
		got = append(got, reader.Receive())
	}
	expectNumbered(t, "the reader", got, map[string]int{"t": total + 1})
	publisher.Publish(mqtttest.Message("t", "end"))
	reader.ExpectPayloads("end")
}

// These are the commands of docs/replay.md.
func TestMosquittoSubReplays(t *testing.T) {
	t.Parallel()
	needMosquitto(t)
	n := testcluster.Start(t, testcluster.Options{Nodes: 1}).Nodes[0]
	publisher := mqtttest.Connect(t, n.MQTT, mqtttest.Options{ID: "publisher"})
	for _, reading := range []string{"a 1", "b 1", "a 2", "b 2"} {
		publisher.Publish(mqtttest.Message("sensors/"+reading[:1], reading[2:]))
	}
	const with = "-V 5 -t sensors/# -D subscribe user-property "
	sub := func(args string) []string { return lines(t, mosquitto(t, "mosquitto_sub", n, strings.Fields(args)...)) }
	labels := sub(with + "braid-from earliest -D subscribe user-property braid-meta true -F %P -C 2")
	token := strings.TrimPrefix(strings.Fields(labels[1])[0], "braid-token:")
	for args, want := range map[string]string{
		with + "braid-from 10m -C 4":           "a 1,b 1,a 2,b 2",
		with + "braid-last 1 -C 2":             "a 2,b 2",
		with + "braid-from " + token + " -C 2": "a 2,b 2",
		"-t $replay/from=10m/sensors/# -C 4":   "a 1,b 1,a 2,b 2",
		"-t $replay/last=2/sensors/# -C 4":     "a 1,a 2,b 1,b 2",
	} {
		if got := strings.ReplaceAll(strings.Join(sub(args+" -v"), ","), "sensors/", ""); got != want {
			t.Errorf("mosquitto_sub %s printed %q, want %q", args, got, want)
		}
	}
}
