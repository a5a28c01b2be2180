package mqtttest

import (
	"strconv"
	"sync/atomic"

	"github.com/mochi-mqtt/server/v2/packets"
)

// ConnectPacket returns the CONNECT for o.
func ConnectPacket(o Options) packets.Packet {
	pk := packets.Packet{
		FixedHeader: packets.FixedHeader{Type: packets.Connect},
		Connect:     packets.ConnectParams{ProtocolName: []byte("MQTT"), ClientIdentifier: o.ID, Clean: !o.Persistent, Keepalive: o.Keepalive},
		Properties:  o.Properties,
	}
	if c, will := &pk.Connect, o.Will; will != nil {
		c.WillFlag, c.WillQos, c.WillRetain = true, will.FixedHeader.Qos, will.FixedHeader.Retain
		c.WillTopic, c.WillPayload, c.WillProperties = will.TopicName, will.Payload, will.Properties
	}
	pk.Connect.Username, pk.Connect.UsernameFlag = []byte(o.Username), o.Username != ""
	pk.Connect.Password, pk.Connect.PasswordFlag = []byte(o.Password), o.Password != ""
	if o.Version == 3 {
		pk.Connect.ProtocolName = []byte("MQIsdp")
	}
	if o.Persistent && !pk.Properties.SessionExpiryIntervalFlag {
		pk.Properties.SessionExpiryInterval, pk.Properties.SessionExpiryIntervalFlag = 3600, true
	}
	return pk
}

// Message returns a PUBLISH at QoS 1.
func Message(topic, payload string) packets.Packet {
	return packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Publish, Qos: 1}, TopicName: topic, Payload: []byte(payload)}
}

// Retained returns a retained PUBLISH at QoS 1.
func Retained(topic, payload string) packets.Packet {
	pk := Message(topic, payload)
	pk.FixedHeader.Retain = true
	return pk
}

// AtQoS0 lowers a PUBLISH to QoS 0.
func AtQoS0(pk packets.Packet) packets.Packet {
	pk.FixedHeader.Qos = 0
	return pk
}

// AtQoS2 raises a PUBLISH to QoS 2.
func AtQoS2(pk packets.Packet) packets.Packet {
	pk.FixedHeader.Qos = 2
	return pk
}

// AckPacket returns a PUBACK, PUBREC, PUBREL or PUBCOMP.
func AckPacket(kind byte, id uint16) packets.Packet {
	pk := packets.Packet{FixedHeader: packets.FixedHeader{Type: kind}, PacketID: id}
	if kind == packets.Pubrel {
		pk.FixedHeader.Qos = 1
	}
	return pk
}

// Filter returns a subscription at QoS 1.
func Filter(filter string) packets.Subscription { return packets.Subscription{Filter: filter, Qos: 1} }

// SubscribePacket returns a SUBSCRIBE. It carries the first filter's subscription identifier.
func SubscribePacket(filters ...packets.Subscription) packets.Packet {
	return packets.Packet{
		FixedHeader: packets.FixedHeader{Type: packets.Subscribe, Qos: 1},
		Filters:     filters,
		Properties:  packets.Properties{SubscriptionIdentifier: []int{filters[0].Identifier}},
	}
}

// UserProperties builds user properties from alternating keys and values.
func UserProperties(pairs ...string) (properties []packets.UserProperty) {
	for i := 0; i < len(pairs); i += 2 {
		properties = append(properties, packets.UserProperty{Key: pairs[i], Val: pairs[i+1]})
	}
	return properties
}

// UserProperty returns the value of a packet's first user property with this key, or "".
func UserProperty(pk packets.Packet, key string) string {
	for _, p := range pk.Properties.User {
		if p.Key == key {
			return p.Val
		}
	}
	return ""
}

var names atomic.Uint64

// Unique returns a name that no other test in the process has, for use as a topic level or a client id.
func Unique() string { return "u" + strconv.FormatUint(names.Add(1), 10) }
