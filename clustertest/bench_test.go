package clustertest_test

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// BenchmarkFanIn has 100 publishers, spread over three nodes, send 256 bytes at
// QoS 1 with a window of 16 to one persistent subscriber on a follower. The clock
// stops when the subscriber has every message, each publisher's in order.
func BenchmarkFanIn(b *testing.B) {
	for _, ack := range []string{"quorum", "local"} {
		b.Run(ack, func(b *testing.B) { fanIn(b, ack) })
	}
}

func fanIn(b *testing.B, ack string) {
	const publishers, window, size = 100, 16, 256
	c := testcluster.Start(b, testcluster.Options{Nodes: 3, Flags: []string{"--ack", ack}})
	subscriber := mqtttest.Connect(b, c.Running(c.Leader())[0].MQTT, mqtttest.Options{ID: "backend", Persistent: true})
	subscriber.Subscribe(mqtttest.Filter("fleet/#"))
	clients := make([]*mqtttest.Client, publishers)
	for i := range clients {
		clients[i] = mqtttest.Connect(b, c.Nodes[i%len(c.Nodes)].MQTT, mqtttest.Options{ID: "device" + strconv.Itoa(i)})
	}
	each := (b.N + publishers - 1) / publishers

	b.ResetTimer()
	if err := runFanIn(clients, subscriber, each, window, size); err != nil {
		b.Fatal(err)
	}
	b.StopTimer()
	b.ReportMetric(float64(each*publishers)/b.Elapsed().Seconds(), "msg/s")
}

// runFanIn has each client publish so many messages, and wants the subscriber to get each one's in order.
func runFanIn(clients []*mqtttest.Client, subscriber *mqtttest.Client, each, window, size int) error {
	var load errgroup.Group
	for i, client := range clients {
		message := mqtttest.Message("fleet/"+strconv.Itoa(i), string(make([]byte, size)))
		message.Payload[0] = byte(i)
		load.Go(func() error {
			return client.Stream(each, window, func(n int) packets.Packet {
				binary.BigEndian.PutUint32(message.Payload[1:], uint32(n))
				return message
			})
		})
	}
	load.Go(func() error {
		next := make([]uint32, len(clients))
		for range each * len(clients) {
			pk, err := subscriber.Await(packets.Publish)
			if err != nil {
				return err
			}
			from, n := pk.Payload[0], binary.BigEndian.Uint32(pk.Payload[1:])
			if n != next[from] {
				return fmt.Errorf("publisher %d: got message %d, want %d", from, n, next[from])
			}
			next[from]++
			subscriber.Ack(pk)
		}
		return nil
	})
	return load.Wait()
}
