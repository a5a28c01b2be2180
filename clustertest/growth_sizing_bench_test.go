package clustertest_test

import (
	"path/filepath"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// BenchmarkSizing reports what one item of each kind takes on a node's disk, and how much of
// that retention counts. The payloads are 64 bytes.
func BenchmarkSizing(b *testing.B) {
	for _, kind := range []struct {
		name  string
		items int
		add   func(b *testing.B, c *testcluster.Cluster, from, to int)
	}{
		{"session", 30_000, leaveSessions},
		{"retained", 300_000, retainValues},
		{"message", 500_000, func(b *testing.B, c *testcluster.Cluster, from, to int) {
			spreadLoad{publishers: 6, window: 512, messages: to - from, message: func(_, n int) packets.Packet {
				return mqtttest.Message(deviceName(n%10_000)+"/state", smallPayload)
			}}.run(b, c)
		}},
	} {
		c, items := testcluster.Start(b, testcluster.Options{Nodes: 1}), kind.items / *growthDivisor
		node, f := c.Nodes[0], figures{}
		kind.add(b, c, 0, items)
		f.add("counted-B/item", float64(status(b, node).Retention.LogBytes)/float64(items))
		node.Stop()
		node.Start() // moves Pebble's own log into its tables
		c.AwaitSettled()
		f.add("restarted-private-MiB", float64(node.PrivateMemory())/limits.MiB)
		node.Stop()
		f.add("log-B/item", float64(diskUse(logDir(node)))/float64(items))
		f.add("tables-B/item", float64(tableBytes(b, node))/float64(items))
		f.report(b, kind.name)
	}
}

func tableBytes(b *testing.B, n *testcluster.Node) (bytes int64) {
	tables, err := filepath.Glob(filepath.Join(n.DataDir(), "store", "current", "tables", "*.sst"))
	check(b, err)
	for _, path := range tables {
		bytes += diskUse(path) // A compaction may have removed the table meanwhile.
	}
	return bytes
}
