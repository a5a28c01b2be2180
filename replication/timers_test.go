package replication_test

import (
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// The first batch of a node's earlier run is committed after its next run has
// sealed every origin that it could know of.
func TestConnectionsOfAnEarlierRunThatAppearsLateAreEnded(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3})
	leader := c.Leader()
	watcher := mqtttest.Connect(t, leader.MQTT, mqtttest.Options{ID: "watcher"})
	watcher.Subscribe(mqtttest.Filter("wills"))
	for i, n := range c.Nodes {
		will := mqtttest.Message("wills", "of a live connection")
		mqtttest.Connect(t, n.MQTT, mqtttest.Options{ID: "live-" + n.Name, Will: &will})

		stray := entry.Batch{Origin: ident.Origin{Node: n.Name, Incarnation: ident.Incarnation(0xa + i)}, First: 1}
		connect := &entry.Connect{Clean: true, Will: &entry.Publish{Topic: "wills", QoS: 1, Payload: []byte("stray")}}
		stray.Add(entry.Entry{Version: 2, Client: "stray-" + n.Name, Epoch: ident.Epoch{Version: 1}, Op: connect}.Append(nil))
		commit(t, leader, stray)
	}
	watcher.ExpectPayloads("stray", "stray", "stray")
	watcher.Publish(mqtttest.Message("wills", "last"))
	watcher.ExpectPayloads("last")
	c.AwaitEqualDigests()
	for _, n := range c.Nodes {
		if got := len(get[api.History](t, n, "/v1/history?topic=wills").Messages); got != 4 {
			t.Errorf("%s has logged %d messages, want three wills and the last", n.Name, got)
		}
	}
}
