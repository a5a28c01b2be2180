package clustertest_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

const (
	growthRounds = 3
	// growthMessages of 256 bytes fill the Raft log between two snapshots twice.
	growthMessages = 250_000
)

// growth is one way in which a cluster's state gets large.
type growth struct {
	// size is how many items there are at first.
	size int
	// add brings their number up from from to to.
	add func(b *testing.B, c *testcluster.Cluster, from, to int)
	// touch, if set, is a message that concerns one item.
	touch func(item int) packets.Packet
}

// BenchmarkGrowthRetained has 100,000 retained values of 64 bytes, and then a million.
func BenchmarkGrowthRetained(b *testing.B) {
	growth{size: 100_000, add: retainValues, touch: deviceState}.run(b)
}

var smallPayload = strings.Repeat("x", 64)

func deviceState(item int) packets.Packet {
	return mqtttest.Retained(deviceName(item)+"/state", smallPayload)
}

func retainValues(b *testing.B, c *testcluster.Cluster, from, to int) {
	spreadLoad{publishers: 6, window: 512, messages: to - from, message: func(_, n int) packets.Packet {
		return deviceState(from + n)
	}}.run(b, c)
}

// BenchmarkGrowthSessions has 10,000 offline sessions with a subscription each, and then 100,000.
func BenchmarkGrowthSessions(b *testing.B) {
	growth{size: 10_000, add: leaveSessions, touch: func(item int) packets.Packet {
		return mqtttest.Message(commandTopic(item), smallPayload)
	}}.run(b)
}

// BenchmarkGrowthLog has a log of 1 GB, in messages of 50,000 bytes on 1,000 topics, and then of
// 10 GB. It needs 35 GB of disk.
func BenchmarkGrowthLog(b *testing.B) {
	payload := make([]byte, 50_000)
	growth{size: 20_000, add: func(b *testing.B, c *testcluster.Cluster, from, to int) {
		spreadLoad{publishers: 3, window: 64, messages: to - from, message: func(_, n int) packets.Packet {
			pk := mqtttest.Message(deviceName(n%1000)+"/image", "")
			pk.Payload = payload
			return pk
		}}.run(b, c)
	}}.run(b)
}

// deviceName scatters the numbers, as serial numbers are scattered: keys that arrive in
// order would be too kind to the store.
func deviceName(item int) string { return fmt.Sprintf("device-%08x", uint32(item)*0x9e3779b1) }

func commandTopic(item int) string { return deviceName(item) + "/command" }

func (g growth) run(b *testing.B) {
	// Only the debug log tells of snapshots. It has no line for a message or a connection.
	// The longest log would just reach the default retention size, and it alone would pay for sweeps.
	flags := []string{"--log-level", "debug", "--retention-size", "20GiB"}
	c := testcluster.Start(b, testcluster.Options{Nodes: 3, Flags: flags, QuietLogs: true})
	items, messages := 0, growthMessages / *growthDivisor
	for _, times := range []int{1, 10} {
		name, had := strconv.Itoa(times)+"x/", items
		items = times * g.size / *growthDivisor
		began, cpu := time.Now(), c.CPU()
		g.add(b, c, had, items)
		added, adding := float64(items-had), figures{}
		adding.add("items/s", added/time.Since(began).Seconds())
		adding.add("cpu-µs/item", inMicros(c.CPU()-cpu)/added)
		adding.report(b, name+"add")

		measureLoad(b, c, fanInLoad(16, messages)).report(b, name+"fan-in")
		if g.touch != nil {
			measureLoad(b, c, spreadLoad{publishers: 100, window: 16, messages: messages / 2, message: func(int, int) packets.Packet {
				return g.touch(rand.IntN(items))
			}}).report(b, name+"scattered")
		}
		measureRestarts(b, c, fanInLoad(16, messages/5)).report(b, name+"restart")
	}
}

func measureLoad(b *testing.B, c *testcluster.Cluster, load spreadLoad) figures {
	snapshots := func() int { return strings.Count(c.Leader().Log(), "snapshot complete") }
	f, before := figures{}, snapshots()
	for range growthRounds {
		load.run(b, c).addTo(f)
	}
	taken := snapshots() - before
	if taken == 0 && *growthDivisor == 1 {
		b.Error("the load met no snapshot")
	}
	f.add("snapshots", float64(taken))
	return f
}

// measureRestarts ends a follower just after a load, so that a kill leaves work to do again.
func measureRestarts(b *testing.B, c *testcluster.Cluster, load spreadLoad) figures {
	f := figures{}
	for range growthRounds {
		node := following.in(c)
		load.run(b, c)
		node.Kill()
		f.add("after-kill-ms", inMillis(timeToReady(b, node)))
		c.AwaitSettled()
		node.Stop()
		f.add("after-term-ms", inMillis(timeToReady(b, node)))
		f.add("private-MiB", float64(node.PrivateMemory())/limits.MiB)
		c.AwaitSettled()
	}
	return f
}

// timeToReady asks for itself, since Start and eventually back off too far to time anything.
func timeToReady(b *testing.B, n *testcluster.Node) time.Duration {
	ctx, cancel := context.WithTimeout(b.Context(), eventually.Timeout)
	defer cancel()
	began, ready := time.Now(), make(chan time.Duration, 1)
	go func() {
		defer close(ready)
		for wake.Sleep(ctx, 2*time.Millisecond) {
			if s, err := api.Get[api.Status](ctx, n.URL("/v1/status")); err == nil && s.Ready {
				ready <- time.Since(began)
				return
			}
		}
	}()
	n.Start()
	took, ok := <-ready
	if !ok {
		b.Fatalf("%s did not get ready", n.Name)
	}
	return took
}
