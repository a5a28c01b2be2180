package clustertest_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

func numbered(topic string) func(int) packets.Packet {
	return func(i int) packets.Packet { return mqtttest.Message(topic, strconv.Itoa(i)) }
}

// The clients stay connected throughout, so any repeat would be replication's.
func TestEachMessageIsLoggedOnceAndInOrderWhileLeadersFail(t *testing.T) {
	t.Parallel()
	for _, ack := range []string{"quorum", "local"} {
		t.Run(ack, func(t *testing.T) {
			t.Parallel()
			const perRound, rounds = 6000, 3
			c := testcluster.Start(t, testcluster.Options{Nodes: 3, Flags: []string{"--ack", ack}})
			for round := range rounds {
				leader := c.Leader()
				followers := c.Running(leader)
				topic := "round/" + strconv.Itoa(round)
				subscriber := mqtttest.Connect(t, followers[0].MQTT, mqtttest.Options{ID: "reader"})
				subscriber.Subscribe(mqtttest.Filter(topic + "/+"))
				var publishers errgroup.Group
				killed := make(chan struct{})
				message := func(topic string) func(int) packets.Packet {
					return func(i int) packets.Packet {
						if i == perRound/3 { // so that the publishers cannot finish first
							<-killed
						}
						return numbered(topic)(i)
					}
				}
				for _, n := range followers {
					publisher := mqtttest.Connect(t, n.MQTT, mqtttest.Options{ID: "device-" + n.Name})
					publishers.Go(func() error { return publisher.Stream(perRound/2, 32, message(topic+"/"+n.Name)) })
				}
				next := map[string]int{}
				for i := range perRound {
					if i == perRound/10 {
						leader.Kill()
						close(killed)
					}
					pk := subscriber.Receive()
					if string(pk.Payload) != strconv.Itoa(next[pk.TopicName]) {
						t.Fatalf("%s: got %s, want %d", pk.TopicName, pk.Payload, next[pk.TopicName])
					}
					next[pk.TopicName]++
				}
				if err := publishers.Wait(); err != nil {
					t.Fatal(err)
				}
				leader.Start()
			}
			c.AwaitSettled()
			c.AwaitEqualDigests()
			if got := status(t, c.Nodes[0]).Position; got != perRound*rounds {
				t.Errorf("%d messages are logged, want %d", got, perRound*rounds)
			}
		})
	}
}

func TestAcknowledgedMessagesSurviveTheDeathOfEveryNode(t *testing.T) {
	t.Parallel()
	for _, ack := range []string{"quorum", "local"} {
		t.Run(ack, func(t *testing.T) {
			t.Parallel()
			const count = 2000
			c := testcluster.Start(t, testcluster.Options{Nodes: 3, Flags: []string{"--ack", ack}})
			reader := mqtttest.Options{ID: "reader", Persistent: true}
			subscriber := mqtttest.Connect(t, c.Nodes[0].MQTT, reader)
			subscriber.Subscribe(mqtttest.Filter("t"))
			subscriber.Disconnect()
			if err := mqtttest.Connect(t, c.Nodes[0].MQTT, mqtttest.Options{ID: "device"}).Stream(count, 500, numbered("t")); err != nil {
				t.Fatal(err)
			}
			c.Crash()
			subscriber = mqtttest.Connect(t, c.Nodes[1].MQTT, reader)
			for i := range count {
				subscriber.ExpectPayloads(strconv.Itoa(i))
			}
			c.AwaitEqualDigests()
			if got := status(t, c.Nodes[0]).Position; got != count {
				t.Errorf("%d messages are logged, want %d", got, count)
			}
		})
	}
}

func TestCutOffNodeAcknowledgesNothingAndItsStaleWritesAreFenced(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, Faults: true})
	old := c.Leader()
	other := c.Running(old)[0]
	subscriber := mqtttest.Connect(t, other.MQTT, mqtttest.Options{ID: "reader"})
	subscriber.Subscribe(mqtttest.Filter("t"))
	options := mqtttest.Options{ID: "device", Version: 5, Persistent: true}
	device := mqtttest.Connect(t, old.MQTT, options)

	c.Partition(old)
	device.QueueWithID(mqtttest.Message("t", "sent twice"))
	// This clean connect is stuck, and must not wipe the session that is made next.
	stuck := mqtttest.Open(t, old.MQTT, 5)
	stuck.Queue(mqtttest.ConnectPacket(mqtttest.Options{ID: "roamer"}))
	if err := stuck.Flush(); err != nil {
		t.Fatal(err)
	}
	if last := device.ExpectClosed(); len(last) != 1 || last[0].FixedHeader.Type != packets.Disconnect || last[0].ReasonCode != 0x89 {
		t.Fatalf("the cut-off node sent %+v, want only DISCONNECT 0x89", last)
	}
	if code := stuck.Expect(packets.Connack).ReasonCode; code != 0x88 {
		t.Errorf("the stuck connect got code %#x, want 0x88", code)
	}
	if code := mqtttest.TryConnect(t, old.MQTT, mqtttest.Options{ID: "late"}).Connack.ReasonCode; code != 3 {
		t.Errorf("an MQTT 3.1.1 connect got code %d, want 3", code)
	}
	if code, body := fetch(t, old, "/readyz"); code != http.StatusServiceUnavailable || !strings.Contains(body, "quorum") {
		t.Errorf("/readyz gave %d %s", code, body)
	}

	device = mqtttest.Connect(t, other.MQTT, options)
	device.Publish(mqtttest.Message("t", "sent twice"))
	roamer := mqtttest.Connect(t, other.MQTT, mqtttest.Options{ID: "roamer", Persistent: true})
	roamer.Subscribe(mqtttest.Filter("t"))

	c.Heal()
	awaitShipped(t, old)
	mqtttest.Connect(t, old.MQTT, mqtttest.Options{ID: "late"}).Publish(mqtttest.Message("t", "last"))
	subscriber.ExpectPayloads("sent twice", "last")
	roamer.ExpectPayloads("last")
	c.AwaitEqualDigests()
}

func TestSIGTERMHandsOverLeadershipAndCommitsProgress(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3})
	leader := c.Leader()
	others := c.Running(leader)
	reader := mqtttest.Options{ID: "reader", Version: 5, Persistent: true}
	subscriber := mqtttest.Connect(t, leader.MQTT, reader)
	subscriber.Subscribe(mqtttest.Filter("t"))
	publisher := mqtttest.Connect(t, others[0].MQTT, mqtttest.Options{ID: "device"})
	publisher.Publish(mqtttest.Message("t", "before"))
	subscriber.ExpectPayloads("before")
	subscriber.Ping()

	leader.Stop()
	if last := subscriber.ExpectClosed(); len(last) != 1 || last[0].ReasonCode != 0x8B {
		t.Errorf("the client got %+v, want DISCONNECT 0x8B", last)
	}
	// A node hears of a successor before it exits only if it has handed over.
	successor := c.Leader()
	if line := fmt.Sprintf(`msg="leader changed" leader=%s`, successor.Name); !strings.Contains(leader.Log(), line) {
		t.Errorf("the old leader never logged %s", line)
	}
	publisher.Publish(mqtttest.Message("t", "after"))
	mqtttest.Connect(t, others[1].MQTT, reader).ExpectPayloads("after")
	for _, o := range get[api.Origins](t, successor, "/v1/origins").Origins {
		if o.Sealed != (o.Node == leader.Name) || len(o.Lost) > 0 {
			t.Errorf("just the stopped node's origin should be sealed, with nothing lost: %+v", o)
		}
	}
}

func TestLaterWriteWinsWhateverTheClocksSay(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, Faults: true})
	ahead, behind := c.Nodes[0], c.Nodes[1]
	const lead = 5 * time.Second // a clock that is much further ahead is not believed
	began := time.Now().Truncate(time.Millisecond)
	ahead.Skew(lead)
	behind.Skew(-time.Since(time.Unix(0, 0)))
	write := func(n *testcluster.Node, value string) {
		mqtttest.Connect(t, n.MQTT, mqtttest.Options{ID: "writer"}).Publish(mqtttest.Retained("t", value))
		expectValue(t, c, "t", value)
	}
	write(ahead, "from the future")
	write(behind, "from 1970")
	behind.Kill()
	behind.Start()
	write(behind, "from 1970, restarted")

	history := get[api.History](t, behind, "/v1/history?topic=t").Messages
	millis, err := strconv.ParseInt(history[0].Version[:12], 16, 64)
	if err != nil || time.UnixMilli(millis).Sub(began) < lead {
		t.Errorf("version %s does not show the skew (%v)", history[0].Version, err)
	}
}

// This test is not parallel, because its load would take the processor from the other tests' clusters.
func TestFollowerThatMissedTheCompactedLogIsRestoredAndItsClientsResume(t *testing.T) {
	// With ACLs and no passwords, a client is the user that it claims to be.
	acl := rulesFile(t, "pattern #")
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, Flags: []string{"--log-level", "debug", "--acl-file", acl}, Faults: true})
	leader := c.Leader()
	follower := c.Running(leader)[0]
	reader := mqtttest.Options{ID: "reader", Persistent: true}
	subscriber := mqtttest.Connect(t, follower.MQTT, reader)
	subscriber.Subscribe(mqtttest.Filter("news"))

	c.Partition(follower)
	publisher := mqtttest.Connect(t, leader.MQTT, mqtttest.Options{ID: "device"})
	publisher.Publish(mqtttest.Message("news", "missed"))
	claimForAlice(t, leader)
	publishUntilCompaction(t, leader)

	c.Heal()
	subscriber.ExpectClosed()
	c.AwaitSettled()
	awaitStatus(t, follower, "one snapshot installed", func(s api.Status) bool { return s.Ready && s.SnapshotsInstalled == 1 })
	publisher.Publish(mqtttest.Message("news", "after"))
	resume(t, follower, reader).ExpectPayloads("missed", "after")
	expectOwnedByAlice(t, follower)
	c.AwaitEqualDigests()
}
