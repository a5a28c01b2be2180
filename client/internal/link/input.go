package link

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/eclipse/paho.golang/packets"
)

var errMalformed = errors.New("the node sent a malformed packet")

// input reads packets. It decodes PUBLISH and PUBACK itself, because the library allocates dozens of times for each.
type input struct {
	*bufio.Reader
	// The rest is reused for each packet. header has all that comes before a payload.
	publish    packets.Publish
	puback     packets.Puback
	properties packets.Properties
	header     []byte
	// left is how many of the packet's bytes are unread, and err is the first failure.
	left int
	err  error
}

// next returns a packet that is valid until the next call. Its strings and bytes stay valid.
func (in *input) next() (packets.Packet, error) {
	first, err := in.Peek(1)
	if err != nil {
		return nil, err
	}
	kind, flags := first[0]>>4, first[0]&0xf
	if kind != packets.PUBLISH && kind != packets.PUBACK {
		packet, err := packets.ReadPacket(in)
		if err != nil {
			return nil, err
		}
		return packet.Content, nil
	}
	const longestFixedHeader = 5
	in.header, in.left, in.err = in.header[:0], longestFixedHeader, nil
	in.properties = packets.Properties{User: in.properties.User[:0]}
	in.take(1)
	in.left = in.varint()
	if kind == packets.PUBACK {
		in.readPuback()
		return &in.puback, in.err
	}
	in.readPublish(flags)
	return &in.publish, in.err
}

func (in *input) readPuback() {
	in.puback = packets.Puback{PacketID: in.uint16(), Properties: &in.properties}
	if in.left > 0 {
		in.puback.ReasonCode = in.byte()
	}
	if in.left > 0 {
		in.decodeProperties(string(in.take(in.varint())))
	}
	in.take(in.left)
}

func (in *input) readPublish(flags byte) {
	p := &in.publish
	*p = packets.Publish{QoS: flags >> 1 & 3, Duplicate: flags&8 != 0, Retain: flags&1 != 0, Properties: &in.properties}
	topicSize := int(in.uint16())
	topicAt := len(in.header)
	in.take(topicSize)
	if p.QoS > 0 {
		p.PacketID = in.uint16()
	}
	propertiesSize := len(in.take(in.varint()))
	if in.err != nil {
		return
	}
	header := string(in.header) // The topic and all properties share this one string.
	p.Topic, p.Payload = header[topicAt:topicAt+topicSize], make([]byte, in.left)
	in.decodeProperties(header[len(header)-propertiesSize:])
	if in.err == nil {
		_, in.err = io.ReadFull(in.Reader, p.Payload)
	}
}

// take adds the packet's next n bytes to the header, and returns them. After a failure it returns none.
func (in *input) take(n int) []byte {
	if in.err == nil && n > in.left {
		in.err = errMalformed
	}
	if in.err != nil {
		return nil
	}
	start := len(in.header)
	in.header, in.left = slices.Grow(in.header, n)[:start+n], in.left-n
	_, in.err = io.ReadFull(in.Reader, in.header[start:])
	return in.header[start:]
}

func (in *input) byte() byte {
	if b := in.take(1); in.err == nil {
		return b[0]
	}
	return 0
}

func (in *input) uint16() uint16 {
	if b := in.take(2); in.err == nil {
		return binary.BigEndian.Uint16(b)
	}
	return 0
}

// varint reads MQTT's Variable Byte Integer, which has at most four bytes.
func (in *input) varint() (n int) {
	for i := range 4 {
		b := in.byte()
		if n |= int(b&0x7f) << (7 * i); b < 0x80 {
			return n
		}
	}
	in.err = errMalformed
	return 0
}

// decodeProperties knows the properties of a PUBLISH and a PUBACK, and skips those that no Handler uses.
func (in *input) decodeProperties(rest string) {
	cut := func(n int) (field string) {
		if n > len(rest) {
			in.err = errMalformed
			return string(make([]byte, n))
		}
		field, rest = rest[:n], rest[n:]
		return field
	}
	text := func() string { return cut(int(binary.BigEndian.Uint16([]byte(cut(2))))) }
	for p := &in.properties; rest != "" && in.err == nil; {
		switch cut(1)[0] {
		case packets.PropUser:
			p.User = append(p.User, packets.User{Key: text(), Value: text()})
		case packets.PropMessageExpiry:
			p.MessageExpiry = new(binary.BigEndian.Uint32([]byte(cut(4))))
		case packets.PropContentType:
			p.ContentType = text()
		case packets.PropResponseTopic:
			p.ResponseTopic = text()
		case packets.PropCorrelationData:
			p.CorrelationData = []byte(text())
		case packets.PropReasonString:
			p.ReasonString = text()
		case packets.PropPayloadFormat:
			cut(1)
		case packets.PropTopicAlias:
			cut(2)
		case packets.PropSubscriptionIdentifier:
			for cut(1)[0] >= 0x80 {
				continue
			}
		default:
			in.err = errMalformed
		}
	}
}
