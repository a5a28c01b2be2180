package clustertest_test

import (
	"bytes"
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

const (
	stalledConnections = 5000
	// Each holds its buffers and a window of deliveries without their payloads, which QoS 2 has
	// in its outbox and in the store too. The garbage collector doubles that.
	stallBound, stallBoundQoS2 = 1536 * limits.MiB, 2560 * limits.MiB
	// stallTime is longer than a CONNECT may take.
	stallTime = 15 * time.Second
)

// stallKind is one way in which a crowd of connections stalls.
type stallKind struct {
	name string
	// filter is subscribed to. Without one, the client connects only if connects is set.
	filter   packets.Subscription
	connects bool
	// half is the start of a packet that is never finished.
	half []byte
	// count messages of size bytes are published for the crowd: before it comes, if it replays.
	count, size int
}

// halfPacket claims size bytes and has the first 64 KiB.
func halfPacket(kind byte, size int, start string) []byte {
	var b bytes.Buffer
	(&packets.FixedHeader{Type: kind, Remaining: size}).Encode(&b)
	b.WriteString(start)
	return append(b.Bytes(), make([]byte, 64*limits.KiB)...)
}

// BenchmarkStalled has 5,000 connections stall on one node, while a healthy pair sends one
// message after another, every hundredth of 1 MiB. It fails if the pair misses one, or if
// the node's memory passes the stated bound. It needs 12,000 open files.
func BenchmarkStalled(b *testing.B) {
	for _, kind := range []stallKind{
		{name: "idle", connects: true},
		{name: "in-connect", half: halfPacket(packets.Connect, 500*limits.KiB, "\x00\x04MQTT\x04")},
		{name: "in-publish", connects: true, half: halfPacket(packets.Publish, 15*limits.MiB, "\x00\x01t")},
		{name: "unread-qos0", filter: packets.Subscription{Filter: "flood"}, count: 8192, size: limits.KiB},
		{name: "unread-qos1", filter: mqtttest.Filter("flood"), count: 8192, size: limits.KiB},
		{name: "unread-qos2", filter: packets.Subscription{Filter: "flood", Qos: 2}, count: 4096, size: limits.KiB},
		{name: "unread-large", filter: mqtttest.Filter("flood"), count: 16, size: 8 * limits.MiB},
		{name: "unread-replay", filter: mqtttest.Filter("$replay/from=earliest/flood"), count: 8192, size: limits.KiB},
	} {
		b.Run(kind.name, kind.run)
	}
}

func (k stallKind) run(b *testing.B) {
	c := testcluster.Start(b, testcluster.Options{Nodes: 1, Flags: []string{"--max-replays", strconv.Itoa(stalledConnections)}})
	addr := c.Nodes[0].MQTT
	flooder, message := mqtttest.Connect(b, addr, mqtttest.Options{ID: "flooder"}), mqtttest.Message("flood", strings.Repeat("x", k.size))
	message.FixedHeader.Qos = max(1, k.filter.Qos)
	flood := func() error { return flooder.Stream(k.count, 64, func(int) packets.Packet { return message }) }
	if strings.HasPrefix(k.filter.Filter, "$replay/") {
		check(b, flood())
	}
	for i := range stalledConnections {
		k.join(b, addr, i)
	}
	flooded := make(chan error, 1)
	go func() { flooded <- flood() }()

	sender, receiver := mqtttest.Connect(b, addr, mqtttest.Options{ID: "sender"}), mqtttest.Connect(b, addr, mqtttest.Options{ID: "receiver"})
	receiver.Subscribe(mqtttest.Filter("healthy"))
	var took []time.Duration
	_, memory := peaks(b, c, func() (err error) {
		took, err = timeMessages(sender, receiver)
		return cmp.Or(err, <-flooded)
	})
	slices.Sort(took)
	b.ReportMetric(float64(memory)/limits.MiB, "memory-MiB")
	b.ReportMetric(float64(len(took)), "messages")
	b.ReportMetric(took[len(took)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(took[len(took)-1].Seconds()*1000, "max-ms")
	bound := int64(stallBound)
	if k.filter.Qos == 2 {
		bound = stallBoundQoS2
	}
	if memory > bound {
		b.Errorf("the node took %d MiB, over the bound of %d MiB", memory/limits.MiB, bound/limits.MiB)
	}
}

func (k stallKind) join(b *testing.B, addr string, i int) {
	socket := mqtttest.Dial(b, "mqtt", addr, nil)
	check(b, socket.(*net.TCPConn).SetReadBuffer(4*limits.KiB))
	client := mqtttest.NewClient(b, socket, 0)
	if k.connects || k.filter.Filter != "" {
		client.Queue(mqtttest.ConnectPacket(mqtttest.Options{ID: "stalled" + strconv.Itoa(i), Persistent: k.filter.Qos == 2}))
		client.Expect(packets.Connack)
	}
	if k.filter.Filter != "" && client.Subscribe(k.filter)[0] != k.filter.Qos {
		b.Fatal("the subscription was refused")
	}
	go func() { _, _ = socket.Write(k.half) }() // the node may stop reading, or close
}

// timeMessages returns how long each message took to arrive.
func timeMessages(sender, receiver *mqtttest.Client) (took []time.Duration, _ error) {
	for start := time.Now(); time.Since(start) < stallTime; {
		payload, began := strconv.Itoa(len(took)), time.Now()
		if len(took)%100 == 99 {
			payload += strings.Repeat(" ", limits.MiB)
		}
		if err := sender.Stream(1, 1, func(int) packets.Packet { return mqtttest.Message("healthy", payload) }); err != nil {
			return nil, err
		}
		pk, err := receiver.Await(packets.Publish)
		if err != nil || string(pk.Payload) != payload {
			return nil, cmp.Or(err, fmt.Errorf("message %d arrived as %.20q", len(took), pk.Payload))
		}
		receiver.Ack(pk)
		took = append(took, time.Since(began))
	}
	return took, nil
}
