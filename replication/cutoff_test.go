package replication_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

func startSite(t *testing.T) (c *testcluster.Cluster, site, leader *testcluster.Node) {
	t.Helper()
	c = testcluster.Start(t, testcluster.Options{Nodes: 3, Flags: []string{"--ack", "local"}, Faults: true})
	leader = c.Leader()
	return c, c.Running(leader)[0], leader
}

func awaitIsland(t *testing.T, n *testcluster.Node) {
	t.Helper()
	eventually.Check(t, func() error {
		if s := get[api.Status](t, n, "/v1/status"); !s.Island || !s.Ready {
			return fmt.Errorf("%s is no island that is ready: %s", n.Name, s.Problem)
		}
		return nil
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestNodeThatCannotForkTurnsClientsAwayUntilItCanOrTheLinkIsBack(t *testing.T) {
	t.Parallel()
	for _, healed := range []bool{false, true} {
		t.Run(fmt.Sprintf("healed=%t", healed), func(t *testing.T) {
			t.Parallel()
			c, site, _ := startSite(t)
			scratch := filepath.Join(site.DataDir(), "store", "scratch")
			must(t, errors.Join(os.RemoveAll(scratch), os.WriteFile(scratch, nil, 0o600)))
			device := mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "device", Version: 5})
			c.Partition(site)
			device.Publish(mqtttest.Retained("t", "kept"))
			device.ExpectEnd(packets.ErrServerBusy.Code)
			if s := get[api.Status](t, site, "/v1/status"); s.Ready || !strings.Contains(s.Problem, "nor become an island") {
				t.Errorf("ready is %t: %s", s.Ready, s.Problem)
			}

			if healed {
				c.Heal()
				c.AwaitSettled()
			} else {
				must(t, os.Remove(scratch))
				awaitIsland(t, site)
				if n := strings.Count(site.Log(), "msg=ready"); n != 1 {
					t.Errorf("the node called itself ready %d times", n)
				}
			}
			panel := mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "panel"})
			panel.Subscribe(mqtttest.Filter("t"))
			panel.ExpectPayloads("kept")
		})
	}
}

func TestNodeThatIsKilledAndStartsCutOffHasAllThatItHadApplied(t *testing.T) {
	t.Parallel()
	c, site, leader := startSite(t)
	watcher := mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "watcher"})
	watcher.Subscribe(mqtttest.Filter("t"))
	mqtttest.Connect(t, leader.MQTT, mqtttest.Options{ID: "office"}).Publish(mqtttest.Retained("t", "applied"))
	watcher.ExpectPayloads("applied")
	site.Kill()
	c.Partition(site)
	site.Start()
	awaitIsland(t, site)
	panel := mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "panel"})
	panel.Subscribe(mqtttest.Filter("t"))
	panel.ExpectPayloads("applied")

	panel.Publish(mqtttest.Message("t", "alone"))
	site.Stop()
	must(t, os.WriteFile(filepath.Join(site.DataDir(), "applied"), []byte("no record, and longer than a real one"), 0o600))
	c.Heal()
	site.Start()
	awaitPosition(t, leader, 2)
	c.AwaitEqualDigests()
	eventually.Check(t, func() error {
		logs, err := os.ReadDir(filepath.Join(site.DataDir(), "origin"))
		// The third run starts as an island, and so has a log of its own.
		logs = slices.DeleteFunc(logs, func(log os.DirEntry) bool { return strings.HasPrefix(log.Name(), "0000000003-") })
		if err != nil || len(logs) > 0 {
			return errors.Join(err, fmt.Errorf("logs that are shipped are still there: %v", logs))
		}
		return nil
	})
}
