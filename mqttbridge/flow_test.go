package mqttbridge_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/mqtttest"
)

func TestSlowSubscribersLoseNothingAndSlowNobody(t *testing.T) {
	// Far more than an inbox and the socket buffers of a client that does not read.
	const count, size = 2000, 8 * limits.KiB
	topic := unique()
	payload := func(i int) []byte { return bytes.Repeat(binary.BigEndian.AppendUint32(nil, uint32(i)), size/4) }
	receive := func(c *mqtttest.Client, from, to int) {
		t.Helper()
		for i := from; i < to; i++ {
			if got := c.Receive().Payload; !bytes.Equal(got, payload(i)) {
				t.Fatalf("got %d bytes that start %x, want message %d", len(got), got[:min(4, len(got))], i)
			}
		}
	}

	// The first two stall in the socket, the third in its window.
	atQoS0, atQoS1, healthy := visitor(t, 1, v311), visitor(t, 1, v311), visitor(t, 1, v5)
	narrow := mqtttest.Connect(t, nodes[1], mqtttest.Options{ID: unique(), Version: v5, Properties: packets.Properties{ReceiveMaximum: 10}})
	atQoS0.Subscribe(packets.Subscription{Filter: topic})
	for _, c := range []*mqtttest.Client{atQoS1, narrow, healthy} {
		c.Subscribe(mqtttest.Filter(topic))
	}
	pub, published := visitor(t, 0, v5), make(chan error, 1)
	stream := func(from, to int) {
		published <- pub.Stream(to-from, 32, func(i int) packets.Packet { return mqtttest.Message(topic, string(payload(from+i))) })
	}
	wait := func() {
		if err := <-published; err != nil {
			t.Fatal(err)
		}
	}
	go stream(0, count)
	receive(healthy, 0, count)
	wait()

	// They come back to the live queue while it is moving.
	const more = 100
	for i, c := range []*mqtttest.Client{atQoS0, atQoS1, narrow} {
		receive(c, 0, count-more)
		go stream(count+i*more, count+(i+1)*more)
		receive(c, count-more, count+(i+1)*more)
		wait()
	}
}

func TestMQTT_3_3_4_9_ReceiveMaximum(t *testing.T) {
	topic, o := unique(), device(v5)
	o.Properties.ReceiveMaximum = 3
	sub := mqtttest.Connect(t, nodes[1], o)
	sub.Subscribe(mqtttest.Filter(topic))
	publish(t, visitor(t, 0, v5), topic, "1", "2", "3", "4", "5")
	// A SUBACK follows a commit, by when anything that fitted the window would have come.
	expectWindowFull := func() {
		t.Helper()
		for range 2 {
			sub.QueueWithID(mqtttest.SubscribePacket(mqtttest.Filter(unique())))
			if pk, err := sub.Read(); err != nil || pk.FixedHeader.Type != packets.Suback {
				t.Fatalf("got %s %q (%v) with the window full", packets.PacketNames[pk.FixedHeader.Type], pk.Payload, err)
			}
		}
	}
	sent := expect(t, sub, fresh("1"), fresh("2"), fresh("3"))
	expectWindowFull()
	sub.Ack(sent[1])
	expect(t, sub, fresh("4"))
	expectWindowFull()
	sub.Disconnect()

	// What goes again obeys the new connection's limit.
	o.Properties.ReceiveMaximum = 1
	sub = resume(t, nodes[2], o)
	for _, want := range []seen{again("1"), again("3"), again("4"), fresh("5")} {
		sent = expect(t, sub, want)
		expectWindowFull()
		sub.Ack(sent[0])
	}
}

// sized is an MQTT 5 PUBLISH at QoS 1 of exactly size bytes.
func sized(t *testing.T, topic string, size int) packets.Packet {
	t.Helper()
	for length := size; length > 0; length-- {
		pk := mqtttest.Message(topic, strings.Repeat("x", length))
		pk.ProtocolVersion, pk.PacketID = v5, 1
		var encoded bytes.Buffer
		if err := pk.PublishEncode(&encoded); err == nil && encoded.Len() == size {
			return pk
		}
	}
	t.Fatalf("no packet has %d bytes", size)
	return packets.Packet{}
}

func TestMQTT_3_1_2_25_MessageOverTheClientsMaximumIsLeftOut(t *testing.T) {
	const limit = 200
	topic, o := unique(), device(v5)
	// With a window of one, a message left out would block the next if it stayed in flight.
	o.Properties = packets.Properties{MaximumPacketSize: limit, ReceiveMaximum: 1}
	sub, fits := mqtttest.Connect(t, nodes[1], o), sized(t, topic, limit)
	sub.Subscribe(mqtttest.Filter(topic))
	visitor(t, 0, v5).Publish(sized(t, topic, limit+1), fits, mqtttest.Message(topic, "last"))
	expect(t, sub, fresh(string(fits.Payload)))
	sub.Disconnect()

	o.Properties.MaximumPacketSize = limit - 1
	resume(t, nodes[2], o).ExpectPayloads("last")
}

func TestMQTT_3_2_2_15_PacketOverTheServersMaximumEndsTheConnection(t *testing.T) {
	topic, pub, sub := unique(), visitor(t, 0, v5), visitor(t, 1, v5)
	if got := pub.Connack.Properties.MaximumPacketSize; got != maxPacketSize {
		t.Fatalf("CONNACK has a Maximum Packet Size of %d, want %d", got, maxPacketSize)
	}
	sub.Subscribe(mqtttest.Filter(topic))
	largest := sized(t, topic, maxPacketSize)
	pub.Publish(largest)
	pub.QueueWithID(sized(t, topic, maxPacketSize+1))
	expectEnd(t, pub, v5, 0x95)

	publish(t, visitor(t, 0, v5), topic, "last")
	got := fmt.Sprint(len(sub.Receive().Payload), len(sub.Receive().Payload))
	if want := fmt.Sprint(len(largest.Payload), len("last")); got != want {
		t.Fatalf("received payloads of %s bytes, want %s", got, want)
	}
}
