package bench

import (
	"encoding/binary"
	"errors"
	"math"
	"time"
)

// The packet types of MQTT 3.1.1, as the high four bits of a packet's first byte.
const (
	typeConnect    = 0x10
	typeConnack    = 0x20
	typePublish    = 0x30
	typePuback     = 0x40
	typeSubscribe  = 0x80
	typeSuback     = 0x90
	typeDisconnect = 0xe0
)

const (
	flagDup = 0x08
	// packetIDs counts the valid ids, which start at 1.
	packetIDs = math.MaxUint16
)

var errMalformed = errors.New("the broker sent a malformed packet (does it speak MQTT on this port, and with or without TLS?)")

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

// message returns a PUBLISH's packet id and payload. The id is empty at QoS 0.
func (p packet) message() (id, payload []byte, _ error) {
	if len(p.body) < 2 {
		return nil, nil, errMalformed
	}
	qos := int(p.first >> 1 & 3)
	start := 2 + int(binary.BigEndian.Uint16(p.body))
	end := start + 2*qos
	if qos > 1 || end > len(p.body) {
		return nil, nil, errMalformed
	}
	return p.body[start:end], p.body[end:], nil
}

func encode(first byte, body []byte) []byte {
	return append(binary.AppendUvarint([]byte{first}, uint64(len(body))), body...)
}

func appendText(b []byte, text string) []byte {
	return append(binary.BigEndian.AppendUint16(b, uint16(len(text))), text...)
}

// connectPacket asks for the longest keepalive, since some brokers refuse a keepalive of zero.
func connectPacket(id string, clean bool, user, password string) []byte {
	const level, flagsAt = 4, 7
	body := appendText(append(appendText(nil, "MQTT"), level, 0, 0xff, 0xff), id)
	if clean {
		body[flagsAt] |= 0x02
	}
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

func subscribePacket(filter string, qos int) []byte {
	return encode(typeSubscribe|0x02, append(appendText([]byte{0, 1}, filter), byte(qos)))
}

// stamp is the header of each payload. Subscribers use it to find loss, repeats and latency.
type stamp struct {
	publisher uint32
	seq       uint64
	// at is when the message's latency starts, counted from the start of the run.
	at time.Duration
}

const stampBytes = 20

func readStamp(b []byte) stamp {
	return stamp{binary.BigEndian.Uint32(b), binary.BigEndian.Uint64(b[4:]), time.Duration(binary.BigEndian.Uint64(b[12:]))}
}

// template is a publisher's PUBLISH, encoded once. Only the packet id and the stamp change from one message to the next.
type template struct {
	bytes     []byte
	payloadAt int
	hasID     bool
}

func newTemplate(topic string, qos int, payload []byte) template {
	body := append(append(appendText(nil, topic), make([]byte, 2*qos)...), payload...)
	bytes := encode(typePublish|byte(qos<<1), body)
	return template{bytes, len(bytes) - len(payload), qos > 0}
}

func (t *template) append(b []byte, s stamp) []byte {
	at := len(b) + t.payloadAt
	b = append(b, t.bytes...)
	if t.hasID {
		binary.BigEndian.PutUint16(b[at-2:], uint16(s.seq%packetIDs+1))
	}
	binary.BigEndian.PutUint32(b[at:], s.publisher)
	binary.BigEndian.PutUint64(b[at+4:], s.seq)
	binary.BigEndian.PutUint64(b[at+12:], uint64(s.at))
	return b
}
