package mqtttest

import (
	"github.com/mochi-mqtt/server/v2/packets"
)

// Users is user properties, from keys and values in turn.
func Users(pairs ...string) (properties []packets.UserProperty) {
	for i := 0; i < len(pairs); i += 2 {
		properties = append(properties, packets.UserProperty{Key: pairs[i], Val: pairs[i+1]})
	}
	return properties
}

// User is the value of a packet's first user property with this key, or "".
func User(pk packets.Packet, key string) string {
	for _, p := range pk.Properties.User {
		if p.Key == key {
			return p.Val
		}
	}
	return ""
}

// SubscribeWith returns the SUBACK of a SUBSCRIBE that has these user properties.
func (c *Client) SubscribeWith(user []packets.UserProperty, filters ...packets.Subscription) packets.Packet {
	c.t.Helper()
	pk := SubscribePacket(filters...)
	pk.Properties.User = user
	c.QueueWithID(pk)
	return c.Expect(packets.Suback)
}

// ReceiveToEnd acknowledges deliveries at QoS 0 and 1 until the broker ends the
// connection. It returns them, and the DISCONNECT if there was one.
func (c *Client) ReceiveToEnd() (deliveries []packets.Packet, disconnect packets.Packet) {
	c.t.Helper()
	for {
		pk, err := c.Await(packets.Publish)
		if err != nil {
			if rest := c.ExpectClosed(); len(rest) > 0 {
				c.t.Fatalf("%v, and then %d more packets", err, len(rest))
			}
			return deliveries, pk
		}
		c.Ack(pk)
		deliveries = append(deliveries, pk)
	}
}
