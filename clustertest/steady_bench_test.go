package clustertest_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// BenchmarkSteadyLoad publishes b.N messages, many times the retention size. It reports
// the most disk and memory of any node in each quarter, and fails past the stated bound.
func BenchmarkSteadyLoad(b *testing.B) {
	const (
		size  = 64 * limits.MiB
		bound = size*3/2 + 256*limits.MiB
	)
	for _, load := range []struct {
		name            string
		topics, payload int
	}{{"fleet", 10_000, 256}, {"new-topics", 1 << 62, 64}} {
		b.Run(load.name, func(b *testing.B) {
			c := testcluster.Start(b, testcluster.Options{Nodes: 3, Flags: []string{"--retention-size", fmt.Sprint(size)}})
			backend := mqtttest.Connect(b, c.Nodes[0].MQTT, mqtttest.Options{ID: "asleep", Persistent: true})
			backend.Subscribe(mqtttest.Filter("fleet/#"))
			backend.Disconnect()
			payload, each := strings.Repeat("x", load.payload), b.N/4/len(c.Nodes)
			b.ResetTimer()
			for quarter := range 4 {
				var publishers errgroup.Group
				for i, n := range c.Nodes {
					client, first := mqtttest.Connect(b, n.MQTT, mqtttest.Options{ID: n.Name}), (quarter*len(c.Nodes)+i)*each
					publishers.Go(func() error {
						return client.Stream(each, 512, func(j int) packets.Packet {
							return mqtttest.Message(fmt.Sprintf("fleet/%d/position", (first+j)%load.topics), payload)
						})
					})
				}
				disk, memory := peaks(b, c, publishers.Wait)
				b.ReportMetric(float64(disk)/limits.MiB, fmt.Sprintf("disk-MiB-q%d", quarter+1))
				b.ReportMetric(float64(memory)/limits.MiB, fmt.Sprintf("memory-MiB-q%d", quarter+1))
				if disk > bound {
					b.Errorf("a node took %d MiB of disk, over the bound of %d MiB", disk/limits.MiB, bound/limits.MiB)
				}
			}
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s")
		})
	}
}

// peaks samples every node while work runs.
func peaks(b *testing.B, c *testcluster.Cluster, work func() error) (disk, memory int64) {
	done := make(chan error)
	go func() { done <- work() }()
	for sample := time.Tick(100 * time.Millisecond); ; {
		select {
		case err := <-done:
			check(b, err)
			return disk, memory
		case <-sample:
			for _, n := range c.Nodes {
				disk, memory = max(disk, diskUse(n.DataDir())), max(memory, n.Memory())
			}
		}
	}
}
