package replication_test

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/metertest"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// Two incarnations of one node. Their payloads are a1, a2… and b1, b2…
var (
	a = ident.Origin{Node: "edge", Incarnation: 0xa}
	b = ident.Origin{Node: "edge", Incarnation: 0xb}
)

func batch(origin ident.Origin, first, last ident.Seq) entry.Batch {
	batch := entry.Batch{Origin: origin, First: first}
	for seq := first; seq <= last; seq++ {
		publish := &entry.Publish{Topic: "edge/data", QoS: 1, Payload: fmt.Appendf(nil, "%x%d", uint64(origin.Incarnation), seq)}
		batch.Add(entry.Entry{Version: ident.Version(seq), Client: "device", Op: publish}.Append(nil))
	}
	return batch
}

func expectOrigins(t *testing.T, c *testcluster.Cluster, wantA, wantB api.Origin) {
	t.Helper()
	wantA.Node, wantA.Incarnation, wantB.Node, wantB.Incarnation = a.Node, a.Incarnation.String(), b.Node, b.Incarnation.String()
	c.AwaitEqualDigests()
	for _, n := range c.Running() {
		got := slices.DeleteFunc(get[api.Origins](t, n, "/v1/origins").Origins, func(o api.Origin) bool { return o.Node != "edge" })
		if diff := cmp.Diff([]api.Origin{wantA, wantB}, got, cmpopts.EquateEmpty()); diff != "" {
			t.Fatalf("/v1/origins of %s (-want +got):\n%s", n.Name, diff)
		}
	}
}

func TestBatchesAreSkippedHeldAndReleasedAcrossSnapshotAndRestart(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3})
	leader := c.Leader()
	reader := mqtttest.Options{ID: "reader", Persistent: true}
	subscriber := mqtttest.Connect(t, leader.MQTT, reader)
	subscriber.Subscribe(mqtttest.Filter("edge/#"))
	subscriber.Disconnect()

	commit(t, leader,
		batch(a, 1, 3),
		batch(a, 1, 3),   // again
		batch(a, 3, 4),   // overlapping
		batch(a, 7, 8),   // ahead of a gap
		batch(a, 8, 8),   // held already
		batch(a, 11, 11), // ahead of a second gap
		batch(b, 5, 6),   // what a lacks, from the other incarnation
	)
	heldA := api.Origin{Applied: 4, Duplicates: 5, Held: 3, Gaps: []api.Range{{First: 5, Last: 6}, {First: 9, Last: 10}}}
	heldB := api.Origin{Held: 2, Gaps: []api.Range{{First: 1, Last: 4}}}
	expectOrigins(t, c, heldA, heldB)

	rebuilt := c.Running(leader)[0]
	rebuilt.Kill()
	rebuilt.Wipe()
	rebuilt.Start()
	c.AwaitSettled()
	if get[api.Status](t, rebuilt, "/v1/status").SnapshotsInstalled == 0 {
		t.Fatal("the wiped node was not rebuilt from a snapshot")
	}
	expectOrigins(t, c, heldA, heldB)

	c.Crash()
	leader = c.Leader()
	expectOrigins(t, c, heldA, heldB)

	commit(t, leader, batch(a, 2, 7), batch(b, 1, 4))
	expectOrigins(t, c,
		api.Origin{Applied: 8, Duplicates: 9, Held: 1, Gaps: []api.Range{{First: 9, Last: 10}}},
		api.Origin{Applied: 6})

	commit(t, leader, entry.Seal{Origin: a, Last: 12}, batch(a, 9, 13), batch(b, 7, 7))
	expectOrigins(t, c,
		api.Origin{Applied: 12, Duplicates: 10, Refused: 4, Sealed: true, Lost: []api.Range{{First: 9, Last: 10}, {First: 12, Last: 12}}},
		api.Origin{Applied: 7})

	mqtttest.Connect(t, rebuilt.MQTT, reader).ExpectPayloads(
		"a1", "a2", "a3", "a4", "a5", "a6", "a7", "a8", "b1", "b2", "b3", "b4", "b5", "b6", "a11", "b7")
}

func TestLeaderCommitsNothingUnreadableAndNothingFromANonMember(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	leader := c.Leader()
	self := identityOf(t, leader)

	unknownKind := entry.Batch{Origin: a, First: 1}
	unknownKind.Add([]byte{99})
	if offer(t, self, leader, unknownKind) {
		t.Error("a batch with an unknown entry was committed")
	}
	outsider := self
	outsider.Peer.ID = member.NewID("outsider")
	if offer(t, outsider, leader, batch(b, 1, 5)) {
		t.Error("a batch from a node that is no member was committed")
	}
	commit(t, leader, batch(a, 1, 1))
	awaitPosition(t, leader, 1)
}

func TestSealedNodeShipsItsAcknowledgedPublishesUnderANewIncarnation(t *testing.T) {
	t.Parallel()
	for _, restart := range []bool{false, true} {
		t.Run(fmt.Sprintf("restart=%t", restart), func(t *testing.T) {
			t.Parallel()
			c, site, leader := startSite(t)
			subscriber := mqtttest.Connect(t, leader.MQTT, mqtttest.Options{ID: "reader"})
			subscriber.Subscribe(mqtttest.Filter("t"))
			device := mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "device", Version: 5})
			device.Publish(mqtttest.Retained("t", "shipped"))
			subscriber.ExpectPayloads("shipped")

			c.Partition(site)
			device.Publish(mqtttest.Retained("t", "stranded 1"), mqtttest.Retained("t", "stranded 2"))
			incarnation, err := strconv.ParseUint(get[api.Status](t, site, "/v1/status").Incarnation, 16, 64)
			if err != nil {
				t.Fatal(err)
			}
			sealed := ident.Origin{Node: site.Name, Incarnation: ident.Incarnation(incarnation)}
			commit(t, leader, entry.Seal{Origin: sealed})
			writer := mqtttest.Connect(t, leader.MQTT, mqtttest.Options{ID: "writer"})
			writer.Publish(mqtttest.Retained("t", "newer"))
			subscriber.ExpectPayloads("newer")

			if restart {
				site.Kill()
				site.Start()
			}
			awaitIsland(t, site)
			c.Heal()
			if last := device.ExpectClosed(); !restart && (len(last) != 1 || last[0].ReasonCode != packets.ErrServerBusy.Code) {
				t.Errorf("the sealed origin's client got %+v, want one DISCONNECT 0x89", last)
			}
			subscriber.ExpectPayloads("stranded 1", "stranded 2")
			c.AwaitSettled()
			awaitMetrics(t, site, metertest.Samples{"rescued_messages_total": 2})
			mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "device"}).Publish(mqtttest.Message("t", "last"))
			subscriber.ExpectPayloads("last")

			var history []string
			for _, m := range get[api.History](t, leader, "/v1/history?topic=t").Messages {
				history = append(history, fmt.Sprintf("%s late=%t same=%t", m.Payload, m.Late, m.Origin == sealed.String()))
			}
			want := []string{
				"shipped late=false same=true",
				"stranded 1 late=true same=false", "stranded 2 late=true same=false",
				"newer late=false same=false", "last late=false same=false",
			}
			if !slices.Equal(history, want) {
				t.Errorf("history is %q, want %q", history, want)
			}
		})
	}
}
