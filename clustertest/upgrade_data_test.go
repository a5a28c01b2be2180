package clustertest_test

import (
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"testing"

	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

func TestUpgradeOpensThePreviousReleasesDataAndBackupWhole(t *testing.T) {
	t.Parallel()
	previous, current := testcluster.PreviousRelease(t), testcluster.Binary(t)
	flags := append(slices.Clone(keptFlags), "--retention-size", "1MiB")
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, Binary: previous, Flags: flags, Faults: true})
	killed, stopped := c.Nodes[0], c.Nodes[1]

	// These messages outlive their part of the log, because retention carries them over.
	device, group := offlineSession(t, killed, "patient", "carried/owed"), offlineSession(t, killed, "crew", "$share/crew/carried/job")
	mqtttest.Connect(t, killed.MQTT, mqtttest.Options{ID: "early"}).Publish(
		mqtttest.Message("carried/owed", "owed"), mqtttest.Message("carried/job", "job"), mqtttest.Retained("carried/value", "value"))
	flood(t, killed, "flood", 0, 2*limits.MiB/floodPayload)
	awaitStatus(t, killed, "messages carried over", func(s api.Status) bool {
		return s.Retention.CarriedOwedBytes > 0 && s.Retention.CarriedValueBytes > 0
	})
	expectCarried := func(c *testcluster.Cluster) {
		t.Helper()
		resume(t, c.Leader(), device).ExpectPayloads("owed")
		resume(t, c.Leader(), group).ExpectPayloads("job")
		expectValue(t, c, "carried/value", "value")
	}

	e, sender := fillWithKeptData(t, c)
	backup := filepath.Join(t.TempDir(), "backup.tar")
	runCommandOf(t, previous, 0, "sha256", "backup", backup, "--http", killed.HTTP)
	other := mqtttest.Connect(t, stopped.MQTT, mqtttest.Options{ID: "other"})
	c.Cut(func(_, _ *testcluster.Node) bool { return true })
	sender.Publish(mqtttest.Message("tail", "unshipped"))
	other.Publish(mqtttest.Message("other-tail", "unshipped"))
	killed.Kill()
	stopped.Stop()
	c.Nodes[2].Kill()

	c.Heal()
	for _, n := range c.Nodes {
		n.Binary = current
		n.Start()
	}
	c.AwaitSettled()
	awaitShipped(t, c.Nodes...)
	expectKeptData(t, c, "unshipped")
	expectLogged(t, c, map[string][]string{"other-tail": {"unshipped"}})
	expectCarried(c)
	for _, n := range c.Nodes {
		awaitRules(t, n, ruleset.Latest)
		expectCurrentFormat(t, n)
		if status(t, n).SnapshotsInstalled != 0 {
			t.Errorf("%s was rebuilt, so its own data went untested", n.Name)
		}
		if code, body := fetch(t, n, "/v1/history?topic=owed&from="+url.QueryEscape(e.token)); code != http.StatusOK {
			t.Errorf("%s answers a token of the previous release with %d %s", n.Name, code, body)
		}
	}

	restored := testcluster.New(t, testcluster.Options{Nodes: 1, Flags: flags})
	n := restored.Nodes[0]
	runCommand(t, 0, "checksums match", "restore", backup, "--data", n.DataDir(), "--node-id", n.Name)
	n.Start()
	expectKeptData(t, restored)
	expectCarried(restored)
	awaitRules(t, n, ruleset.Latest)
}

func TestUpgradeRollsBackByARebuildThatKeepsWhatWasNotShipped(t *testing.T) {
	t.Parallel()
	previous := testcluster.PreviousRelease(t)
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, Binary: previous, Flags: keptFlags, Faults: true})
	site := following.in(c)
	restartAs(site, testcluster.Binary(t))
	c.AwaitSettled()
	mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "early"}).Publish(mqtttest.Message("t", "shipped"))
	awaitShipped(t, site)
	backup := filepath.Join(t.TempDir(), "backup.tar")
	runCommand(t, 0, "sha256", "backup", backup, "--http", site.HTTP)
	cutOff(t, c, site)
	mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "device"}).Publish(mqtttest.Message("t", "unshipped"))
	site.Kill()
	c.Heal()
	rollBack(t, site)
	c.AwaitSettled()
	awaitShipped(t, site)
	expectLogged(t, c, map[string][]string{"t": {"shipped", "unshipped"}})

	// Until the level rises, the previous release also reads a backup that this one gave.
	alone := testcluster.New(t, testcluster.Options{Nodes: 1, Binary: previous})
	n := alone.Nodes[0]
	runCommandOf(t, previous, 0, "checksums match", "restore", backup, "--data", n.DataDir(), "--node-id", n.Name)
	n.Start()
	alone.AwaitSettled()
	expectLogged(t, alone, map[string][]string{"t": {"shipped"}})
}

func TestUpgradeOfANodeAloneRollsBackFromItsBackup(t *testing.T) {
	t.Parallel()
	previous := testcluster.PreviousRelease(t)
	c := testcluster.Start(t, testcluster.Options{Nodes: 1, Binary: previous})
	n, backup := c.Nodes[0], filepath.Join(t.TempDir(), "backup.tar")
	mqtttest.Connect(t, n.MQTT, mqtttest.Options{ID: "device"}).Publish(mqtttest.Message("t", "kept"))
	runCommandOf(t, previous, 0, "sha256", "backup", backup, "--http", n.HTTP)
	restartAs(n, testcluster.Binary(t))
	c.AwaitSettled()
	restartAs(n, previous)
	expectRefusal(t, n, formatRefusal)
	moveAside(t, n)
	runCommandOf(t, previous, 0, "checksums match", "restore", backup, "--data", n.DataDir(), "--node-id", n.Name)
	n.Start()
	c.AwaitSettled()
	expectLogged(t, c, map[string][]string{"t": {"kept"}})
}
