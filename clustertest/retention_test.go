package clustertest_test

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

const floodPayload = 16 * limits.KiB

// flood publishes numbered messages, from first on, and returns once all are acknowledged.
func flood(t testing.TB, n *testcluster.Node, topic string, first, count int) {
	t.Helper()
	client := mqtttest.Connect(t, n.MQTT, mqtttest.Options{ID: mqtttest.Unique()})
	check(t, client.Stream(count, 32, func(i int) packets.Packet {
		return mqtttest.Message(topic, fmt.Sprintf("%-*d", floodPayload, first+i))
	}))
	client.Disconnect()
}

// diskUse is the size of the files under dir. Those that go meanwhile do not count.
func diskUse(dir string) (bytes int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil {
				bytes += info.Size()
			}
		}
		return nil
	})
	return bytes
}

func logDir(n *testcluster.Node) string { return filepath.Join(n.DataDir(), "store", "current", "log") }

func awaitLogWithin(t *testing.T, n *testcluster.Node, bytes int64) {
	t.Helper()
	eventually.Check(t, func() error {
		used := diskUse(logDir(n))
		return errorUnless(used <= bytes, fmt.Sprintf("%s has %d bytes of segments, want %d at most", n.Name, used, bytes))
	})
}

func offlineSession(t *testing.T, n *testcluster.Node, id, filter string) mqtttest.Options {
	t.Helper()
	options := mqtttest.Options{ID: id, Version: 5, Persistent: true}
	client := mqtttest.Connect(t, n.MQTT, options)
	client.Subscribe(mqtttest.Filter(filter))
	client.Disconnect()
	return options
}

func TestWhatIsOwedOutlivesAFloodAndTheLeader(t *testing.T) {
	t.Parallel()
	const half = 12 * limits.MiB / floodPayload
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, Flags: []string{"--retention-size", "1MiB"}})
	leader := c.Leader()
	device, worker := offlineSession(t, leader, "device", "commands/7"), offlineSession(t, leader, "worker", "$share/g/jobs")
	backend := offlineSession(t, leader, "backend", "flood")
	watcher := replayOn(t, leader, []string{"commands/7"})
	mqtttest.Connect(t, leader.MQTT, mqtttest.Options{ID: "operator"}).Publish(
		mqtttest.Message("commands/7", "reboot"), mqtttest.Message("jobs", "job"), mqtttest.Retained("config", "kept"))
	early := mqtttest.UserProperty(watcher.Receive(), "braid-token")

	flood(t, leader, "flood", 0, half)
	awaitStatus(t, leader, "a loss", func(s api.Status) bool { return s.Retention.Lost > 0 })
	leader.Kill() // with the rest of the flood still to be swept
	leader.Wipe()
	flood(t, c.Leader(), "flood", half, half)
	leader.Start()
	c.AwaitSettled()
	for _, n := range c.Nodes {
		awaitLogWithin(t, n, 2*limits.SegmentBytes+2*limits.MiB)
	}
	awaitStatus(t, leader, "the log within its size", func(s api.Status) bool { return s.Retention.LogBytes < 5*limits.MiB/4 })
	c.Crash()

	// The node that was rebuilt from a snapshot serves all of it.
	resume(t, leader, device).ExpectPayloads("reboot")
	resume(t, leader, worker).ExpectPayloads("job")
	expectValue(t, c, "config", "kept")
	for _, n := range c.Nodes {
		suback := subscribeWithMeta(mqtttest.Connect(t, n.MQTT, mqtttest.Options{ID: "late", Version: 5}), []string{"commands/7"}, "braid-from", early)
		if suback.ReasonCodes[0] != 0x83 || !strings.Contains(suback.Properties.ReasonString, "retention") {
			t.Errorf("%s answers a pruned token with %#x %q", n.Name, suback.ReasonCodes, suback.Properties.ReasonString)
		}
		if code, body := fetch(t, n, "/v1/history?topic=commands/7&from="+early); code != http.StatusGone {
			t.Errorf("%s answers a pruned token with %d %s", n.Name, code, body)
		}
	}

	// The last sweep waits for its grace, and may yet overtake a reader that is behind.
	awaitStatus(t, leader, "all swept", func(s api.Status) bool { return s.Retention.LogBytes < 9*limits.MiB/8 })
	reader := resume(t, leader, backend)
	lost, err := strconv.Atoi(mqtttest.UserProperty(reader.Connack, "braid-lost"))
	check(t, err)
	var got []int
	for !slices.Contains(got, 2*half-1) {
		number, err := strconv.Atoi(strings.TrimSpace(string(reader.Receive().Payload)))
		check(t, err)
		got = append(got, number)
	}
	if got[0] != 0 || !slices.IsSorted(got) || len(got)+lost != 2*half {
		t.Errorf("the backend was told of %d lost of %d, and got %v", lost, 2*half, got)
	}
	reader.Disconnect()
	if again := mqtttest.UserProperty(resume(t, c.Running(leader)[0], backend).Connack, "braid-lost"); again != "" {
		t.Errorf("the backend is told of %s lost once more", again)
	}
	c.AwaitEqualDigests()
	if shown := status(t, leader).Retention.Lost; shown != uint64(lost) || !strings.Contains(leader.Log()+c.Leader().Log(), "worst=backend") {
		t.Errorf("the status shows %d lost, want %d and a warning in the log", shown, lost)
	}
}

func TestTombstoneWaitsForACutOffNodeAndIsThenCollected(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, Flags: []string{"--ack", "local", "--retention-age", "1s"}, Faults: true})
	island, leader := following.in(c), c.Leader()
	device := mqtttest.Connect(t, island.MQTT, mqtttest.Options{ID: "device"})
	c.Partition(island)
	device.Publish(mqtttest.Retained("door", "stale"))
	mqtttest.Connect(t, leader.MQTT, mqtttest.Options{ID: "operator"}).Publish(mqtttest.AtQoS2(mqtttest.Retained("door", "")))

	// The third node is idle, and must speak up by itself.
	awaitStatus(t, leader, "the history gone, and only the island in the way", func(s api.Status) bool {
		return s.Retention.LogBytes == 0 && slices.Equal(s.Retention.HoldingTombstones, []string{island.Name})
	})
	c.Heal()
	awaitStatus(t, leader, "the stale write swept, and nobody in the way", func(s api.Status) bool {
		return s.Position == 2 && s.Retention.LogBytes == 0 && len(s.Retention.HoldingTombstones) == 0
	})
	for _, n := range c.Nodes {
		if code, body := fetch(t, n, "/v1/record?topic=door"); code != http.StatusNotFound {
			t.Errorf("%s has revived the value: %d %s", n.Name, code, body)
		}
	}
	c.AwaitEqualDigests()
}

func TestLeaderThatMeetsDamageStopsAndLetsAnotherSweep(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, Flags: []string{"--retention-size", "1MiB"}})
	leader := c.Leader()
	device := offlineSession(t, leader, "device", "commands/7")
	mqtttest.Connect(t, leader.MQTT, mqtttest.Options{ID: "operator"}).Publish(
		mqtttest.Message("noise", "to be damaged"), mqtttest.Message("commands/7", "reboot"))
	segments, err := filepath.Glob(filepath.Join(logDir(leader), "*.seg"))
	check(t, err)
	file, err := os.OpenFile(segments[0], os.O_WRONLY, 0)
	check(t, err)
	_, err = file.WriteAt([]byte("damage"), 16)
	check(t, err)
	check(t, file.Close())

	flood(t, c.Running(leader)[0], "flood", 0, 2*limits.MiB/floodPayload)
	expectDamageExit(t, leader, filepath.Base(segments[0]), rebuildStep)
	leader = c.Leader()
	awaitStatus(t, leader, "the command carried over", func(s api.Status) bool { return s.Retention.CarriedOwedBytes > 0 })
	if s := status(t, leader); s.Retention.Lost != 0 {
		t.Errorf("the next leader has status %+v", s)
	}
	resume(t, leader, device).ExpectPayloads("reboot")
	c.AwaitEqualDigests()
}
