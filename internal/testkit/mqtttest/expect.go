package mqtttest

import (
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/mochi-mqtt/server/v2/packets"
)

var names atomic.Uint64

// Unique is a name that no other test has, fit for a topic level or a client id.
func Unique() string { return "u" + strconv.FormatUint(names.Add(1), 10) }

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

// ExpectNext is Expect that lets no delivery come first.
func (c *Client) ExpectNext(kind byte) packets.Packet {
	c.t.Helper()
	pk := c.Expect(kind)
	if kind != packets.Publish && len(c.deliveries) > 0 {
		c.t.Fatalf("got the delivery %.40q before %s", c.deliveries[0].Payload, packets.PacketNames[kind])
	}
	return pk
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
