package clustertest_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// BenchmarkOverloadCompaction runs fan-in for long enough that every node trims its Raft log several
// times. It fails unless the subscriber gets every message, and each publisher's in order.
func BenchmarkOverloadCompaction(b *testing.B) {
	const publishers, window, snapshots = 100, 16, limits.TrailingSnapshots + 5
	for _, size := range []int{256, 2560} {
		b.Run(fmt.Sprintf("%dB", size), func(b *testing.B) {
			c := testcluster.Start(b, testcluster.Options{Nodes: 3})
			subscriber := mqtttest.Connect(b, c.Running(c.Leader())[0].MQTT, mqtttest.Options{ID: "backend", Persistent: true})
			subscriber.Subscribe(mqtttest.Filter("fleet/#"))
			each := snapshots * limits.SnapshotBytes / size / publishers
			var clients [publishers]*mqtttest.Client
			for i := range clients {
				clients[i] = mqtttest.Connect(b, c.Nodes[i%len(c.Nodes)].MQTT, mqtttest.Options{ID: "device" + strconv.Itoa(i)})
			}
			withBystanders(b, c, func() error {
				began := time.Now()
				err := runFanIn(clients[:], subscriber, each, window, size)
				b.ReportMetric(float64(each*publishers)/time.Since(began).Seconds(), "msg/s")
				return err
			})
		})
	}
}
