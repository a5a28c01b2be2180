package clustertest_test

import (
	"testing"

	"github.com/braidmq/braidmq/clustertest"
	"github.com/braidmq/braidmq/internal/api"
	"github.com/braidmq/braidmq/internal/mqtttest"
)

// startSite returns a cluster under local acknowledgement, the node that is to be cut off, and another.
func startSite(t testing.TB, flags ...string) (c *clustertest.Cluster, site, rest *clustertest.Node) {
	t.Helper()
	c = clustertest.Start(t, clustertest.Options{Nodes: 3, Flags: append([]string{"--ack", "local"}, flags...), Faults: true})
	site = following.in(c)
	return c, site, c.Running(site)[0]
}

func awaitIsland(t testing.TB, n *clustertest.Node) {
	t.Helper()
	awaitStatus(t, n, "an island that is ready", func(s api.Status) bool { return s.Island && s.Ready })
}

func awaitRejoined(t testing.TB, n *clustertest.Node) {
	t.Helper()
	awaitStatus(t, n, "no island", func(s api.Status) bool { return !s.Island && s.Ready && s.Leader != "" })
}

func TestAnIslandServesItsClientsThroughARestartAndThenConverges(t *testing.T) {
	t.Parallel()
	c, site, rest := startSite(t)
	panelOptions := mqtttest.Options{ID: "panel", Persistent: true}
	panel, backend := mqtttest.Connect(t, site.MQTT, panelOptions), mqtttest.Connect(t, rest.MQTT, mqtttest.Options{ID: "backend"})
	panel.Subscribe(mqtttest.Filter("t/#"))
	backend.Subscribe(mqtttest.Filter("t/site/#"))

	c.Partition(site)
	awaitIsland(t, site)
	device := mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "device", Persistent: true})
	device.Publish(mqtttest.Message("t/site/a", "1"), mqtttest.Retained("t/site/v", "2"))
	panel.ExpectPayloads("1", "2")
	office := mqtttest.Connect(t, rest.MQTT, mqtttest.Options{ID: "office"})
	office.Publish(mqtttest.Message("t/office", "meanwhile"))
	panel.Disconnect()
	device.Publish(mqtttest.Message("t/site/a", "3"))

	site.Kill()
	site.Start()
	awaitIsland(t, site)
	panel = resume(t, site, panelOptions)
	panel.ExpectPayloads("3")
	newcomer := mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "newcomer"})
	newcomer.Subscribe(mqtttest.Filter("t/#"))
	newcomer.ExpectPayloads("2")
	resume(t, site, mqtttest.Options{ID: "device", Persistent: true}).Publish(mqtttest.Message("t/site/a", "4"))
	panel.ExpectPayloads("4")
	newcomer.ExpectPayloads("4")

	c.Heal()
	awaitRejoined(t, site)
	backend.ExpectPayloads("1", "2", "3", "4")
	office.Publish(mqtttest.Message("t/office", "after"))
	panel.ExpectPayloads("meanwhile", "after")
	newcomer.ExpectPayloads("meanwhile", "after")
	expectLogged(t, c, map[string][]string{"t/site/a": {"1", "3", "4"}})
}
