package clustertest_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// BenchmarkSlowLinks runs the fan-in load, and single messages, with no delay between the nodes
// and with 20 ms each way. Both use the build with faults, so both pay for its relay.
func BenchmarkSlowLinks(b *testing.B) {
	for _, delay := range []time.Duration{0, 20 * time.Millisecond} {
		b.Run(delay.String(), func(b *testing.B) {
			c := testcluster.Start(b, testcluster.Options{Nodes: 3, Faults: true, Delay: delay})
			measureLatency(b, c).report(b, "latency")
			for _, load := range []struct{ window, messages int }{{16, 80_000}, {256, 400_000}} {
				f := figures{}
				for range growthRounds {
					fanInLoad(load.window, load.messages / *growthDivisor).run(b, c).addTo(f)
				}
				f.report(b, fmt.Sprint("window-", load.window))
			}
		})
	}
}

// measureLatency times one message after another, to its PUBACK and to its delivery on a follower.
func measureLatency(b *testing.B, c *testcluster.Cluster) figures {
	const messages = 21
	leader, f := c.Leader(), figures{}
	followers := c.Running(leader)
	subscriber := mqtttest.Connect(b, followers[1].MQTT, mqtttest.Options{ID: "subscriber"})
	subscriber.Subscribe(mqtttest.Filter("single"))
	for _, from := range []role{leading, following} {
		publisher := mqtttest.Connect(b, from.in(c).MQTT, mqtttest.Options{ID: string(from)})
		for range messages {
			began := time.Now()
			publisher.Publish(mqtttest.Message("single", smallPayload))
			f.add(string(from)+"-puback-ms", inMillis(time.Since(began)))
			subscriber.Receive()
			f.add(string(from)+"-delivery-ms", inMillis(time.Since(began)))
		}
		publisher.Disconnect()
	}
	subscriber.Disconnect()
	return f
}
