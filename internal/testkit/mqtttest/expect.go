package mqtttest

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/mochi-mqtt/server/v2/packets"
)

// Await returns the next packet, which must be of this kind. A PUBLISH that comes first is kept for a later call.
func (c *Client) Await(kind byte) (packets.Packet, error) {
	if kind == packets.Publish && len(c.deliveries) > 0 {
		pk := c.deliveries[0]
		c.deliveries = c.deliveries[1:]
		return pk, nil
	}
	for {
		pk, err := c.Read()
		switch got := pk.FixedHeader.Type; {
		case err != nil:
			return pk, fmt.Errorf("waiting for %s: %w", packets.PacketNames[kind], err)
		case got == kind:
			return pk, nil
		case got != packets.Publish:
			return pk, fmt.Errorf("waiting for %s: got %s, code %#x %q",
				packets.PacketNames[kind], packets.PacketNames[got], pk.ReasonCode, pk.Properties.ReasonString)
		}
		c.deliveries = append(c.deliveries, pk)
	}
}

// Expect is like Await, but fails the test on an error.
func (c *Client) Expect(kind byte) packets.Packet {
	c.t.Helper()
	pk, err := c.Await(kind)
	must(c.t, err)
	return pk
}

// ExpectNext is like Expect, but also fails the test if a PUBLISH comes first.
func (c *Client) ExpectNext(kind byte) packets.Packet {
	c.t.Helper()
	pk := c.Expect(kind)
	if kind != packets.Publish && len(c.deliveries) > 0 {
		c.t.Fatalf("got the delivery %.40q before %s", c.deliveries[0].Payload, packets.PacketNames[kind])
	}
	return pk
}

// ExpectAnswer expects a successful PUBACK, PUBREC, PUBREL or PUBCOMP for id.
func (c *Client) ExpectAnswer(kind byte, id uint16) {
	c.t.Helper()
	if pk := c.Expect(kind); pk.PacketID != id || pk.ReasonCode != 0 {
		c.t.Fatalf("got %s %d with code %#x, want %d", packets.PacketNames[kind], pk.PacketID, pk.ReasonCode, id)
	}
}

// ExpectPayloads expects exactly these payloads next, and acknowledges them. To show that nothing else was delivered,
// end the list with a message that was published last.
func (c *Client) ExpectPayloads(want ...string) {
	c.t.Helper()
	var got []string
	for range want {
		got = append(got, string(c.Receive().Payload))
		if !slices.Equal(got, want[:len(got)]) {
			c.t.Fatalf("received %q, want %q", got, want)
		}
	}
}

// Delivery has the fields of a delivery that tests compare.
type Delivery struct {
	Payload     string
	QoS         byte
	Retain, Dup bool
}

// ExpectDeliveries expects these deliveries next, and does not acknowledge them.
func (c *Client) ExpectDeliveries(want ...Delivery) []packets.Packet {
	c.t.Helper()
	deliveries := make([]packets.Packet, len(want))
	for i := range want {
		pk := c.Expect(packets.Publish)
		h := pk.FixedHeader
		if got := (Delivery{string(pk.Payload), h.Qos, h.Retain, h.Dup}); got != want[i] {
			c.t.Fatalf("delivery %d on %s is %+v, want %+v", i, pk.TopicName, got, want[i])
		}
		deliveries[i] = pk
	}
	return deliveries
}

// ExpectEnd expects the broker to close the connection. The only packet before that must be a DISCONNECT with this
// code, or none under MQTT 3, where a broker sends no DISCONNECT.
func (c *Client) ExpectEnd(code byte) {
	c.t.Helper()
	var got, want []string
	for _, pk := range c.ExpectClosed() {
		got = append(got, fmt.Sprintf("%s %#x", packets.PacketNames[pk.FixedHeader.Type], pk.ReasonCode))
	}
	if c.version == 5 {
		want = []string{fmt.Sprintf("Disconnect %#x", code)}
	}
	if !slices.Equal(got, want) {
		c.t.Fatalf("the connection ended with %q, want %q", got, want)
	}
}

// ExpectClosed reads until the broker closes the connection, and returns the packets that it read.
func (c *Client) ExpectClosed() []packets.Packet {
	c.t.Helper()
	defer c.Close()
	var last []packets.Packet
	for {
		pk, err := c.Read()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			c.t.Fatal("the broker did not close the connection")
		} else if err != nil {
			return last
		}
		last = append(last, pk)
	}
}
