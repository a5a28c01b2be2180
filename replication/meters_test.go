package replication_test

import (
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/testkit/metertest"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

func awaitMetrics(t *testing.T, n *testcluster.Node, want metertest.Samples) {
	t.Helper()
	metertest.Await(t, n.URL("/metrics"), want)
}

func TestApplyCountsWhatItSkipsHoldsFencesAndEnds(t *testing.T) {
	t.Parallel()
	n := testcluster.Start(t, testcluster.Options{Nodes: 1}).Leader()
	awaitsQuorum := entry.Batch{Origin: a, First: 9}
	awaitsQuorum.Add(entry.Entry{Version: 9, Client: "device", Op: &entry.Publish{Topic: "edge/data", QoS: 1, AwaitsQuorum: true}}.Append(nil))
	commit(t, n, batch(a, 1, 3), batch(a, 2, 4), batch(a, 7, 8), batch(a, 8, 8), awaitsQuorum)
	awaitMetrics(t, n, metertest.Samples{
		"logged_messages_total": 4, "duplicates_total{by=origin}": 3, "held_entries_total": 3,
		"gap_entries": 2, "queue_items{queue=gap-buffer}": 3, "lost_entries": 0,
	})
	commit(t, n, entry.Seal{Origin: a}, batch(a, 5, 5), batch(b, 1, 2))
	awaitMetrics(t, n, metertest.Samples{
		"logged_messages_total": 8, "late_messages_total": 2, "fenced_messages_total": 1, "sealed_entries_total": 1,
		"gap_entries": 0, "queue_items{queue=gap-buffer}": 0, "queue_bytes{queue=gap-buffer}": 0, "lost_entries": 2,
	})

	// The cluster publishes the will of a connection that is lost, and then its island's copy comes.
	site := ident.Origin{Node: "site", Incarnation: 0xc}
	epoch, will := ident.Epoch{Version: 1, Origin: site.Incarnation}, entry.Publish{Topic: "status", QoS: 1}
	connect, islandWill := entry.Batch{Origin: site, First: 1}, entry.Batch{Origin: site, First: 2}
	connect.Add(entry.Entry{Version: 1, Client: "sensor", Epoch: epoch, Op: &entry.Connect{SurvivesCutOff: true, Expiry: 1, Will: &will}}.Append(nil))
	will.WillOf = &epoch
	islandWill.Add(entry.Entry{Version: 2, Client: "sensor", Epoch: epoch, Op: &will}.Append(nil))
	commit(t, n, connect, entry.DeclareLost{Origin: site}, islandWill)
	awaitMetrics(t, n, metertest.Samples{"logged_messages_total": 9, "wills_total": 1, "duplicates_total{by=will}": 1, "expired_sessions_total": 1})
	c := mqtttest.Connect(t, n.MQTT, mqtttest.Options{ID: "monitor"})
	c.Subscribe(mqtttest.Filter("$SYS/broker/clients/expired"))
	c.ExpectPayloads("1")
}

func TestIslandServesSysAndItsLateMessagesAreCountedEverywhere(t *testing.T) {
	t.Parallel()
	c, site, leader := startSite(t)
	dashboard := mqtttest.Connect(t, leader.MQTT, mqtttest.Options{ID: "dashboard"})
	dashboard.Subscribe(packets.Subscription{Filter: "t"})
	c.Partition(site)
	awaitIsland(t, site)
	device := mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "device"})
	device.Publish(mqtttest.Retained("t", "loses"), mqtttest.Message("t", "late"))
	device.Subscribe(mqtttest.Filter("$SYS/broker/publish/messages/received"), mqtttest.Filter("$SYS/broker/clients/connected"))
	device.ExpectPayloads("2", "1")
	mqtttest.Connect(t, leader.MQTT, mqtttest.Options{ID: "writer"}).Publish(mqtttest.Retained("t", "newer"))
	awaitMetrics(t, site, metertest.Samples{"island": 1, "has_leader": 0, "logged_messages_total": 0})

	c.Heal()
	dashboard.ExpectPayloads("newer", "late")
	awaitMetrics(t, leader, metertest.Samples{"dropped_deliveries_total{reason=superseded}": 1})
	for _, n := range c.Running() {
		awaitMetrics(t, n, metertest.Samples{"logged_messages_total": 3, "late_messages_total": 2, "superseded_messages_total": 1})
	}
}
