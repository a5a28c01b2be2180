package mqtttest

import (
	"fmt"

	"github.com/mochi-mqtt/server/v2/packets"
)

// QueueWithID queues a packet under the next packet id, and returns that id.
func (c *Client) QueueWithID(pk packets.Packet) uint16 {
	c.lastID = c.lastID%65535 + 1
	pk.PacketID = c.lastID
	c.Queue(pk)
	return pk.PacketID
}

// Publish sends each message, and completes its exchange before the next.
func (c *Client) Publish(messages ...packets.Packet) {
	c.t.Helper()
	for _, pk := range messages {
		if pk.FixedHeader.Qos == 2 {
			id := c.QueueWithID(pk)
			c.ExpectAnswer(packets.Pubrec, id)
			c.Queue(AckPacket(packets.Pubrel, id))
			c.ExpectAnswer(packets.Pubcomp, id)
		} else if err := c.Stream(1, 1, func(int) packets.Packet { return pk }); err != nil {
			c.t.Fatal(err)
		}
	}
}

// Stream publishes count messages with up to window unacknowledged, and checks that each is acknowledged, in order. A
// stream cannot mix QoS 1 and 2. At QoS 2 it sends no PUBREL.
func (c *Client) Stream(count, window int, message func(i int) packets.Packet) error {
	var open []uint16
	answer := packets.Puback
	for sent := 0; sent < count || len(open) > 0; {
		if sent < count && len(open) < window {
			if pk := message(sent); pk.FixedHeader.Qos > 0 {
				open = append(open, c.QueueWithID(pk))
				if pk.FixedHeader.Qos == 2 {
					answer = packets.Pubrec
				}
			} else {
				c.Queue(pk)
			}
			sent++
			continue
		}
		ack, err := c.Await(answer)
		if err != nil {
			return fmt.Errorf("after %d acknowledgements: %w", sent-len(open), err)
		}
		if ack.PacketID != open[0] || ack.ReasonCode != 0 {
			return fmt.Errorf("got %s %d with code %#x, want %d", packets.PacketNames[answer], ack.PacketID, ack.ReasonCode, open[0])
		}
		open = open[1:]
	}
	return c.Flush()
}

// Subscribe subscribes, and returns the SUBACK's codes.
func (c *Client) Subscribe(filters ...packets.Subscription) []byte {
	c.t.Helper()
	return c.SubscribeWith(nil, filters...).ReasonCodes
}

// Unsubscribe unsubscribes, and returns the UNSUBACK's codes.
func (c *Client) Unsubscribe(filters ...string) []byte {
	c.t.Helper()
	pk := packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Unsubscribe, Qos: 1}}
	for _, filter := range filters {
		pk.Filters = append(pk.Filters, Filter(filter))
	}
	c.QueueWithID(pk)
	return c.Expect(packets.Unsuback).ReasonCodes
}

// Ack queues a delivery's PUBACK or PUBCOMP. At QoS 2 it first sends the PUBREC and waits for the PUBREL.
func (c *Client) Ack(delivery packets.Packet) {
	c.t.Helper()
	switch id := delivery.PacketID; delivery.FixedHeader.Qos {
	case 1:
		c.Queue(AckPacket(packets.Puback, id))
	case 2:
		c.Queue(AckPacket(packets.Pubrec, id))
		c.ExpectAnswer(packets.Pubrel, id)
		c.Queue(AckPacket(packets.Pubcomp, id))
	}
}

// Receive acknowledges and returns the next delivery.
func (c *Client) Receive() packets.Packet {
	c.t.Helper()
	pk := c.Expect(packets.Publish)
	c.Ack(pk)
	return pk
}

// Ping returns once the broker has read everything sent before.
func (c *Client) Ping() {
	c.t.Helper()
	c.Queue(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Pingreq}})
	c.Expect(packets.Pingresp)
}

// Disconnect sends a DISCONNECT, and waits for the broker to close the connection.
func (c *Client) Disconnect() {
	c.t.Helper()
	c.Queue(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Disconnect}})
	c.ExpectClosed()
}

// SubscribeWith returns the SUBACK of a SUBSCRIBE that has these user properties.
func (c *Client) SubscribeWith(user []packets.UserProperty, filters ...packets.Subscription) packets.Packet {
	c.t.Helper()
	pk := SubscribePacket(filters...)
	pk.Properties.User = user
	c.QueueWithID(pk)
	return c.Expect(packets.Suback)
}

// ReceiveToEnd acknowledges and returns deliveries at QoS 0 and 1 until the broker ends the connection.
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
