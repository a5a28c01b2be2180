package codec

import (
	"bytes"
	"encoding/binary"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/state"
)

// maxRemaining is the most that MQTT's length field can say.
const maxRemaining = 1<<28 - 1

// Writer encodes packets for one client. Each method appends to a buffer.
type Writer struct {
	Version Version
	// MaxSize is the client's Maximum Packet Size, or zero.
	MaxSize int
}

// Delivery is a message as one client is to get it.
type Delivery struct {
	Message *state.Message
	// ID is zero at QoS 0.
	ID            ident.PacketID
	QoS           ident.QoS
	Retain, Dup   bool
	Subscriptions []entry.SubscriptionID
}

// Publish reports false, and appends nothing, if the packet is too large for the
// client. It copies the stored bytes as they are: this runs once per delivery.
func (w Writer) Publish(b []byte, d Delivery) ([]byte, bool) {
	m := d.Message
	remaining := 2 + len(m.Topic) + len(m.Payload)
	if d.QoS > 0 {
		remaining += 2
	}
	properties := len(m.Properties)
	if w.Version == V5 {
		for _, id := range d.Subscriptions {
			properties += 1 + varintSize(int(id))
		}
		remaining += varintSize(properties) + properties
	}
	if remaining > maxRemaining || w.MaxSize > 0 && 1+varintSize(remaining)+remaining > w.MaxSize {
		return b, false
	}

	first := packets.Publish<<4 | byte(d.QoS)<<1
	if d.Dup {
		first |= 8
	}
	if d.Retain {
		first |= 1
	}
	b = binary.AppendUvarint(append(b, first), uint64(remaining))
	b = append(binary.BigEndian.AppendUint16(b, uint16(len(m.Topic))), m.Topic...)
	if d.QoS > 0 {
		b = binary.BigEndian.AppendUint16(b, uint16(d.ID))
	}
	if w.Version == V5 {
		b = append(binary.AppendUvarint(b, uint64(properties)), m.Properties...)
		for _, id := range d.Subscriptions {
			b = binary.AppendUvarint(append(b, packets.PropSubscriptionIdentifier), uint64(id))
		}
	}
	return append(b, m.Payload...), true
}

func varintSize(n int) int {
	size := 1
	for ; n >= 0x80; n >>= 7 {
		size++
	}
	return size
}

// Puback says success, which looks the same in every version.
func (Writer) Puback(b []byte, id ident.PacketID) []byte {
	return binary.BigEndian.AppendUint16(append(b, packets.Puback<<4, 2), uint16(id))
}

// Pingresp answers a PINGREQ.
func (Writer) Pingresp(b []byte) []byte { return append(b, packets.Pingresp<<4, 0) }

// Welcome is what a successful CONNACK tells the client.
type Welcome struct {
	SessionPresent bool
	AssignedID     string
	MaxPacketSize  int
}

// Connack accepts a connection.
func (w Writer) Connack(b []byte, welcome Welcome) []byte {
	return w.encode(b, packets.Connack, (*packets.Packet).ConnackEncode, packets.Packet{
		SessionPresent: welcome.SessionPresent && w.Version != V31, // 3.1 has no such flag
		Properties: packets.Properties{
			AssignedClientID:       welcome.AssignedID,
			ReceiveMaximum:         limits.Unanswered,
			MaximumPacketSize:      uint32(welcome.MaxPacketSize),
			MaximumQos:             MaxQoS,
			MaximumQosFlag:         true,
			SharedSubAvailableFlag: true, // and its value is no
		},
	})
}

// Refuse is the CONNACK that refuses a connection. Before MQTT 5 most reasons
// have no code, and the connection is just closed.
func (w Writer) Refuse(b []byte, code packets.Code) []byte {
	if w.Version != V5 {
		switch code.Code {
		case packets.ErrUnsupportedProtocolVersion.Code:
			code = packets.Err3UnsupportedProtocolVersion
		case packets.ErrClientIdentifierNotValid.Code:
			code = packets.Err3ClientIdentifierNotValid
		case packets.ErrServerUnavailable.Code, packets.ErrServerShuttingDown.Code:
			code = packets.Err3ServerUnavailable
		default:
			return b
		}
	} else if code.Code == packets.ErrServerShuttingDown.Code { // not among CONNACK's codes
		code.Code = packets.ErrServerUnavailable.Code
	}
	return w.encode(b, packets.Connack, (*packets.Packet).ConnackEncode, withReason(code))
}

// Disconnect tells an MQTT 5 client why its connection ends. Earlier versions have no such packet.
func (w Writer) Disconnect(b []byte, code packets.Code) []byte {
	if w.Version != V5 {
		return b
	}
	return w.encode(b, packets.Disconnect, (*packets.Packet).DisconnectEncode, withReason(code))
}

// Suback answers a SUBSCRIBE with MQTT 5's codes, or their like in earlier versions.
func (w Writer) Suback(b []byte, id ident.PacketID, codes []byte) []byte {
	if w.Version != V5 {
		for i, code := range codes {
			codes[i] = min(code, packets.ErrUnspecifiedError.Code)
		}
	}
	return w.encode(b, packets.Suback, (*packets.Packet).SubackEncode, packets.Packet{PacketID: uint16(id), ReasonCodes: codes})
}

// Unsuback answers an UNSUBSCRIBE.
func (w Writer) Unsuback(b []byte, id ident.PacketID, codes []byte) []byte {
	return w.encode(b, packets.Unsuback, (*packets.Packet).UnsubackEncode, packets.Packet{PacketID: uint16(id), ReasonCodes: codes})
}

func withReason(code packets.Code) packets.Packet {
	return packets.Packet{ReasonCode: code.Code, Properties: packets.Properties{ReasonString: code.Reason}}
}

func (w Writer) encode(b []byte, kind byte, encode func(*packets.Packet, *bytes.Buffer) error, pk packets.Packet) []byte {
	pk.FixedHeader.Type, pk.ProtocolVersion = kind, byte(w.Version)
	const headerRoom = 16
	if w.MaxSize > 0 && len(pk.Properties.ReasonString)+headerRoom > w.MaxSize {
		pk.Properties.ReasonString = ""
	}
	buf := bytes.NewBuffer(b)
	_ = encode(&pk, buf) // these encoders have no way to fail
	return buf.Bytes()
}
