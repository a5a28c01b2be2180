package clustertest_test

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// BenchmarkFailover reports the time from the leader's death to a PUBACK on a follower, while another client keeps the
// followers' logs apart. It fails past its limit, or if the election takes two rounds. Run it with -benchtime=30x.
func BenchmarkFailover(b *testing.B) {
	for _, test := range []struct {
		fate  string
		nodes int
		limit time.Duration
	}{
		{"killed", 3, 300 * time.Millisecond},
		{"killed", 5, 300 * time.Millisecond},
		{"restarted", 3, 300 * time.Millisecond},
		{"frozen", 3, 1500 * time.Millisecond},
	} {
		b.Run(test.fate+" of "+strconv.Itoa(test.nodes), func(b *testing.B) {
			c := testcluster.Start(b, testcluster.Options{Nodes: test.nodes})
			awaitWatches(b, c)
			taken := samples{}
			for b.Loop() {
				leader := c.Leader()
				followers := c.Running(leader)
				stop := keepBusy(b, followers[:1], 1)
				device := mqtttest.Connect(b, followers[1].MQTT, mqtttest.Options{ID: "device"})
				check(b, device.Stream(100, 1, numbered("t")))
				term, began := status(b, leader).Term, time.Now()
				if test.fate == "frozen" { // as when a machine is cut off: no connection closes
					leader.Freeze()
				} else {
					leader.Kill()
				}
				var publishing errgroup.Group
				publishing.Go(func() error {
					defer func() { taken["puback"] = append(taken["puback"], time.Since(began)) }()
					return device.Stream(1, 1, numbered("t"))
				})
				if test.fate == "restarted" {
					leader.Start()
				}
				check(b, publishing.Wait())
				stop()
				if now := status(b, followers[1]).Term; now != term+1 {
					b.Errorf("the term went from %d to %d", term, now)
				}
				if device.Disconnect(); test.fate == "frozen" {
					leader.Kill()
				}
				if test.fate != "restarted" {
					leader.Start()
				}
				c.AwaitSettled()
			}
			if taken.report(b); slices.Max(taken["puback"]) > test.limit {
				b.Errorf("acknowledgements paused for %v", slices.Max(taken["puback"]))
			}
		})
	}
}

// BenchmarkReturn reports the time from a node's start to its first PUBACK, after an outage that
// takes Raft's back-off to its limit. Run it with -benchtime=5x.
func BenchmarkReturn(b *testing.B) {
	const outage = 25 * time.Second
	c := testcluster.Start(b, testcluster.Options{Nodes: 3})
	taken := samples{}
	for b.Loop() {
		leader := c.Leader()
		victim := c.Running(leader)[0]
		victim.Kill()
		steady := mqtttest.Connect(b, leader.MQTT, mqtttest.Options{ID: "steady"})
		for began := time.Now(); time.Since(began) < outage; time.Sleep(10 * time.Millisecond) {
			check(b, steady.Stream(10, 10, numbered("t")))
		}
		began := time.Now()
		victim.Start()
		mqtttest.Connect(b, victim.MQTT, mqtttest.Options{ID: "device"}).Publish(mqtttest.Message("t", "back"))
		taken["puback"] = append(taken["puback"], time.Since(began))
	}
	taken.report(b)
}

// BenchmarkBusyCluster saturates three nodes for ten seconds an iteration, and fails if they hold an election.
func BenchmarkBusyCluster(b *testing.B) {
	c := testcluster.Start(b, testcluster.Options{Nodes: 3, Flags: []string{"--retention-size", "1GiB"}})
	leader := c.Leader()
	before := status(b, leader)
	stop := keepBusy(b, c.Nodes, 32)
	for b.Loop() {
		time.Sleep(10 * time.Second)
	}
	stop()
	after := status(b, leader)
	b.ReportMetric(float64(after.Position-before.Position)/b.Elapsed().Seconds(), "msg/s")
	if b.ReportMetric(0, "ns/op"); after.Term != before.Term {
		b.Errorf("the term went from %d to %d", before.Term, after.Term)
	}
}

// keepBusy has clients on each node publish as fast as they are acknowledged.
func keepBusy(b *testing.B, nodes []*testcluster.Node, clients int) (stop func()) {
	ctx, cancel := context.WithCancel(b.Context())
	var load errgroup.Group
	for i := range clients * len(nodes) {
		id := "busy/" + strconv.Itoa(i)
		client := mqtttest.Connect(b, nodes[i%len(nodes)].MQTT, mqtttest.Options{ID: id})
		message := mqtttest.Message(id, string(make([]byte, 256)))
		load.Go(func() (err error) {
			defer client.Close()
			for err == nil && ctx.Err() == nil {
				err = client.Stream(256, 64, func(int) packets.Packet { return message })
			}
			return err
		})
	}
	return func() { cancel(); check(b, load.Wait()) }
}
