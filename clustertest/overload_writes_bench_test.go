package clustertest_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

const floodTime = 3 * time.Second

// writeFlood is clients that each write one run of packets again and again, as fast as the node reads.
type writeFlood struct {
	clients int
	on      role
	ack     string
	// subscribers are all on another node.
	subscribers int
	// run makes a client's packets.
	run func(topic string) []packets.Packet
}

func publishes(qos byte) func(string) []packets.Packet {
	return func(topic string) (run []packets.Packet) {
		for id := range uint16(64) {
			pk := mqtttest.Message(topic, strings.Repeat("x", 256))
			pk.FixedHeader.Qos, pk.PacketID = qos, id+1
			if run = append(run, pk); qos == 2 {
				run = append(run, mqtttest.AckPacket(packets.Pubrel, id+1))
			}
		}
		return run
	}
}

func releases(string) (run []packets.Packet) {
	for id := range uint16(1024) {
		run = append(run, mqtttest.AckPacket(packets.Pubrel, id+1))
	}
	return run
}

func subscriptionChanges(topic string) []packets.Packet {
	filters := make([]packets.Subscription, limits.Filters)
	for i := range filters {
		filters[i] = mqtttest.Filter(topic + "/" + strconv.Itoa(i))
	}
	subscribe := mqtttest.SubscribePacket(filters...)
	subscribe.PacketID = 1
	return []packets.Packet{subscribe, {FixedHeader: packets.FixedHeader{Type: packets.Unsubscribe, Qos: 1}, PacketID: 2, Filters: filters}}
}

// BenchmarkOverloadFlood has clients write as fast as they are read, and never wait for an answer.
// It fails unless every publish is logged. Run it with -benchtime=1x. It needs 6,000 open files.
func BenchmarkOverloadFlood(b *testing.B) {
	for _, c := range []struct {
		name string
		writeFlood
	}{
		{"qos0-leader", writeFlood{1, leading, "quorum", 0, publishes(0)}},
		{"qos0-follower", writeFlood{1, following, "quorum", 0, publishes(0)}},
		{"qos0-subscriber", writeFlood{1, leading, "quorum", 1, publishes(0)}},
		{"qos0-1000-subscribers", writeFlood{1, leading, "quorum", 1000, publishes(0)}},
		{"qos0-5000-subscribers", writeFlood{1, leading, "quorum", 5000, publishes(0)}},
		{"qos0-local", writeFlood{1, following, "local", 0, publishes(0)}},
		{"qos0-10", writeFlood{10, leading, "quorum", 0, publishes(0)}},
		{"qos0-100", writeFlood{100, following, "quorum", 1, publishes(0)}},
		{"qos1", writeFlood{1, following, "quorum", 0, publishes(1)}},
		{"qos2", writeFlood{1, following, "quorum", 0, publishes(2)}},
		{"pubrel", writeFlood{1, following, "quorum", 0, releases}},
		{"subscribe", writeFlood{1, following, "quorum", 0, subscriptionChanges}},
	} {
		b.Run(c.name, c.measure)
	}
}

func (f writeFlood) measure(b *testing.B) {
	c := testcluster.Start(b, testcluster.Options{Nodes: 3, Flags: []string{"--ack", f.ack}})
	node := f.on.in(c)
	for i := range f.subscribers {
		socket := rawClient(b, c.Running(node)[0], mqtttest.Options{ID: deviceName(i)}, packets.Subscription{Filter: "flood/#"})()
		go func() { _, _ = io.Copy(io.Discard, socket) }() // It ends when the benchmark closes the socket.
	}
	var (
		sent, published atomic.Int64
		writers         []func(context.Context) error
	)
	for i := range f.clients {
		topic := "flood/" + strconv.Itoa(i)
		socket, run := rawClient(b, node, mqtttest.Options{ID: topic})(), f.run(topic)
		encoded := encodePackets(b, run)
		writers = append(writers, func(ctx context.Context) error {
			runs, err := writeRuns(ctx, socket, encoded)
			for _, pk := range run {
				if sent.Add(runs); pk.FixedHeader.Type == packets.Publish {
					published.Add(runs)
				}
			}
			return err
		})
	}
	before := status(b, node).Position
	withBystanders(b, c, func() error {
		ctx, stop := context.WithTimeout(b.Context(), floodTime)
		defer stop()
		began, load := time.Now(), new(errgroup.Group)
		for _, write := range writers {
			load.Go(func() error { return write(ctx) })
		}
		err := load.Wait()
		b.ReportMetric(float64(sent.Load())/time.Since(began).Seconds(), "packets/s")
		return err
	})
	awaitShipped(b, c.Nodes...)
	// The bystanders publish too, so this is a lower bound.
	if logged := int64(status(b, node).Position - before); logged < published.Load() {
		b.Errorf("%d of %d publishes are logged", logged, published.Load())
	}
}

// rawClient starts to connect and subscribe. ready waits for the answers, and returns the socket. Its
// send buffer is small, so that a flood ends soon after its last write.
func rawClient(b *testing.B, n *testcluster.Node, options mqtttest.Options, filters ...packets.Subscription) (ready func() net.Conn) {
	socket := mqtttest.Dial(b, "mqtt", n.MQTT, nil)
	check(b, socket.(*net.TCPConn).SetWriteBuffer(64*limits.KiB))
	client := mqtttest.NewClient(b, socket, options.Version)
	if client.Queue(mqtttest.ConnectPacket(options)); len(filters) > 0 {
		client.QueueWithID(mqtttest.SubscribePacket(filters...))
	}
	check(b, client.Flush())
	return func() net.Conn {
		if client.Expect(packets.Connack); len(filters) > 0 {
			client.Expect(packets.Suback)
		}
		check(b, socket.SetReadDeadline(time.Time{}))
		return socket
	}
}

func encodePackets(b *testing.B, run []packets.Packet) []byte {
	var out bytes.Buffer
	for _, pk := range run {
		pk.ProtocolVersion = 4
		check(b, map[byte]func(*bytes.Buffer) error{
			packets.Publish: pk.PublishEncode, packets.Pubrel: pk.PubrelEncode,
			packets.Subscribe: pk.SubscribeEncode, packets.Unsubscribe: pk.UnsubscribeEncode,
		}[pk.FixedHeader.Type](&out))
	}
	return out.Bytes()
}

// writeRuns writes until ctx ends, and returns once the node has read it all.
func writeRuns(ctx context.Context, socket net.Conn, run []byte) (runs int64, err error) {
	var answers errgroup.Group
	answers.Go(func() error {
		_, err := io.Copy(io.Discard, socket)
		return err
	})
	for ; err == nil && ctx.Err() == nil; runs++ {
		_, err = socket.Write(run)
	}
	if err == nil {
		_, err = socket.Write([]byte{packets.Disconnect << 4, 0})
	}
	if err != nil {
		return runs, fmt.Errorf("a flooding client was dropped: %w", err)
	}
	return runs, answers.Wait()
}

// BenchmarkOverloadProgress has persistent sessions on one node hold nearly a full window of
// deliveries each. Every further message makes them all report their progress, and at the end they all
// drop their connections at once. Run it with -benchtime=1x. It needs 11,000 open files.
func BenchmarkOverloadProgress(b *testing.B) {
	b.Run("usual", func(b *testing.B) { progressLoad(b, 1000) })
	b.Run("ten-times", func(b *testing.B) { progressLoad(b, 10_000) })
}

func progressLoad(b *testing.B, sessions int) {
	const more, every = 6, 500 * time.Millisecond
	c := testcluster.Start(b, testcluster.Options{Nodes: 3})
	node := following.in(c)
	var sockets []net.Conn
	for len(sockets) < sessions {
		connecting := make([]func() net.Conn, 100)
		for i := range connecting {
			options := mqtttest.Options{ID: deviceName(len(sockets) + i), Version: 5, Persistent: true}
			options.Properties.ReceiveMaximum = limits.Window
			connecting[i] = rawClient(b, node, options, mqtttest.Filter("n"))
		}
		for _, ready := range connecting {
			sockets = append(sockets, ready())
		}
	}
	message := mqtttest.Message("n", "")
	const size = 8 // of its PUBLISH under MQTT 5
	receive := func(messages int64) error {
		for i, socket := range sockets {
			_ = socket.SetReadDeadline(time.Now().Add(eventually.Timeout)) // If that fails, so does the read.
			if _, err := io.CopyN(io.Discard, socket, messages*size); err != nil {
				return fmt.Errorf("session %d was dropped: %w", i, err)
			}
		}
		return nil
	}
	publisher := mqtttest.Connect(b, node.MQTT, mqtttest.Options{ID: "publisher"})
	check(b, publisher.Stream(limits.Window-more, limits.Window, func(int) packets.Packet { return message }))
	check(b, receive(limits.Window-more))
	awaitQuiet(b, c)
	withBystanders(b, c, func() error {
		for range more {
			if err := publisher.Stream(1, 1, func(int) packets.Packet { return message }); err != nil {
				return err
			}
			wake.Sleep(b.Context(), every)
		}
		if err := receive(more); err != nil {
			return err
		}
		for _, socket := range sockets {
			_ = socket.Close()
		}
		wake.Sleep(b.Context(), floodTime)
		return nil
	})
	publisher.Disconnect()
	awaitNoConnections(b, c)
}
