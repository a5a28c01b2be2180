package mqtttest

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/mochi-mqtt/server/v2/packets"
)

// Await returns the next packet, which must be of this kind. Deliveries that come
// before it are kept for later.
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

// Expect is Await that fails the test.
func (c *Client) Expect(kind byte) packets.Packet {
	c.t.Helper()
	pk, err := c.Await(kind)
	must(c.t, err)
	return pk
}

// ExpectNext is Expect that lets no delivery come first.
func (c *Client) ExpectNext(kind byte) packets.Packet {
	c.t.Helper()
	pk := c.Expect(kind)
	if kind != packets.Publish && len(c.deliveries) > 0 {
		c.t.Fatalf("got the delivery %.40q before %s", c.deliveries[0].Payload, packets.PacketNames[kind])
	}
	return pk
}

// ExpectAnswer expects a PUBACK, PUBREC, PUBREL or PUBCOMP that says success.
func (c *Client) ExpectAnswer(kind byte, id uint16) {
	c.t.Helper()
	if pk := c.Expect(kind); pk.PacketID != id || pk.ReasonCode != 0 {
		c.t.Fatalf("got %s %d with code %#x, want %d", packets.PacketNames[kind], pk.PacketID, pk.ReasonCode, id)
	}
}

// ExpectPayloads receives exactly these payloads next. A test that ends the list
// with a message published last has also shown that nothing else was delivered.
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

// Seen is a delivery in the form that tests compare.
type Seen struct {
	Payload     string
	QoS         byte
	Retain, Dup bool
}

// ExpectSeen reads the next deliveries, and does not acknowledge them.
func (c *Client) ExpectSeen(want ...Seen) []packets.Packet {
	c.t.Helper()
	deliveries := make([]packets.Packet, len(want))
	for i := range want {
		pk := c.Expect(packets.Publish)
		h := pk.FixedHeader
		if got := (Seen{string(pk.Payload), h.Qos, h.Retain, h.Dup}); got != want[i] {
			c.t.Fatalf("delivery %d on %s is %+v, want %+v", i, pk.TopicName, got, want[i])
		}
		deliveries[i] = pk
	}
	return deliveries
}

// ExpectEnd checks that the broker closes the connection with nothing but its
// reason, which only MQTT 5 has a packet for.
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

// ExpectClosed reads to the end of the connection, and returns what came before it.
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
