package bench

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// version is MQTT's protocol level.
type version byte

const (
	mqtt311 version = 4
	mqtt5   version = 5
)

// The packet types, as the high four bits of a packet's first byte.
const (
	typeConnect    = 0x10
	typeConnack    = 0x20
	typePublish    = 0x30
	typePuback     = 0x40
	typePubrec     = 0x50
	typePubrel     = 0x60
	typePubcomp    = 0x70
	typeSubscribe  = 0x80
	typeSuback     = 0x90
	typeDisconnect = 0xe0
)

const (
	flagRetain = 0x01
	// flagQoS1 is also set in every SUBSCRIBE and PUBREL.
	flagQoS1 = 0x02
	flagDup  = 0x08
	// packetIDs counts the valid ids, which start at 1.
	packetIDs = math.MaxUint16
	// firstErrorCode is the lowest reason code that means a failure.
	firstErrorCode = 0x80
)

const (
	propertySessionExpiry  = 0x11
	propertyReceiveMaximum = 0x21
	propertyUser           = 0x26
	// sessionExpiry is how long a persistent MQTT 5 session outlasts its connection.
	sessionExpiry = 24 * time.Hour
)

var (
	errMalformed      = errors.New("the broker sent a malformed packet (does it speak MQTT on this port, and with or without TLS?)")
	errPublishRefused = errors.New("the broker refuses a message")
)

// packet is one MQTT packet. Its body points into the read buffer.
type packet struct {
	first byte
	body  []byte
}

func (p packet) kind() byte { return p.first & 0xf0 }

// cutPacket returns the packet at the start of b, and its size with the header. A size above len(b) means that the
// packet is incomplete, and that at least so many bytes are needed.
func cutPacket(b []byte) (_ packet, size int, _ error) {
	length := 0
	for i := 1; i <= 4; i++ {
		if i >= len(b) {
			return packet{}, i + 1, nil
		}
		length |= int(b[i]&0x7f) << (7 * (i - 1))
		if b[i] < 0x80 {
			size = i + 1 + length
			if size > len(b) {
				return packet{}, size, nil
			}
			return packet{b[0], b[i+1 : size]}, size, nil
		}
	}
	return packet{}, 0, errMalformed
}

// cutProperties splits the properties off the start of b. MQTT 3.1.1 has none.
func (v version) cutProperties(b []byte) (properties, rest []byte, _ error) {
	if v != mqtt5 {
		return nil, b, nil
	}
	length, n := binary.Uvarint(b)
	if n <= 0 || length > uint64(len(b)-n) {
		return nil, nil, errMalformed
	}
	return b[n:][:length], b[n:][length:], nil
}

func (v version) appendProperties(b, properties []byte) []byte {
	if v != mqtt5 {
		return b
	}
	return append(binary.AppendUvarint(b, uint64(len(properties))), properties...)
}

// receiveMaximum finds in a CONNACK's properties how many messages the client may leave unacknowledged.
func receiveMaximum(properties []byte) (int, error) {
	for len(properties) > 0 {
		id, value := properties[0], properties[1:]
		size := 0
		switch id {
		case 0x24, 0x25, 0x28, 0x29, 0x2a: // a byte
			size = 1
		case 0x13, propertyReceiveMaximum, 0x22: // two bytes
			size = 2
		case propertySessionExpiry, 0x27: // four bytes
			size = 4
		case 0x12, 0x15, 0x16, 0x1a, 0x1c, 0x1f: // a string or binary data
			size = textEnd(value, 0)
		case propertyUser: // two strings
			size = textEnd(value, textEnd(value, 0))
		}
		switch {
		case size == 0 || size > len(value) || id == propertyReceiveMaximum && value[0]|value[1] == 0:
			return 0, errMalformed
		case id == propertyReceiveMaximum:
			return int(binary.BigEndian.Uint16(value)), nil
		}
		properties = value[size:]
	}
	return packetIDs, nil
}

// textEnd returns the end of the string that starts at b[at]. That is above len(b) if the string is incomplete.
func textEnd(b []byte, at int) int {
	if at+2 > len(b) {
		return at + 2
	}
	return at + 2 + int(binary.BigEndian.Uint16(b[at:]))
}

// message returns the parts of a PUBLISH. The packet id is empty at QoS 0.
func (p packet) message(v version) (id, properties, payload []byte, err error) {
	start := textEnd(p.body, 0)
	end := start + 2*min(p.qos(), 1)
	if p.qos() > 2 || end > len(p.body) {
		return nil, nil, nil, errMalformed
	}
	properties, payload, err = v.cutProperties(p.body[end:])
	return p.body[start:end], properties, payload, err
}

func (p packet) qos() int { return int(p.first >> 1 & 3) }

// acknowledged returns the packet id of a PUBACK, PUBREC, PUBREL or PUBCOMP, unless that has the code of a failure.
func (p packet) acknowledged() (id []byte, _ error) {
	switch {
	case p.kind() < typePuback || p.kind() > typePubcomp || len(p.body) < 2:
		return nil, p.unexpected()
	case len(p.body) > 2 && p.body[2] >= firstErrorCode:
		return nil, fmt.Errorf("%w, with code %#x", errPublishRefused, p.body[2])
	}
	return p.body[:2], nil
}

// unexpected returns the error for a packet that the client was not waiting for.
func (p packet) unexpected() error {
	if p.kind() == typeDisconnect && len(p.body) > 0 {
		return fmt.Errorf("%w, with code %#x", errClosed, p.body[0])
	} else if p.kind() == typeDisconnect {
		return errClosed
	}
	return errMalformed
}

func encode(first byte, body []byte) []byte {
	return append(binary.AppendUvarint(append(make([]byte, 0, 5+len(body)), first), uint64(len(body))), body...)
}

func appendText(b []byte, text string) []byte {
	return append(binary.BigEndian.AppendUint16(b, uint16(len(text))), text...)
}

// connectPacket asks for the longest keepalive, since some brokers refuse a keepalive of zero.
func (v version) connectPacket(id string, clean bool, user, password string) []byte {
	const flagsAt = 7
	body := append(appendText(make([]byte, 0, 128), "MQTT"), byte(v), 0, 0xff, 0xff)
	var properties []byte
	if clean {
		body[flagsAt] |= 0x02
	} else {
		properties = binary.BigEndian.AppendUint32([]byte{propertySessionExpiry}, uint32(sessionExpiry/time.Second))
	}
	body = appendText(v.appendProperties(body, properties), id)
	if user != "" || password != "" { // MQTT 3.1.1 allows no password without a user name.
		body[flagsAt] |= 0x80
		body = appendText(body, user)
	}
	if password != "" {
		body[flagsAt] |= 0x40
		body = appendText(body, password)
	}
	return encode(typeConnect, body)
}

func (v version) subscribePacket(filters []string, qos int) []byte {
	body := v.appendProperties(append(make([]byte, 0, 128), 0, 1), nil)
	for _, filter := range filters {
		body = append(appendText(body, filter), byte(qos))
	}
	return encode(typeSubscribe|flagQoS1, body)
}

func (v version) publishPacket(topic string, flags byte, id, properties, payload []byte) []byte {
	return encode(typePublish|flags, slices.Concat(appendText(nil, topic), id, v.appendProperties(nil, properties), payload))
}
