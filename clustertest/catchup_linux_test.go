package clustertest_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

func TestIslandCatchesUpOnADiskThatCannotHoldTwoStores(t *testing.T) {
	t.Parallel()
	const size, free, payload = 40 * limits.MiB, 32 * limits.MiB, 256 * limits.KiB
	dir := t.TempDir()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=192m"); err != nil {
		t.Skipf("cannot mount a tmpfs (%v); run the test under unshare -rm", err)
	}
	t.Cleanup(func() { check(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, Flags: []string{"--ack", "local", "--retention-size", "40MiB"}, Faults: true})
	island := following.in(c)
	island.Stop()
	check(t, os.CopyFS(filepath.Join(dir, "data"), os.DirFS(island.DataDir())))
	island.Wipe()
	check(t, os.Symlink(filepath.Join(dir, "data"), island.DataDir()))
	island.Start()
	c.AwaitSettled()
	other, sent := c.Running(island)[0], 0
	write := func(bytes int) {
		message := mqtttest.Message("flood", strings.Repeat("x", payload))
		client := mqtttest.Connect(t, other.MQTT, mqtttest.Options{ID: "flood"})
		check(t, client.Stream(bytes/payload, 8, func(int) packets.Packet { return message }))
		sent += bytes / payload
		awaitStatus(t, other, "all committed, and the log within its size", func(s api.Status) bool {
			return int(s.Position) == sent && s.Retention.LogBytes <= size+size/8
		})
	}
	write(size)
	c.AwaitEqualDigests()

	c.Partition(island)
	device := mqtttest.Connect(t, island.MQTT, mqtttest.Options{ID: "device"})
	awaitStatus(t, island, "an island", func(s api.Status) bool { return s.Island })
	device.Publish(mqtttest.Retained("door", "open"))
	var disk syscall.Statfs_t
	check(t, syscall.Statfs(dir, &disk))
	check(t, os.WriteFile(filepath.Join(dir, "ballast"), make([]byte, int64(disk.Bavail)*disk.Bsize-free), 0o600))
	write(3 * limits.SnapshotBytes)

	c.Heal()
	awaitStatus(t, island, "the island's message committed", func(s api.Status) bool { return s.Ready && int(s.Position) == sent+1 })
	expectValue(t, c, "door", "open")
	c.AwaitEqualDigests()
	if log := island.Log(); !strings.Contains(log, "installed a snapshot") || strings.Contains(log, diskIsFull) {
		t.Errorf("want a snapshot and no full disk in the log:\n%s", log)
	}
}
