package clustertest_test

import (
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/datadir"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/protocol/extension"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

var keepFormat = flag.Bool("keep-format", false, "write this release's data to testdata, if its format is not there yet")

// The kept data has an origin log. It is far older than this retention, which must not count the time since.
var keptFlags = []string{"--retention-age", "10m", "--ack", "local"}

var (
	keptProducer = mqtttest.Options{ID: "meter", Version: 5, Properties: packets.Properties{User: mqtttest.UserProperties(extension.Producer, "meter")}}
	keptWorker   = mqtttest.Options{ID: "worker", Persistent: true}
	keptSender   = mqtttest.Options{ID: "sender", Persistent: true}
)

func TestDataOfEveryFormatOpensWhole(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	n := c.Nodes[0]
	text, err := os.ReadFile(filepath.Join(n.DataDir(), "FORMAT"))
	check(t, err)
	newest, err := strconv.Atoi(strings.TrimSpace(string(text)))
	check(t, err)
	for format := 1; format <= newest; format++ {
		kept := filepath.Join("testdata", "format-"+strconv.Itoa(format))
		if _, err := os.Stat(kept); err != nil && format == newest && *keepFormat {
			keepData(t, kept)
		}
		n.Kill()
		n.Wipe()
		check(t, os.CopyFS(n.DataDir(), os.DirFS(filepath.Join(kept, "data"))))
		n.StartAlone(keptFlags...)
		expectKeptData(t, c, "unshipped")
		expectCurrentFormat(t, n)
		expectHistoryKept(t, n)

		n.Kill()
		n.Wipe()
		runCommand(t, 0, "a lower --retention-size or --retention-age would drop the oldest", "restore", filepath.Join(kept, "backup.tar"), "--data", n.DataDir())
		n.StartAlone(keptFlags...)
		expectKeptData(t, c)
		expectHistoryKept(t, n)
	}
}

// expectCurrentFormat wants nothing to be left of format 1, whose raft.db held the entries and had a journal.
func expectCurrentFormat(t *testing.T, n *testcluster.Node) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(n.DataDir(), datadir.FormatFile))
	check(t, err)
	journal, stable := diskUse(filepath.Join(n.DataDir(), "raft.db.journal")), diskUse(filepath.Join(n.DataDir(), "raft.db"))
	if strings.TrimSpace(string(text)) != strconv.Itoa(datadir.Format) || journal > 0 || stable > 64*limits.KiB {
		t.Errorf("%s has format %q, a journal of %d bytes and a raft.db of %d", n.Name, text, journal, stable)
	}
}

func expectHistoryKept(t *testing.T, n *testcluster.Node) {
	t.Helper()
	setTimers(t, n, "short", 1).awaitOver([]*testcluster.Node{n}) // Retention has now had its turn.
	if floor := status(t, n).Retention.FloorPosition; floor != 0 {
		t.Errorf("the history up to position %d was dropped", floor)
	}
}

// keepData leaves a node as a crash would: with some of its state in the store, more in the
// Raft log, and the rest in an origin log.
func keepData(t *testing.T, kept string) {
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, Flags: keptFlags, Faults: true})
	n := c.Nodes[0]
	_, sender := fillWithKeptData(t, c)
	check(t, os.MkdirAll(kept, 0o750))
	runCommand(t, 0, "sha256", "backup", filepath.Join(kept, "backup.tar"), "--http", n.HTTP)
	c.Partition(n)
	sender.Publish(mqtttest.Message("tail", "unshipped"))
	n.Kill()
	runCommand(t, 0, "Recovered", "recover", "--force", "--data", n.DataDir())
	check(t, os.CopyFS(filepath.Join(kept, "data"), os.DirFS(n.DataDir())))
}

// fillWithKeptData writes what expectKeptData looks for. The client that it returns is connected
// to the first node, and has a QoS 2 message that it has not released.
func fillWithKeptData(t *testing.T, c *testcluster.Cluster) (savedData, *mqtttest.Client) {
	t.Helper()
	n, other := c.Nodes[0], c.Nodes[1]
	e := writeSavedData(t, n)
	worker := mqtttest.Connect(t, n.MQTT, keptWorker)
	worker.Subscribe(mqtttest.Filter("$share/workers/jobs"))
	worker.Disconnect()
	job := mqtttest.Message("jobs", "numbered")
	job.Properties.User = mqtttest.UserProperties(extension.Seq, "1")
	mqtttest.Connect(t, n.MQTT, keptProducer).Publish(job)
	device := mqtttest.Connect(t, n.MQTT, mqtttest.Options{ID: "device"})
	device.Publish(mqtttest.Retained("deleted", "once"), mqtttest.Retained("deleted", ""))

	c.Partition(n)
	device.Publish(mqtttest.Retained("contested", "late"))
	c.Leader(n)
	mqtttest.Connect(t, other.MQTT, mqtttest.Options{ID: "rival"}).Publish(mqtttest.Retained("contested", "newer"))
	awaitShipped(t, other)
	c.Heal()
	awaitShipped(t, n)
	n.Stop()
	n.Start()
	c.AwaitSettled()

	sender := mqtttest.Connect(t, n.MQTT, keptSender)
	sender.ExpectAnswer(packets.Pubrec, sender.QueueWithID(exactlyOnce("once", "unreleased")))
	return e, sender
}

func expectKeptData(t *testing.T, c *testcluster.Cluster, tail ...string) {
	t.Helper()
	n := c.Leader()
	var owed []string
	for i := range savedMessages {
		owed = append(owed, strconv.Itoa(i))
	}
	resume(t, n, savedSession).ExpectPayloads(owed...)
	resume(t, n, keptWorker).ExpectPayloads("numbered")
	if last := mqtttest.UserProperty(mqtttest.Connect(t, n.MQTT, keptProducer).Connack, extension.LastSeq); last != "1" {
		t.Errorf("the producer's last number is %q", last)
	}
	sender := resume(t, n, keptSender)
	sender.ExpectAnswer(packets.Pubrec, sender.QueueWithID(exactlyOnce("once", "sent again")))
	expectLogged(t, c, map[string][]string{
		"owed": owed, "jobs": {"numbered"}, "deleted": {"once", ""}, "contested": {"late", "newer"}, "once": {"unreleased"}, "tail": tail,
	})
	expectValue(t, c, "kept", "through it all")
	expectValue(t, c, "contested", "newer")
	if code, _ := fetch(t, n, "/v1/record?topic=deleted"); code != http.StatusNotFound {
		t.Errorf("the deleted value gives status %d", code)
	}
	if history := get[api.History](t, n, "/v1/history?topic=contested").Messages; !history[0].Late || history[1].Late {
		t.Errorf("just the first should be late: %+v", history)
	}
}
