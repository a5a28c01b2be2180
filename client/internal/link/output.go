package link

import (
	"bufio"
	"encoding/binary"
	"sync/atomic"

	"github.com/eclipse/paho.golang/packets"

	"github.com/braidmq/braidmq/internal/model/ident"
)

// Output takes a Handler's packets. Its methods may wait for the socket, so the Handler must hold no lock. After a
// failure they do nothing, and the link ends the connection.
type Output struct {
	buffer *bufio.Writer
	// properties is kept only to reuse its memory.
	properties     []byte
	err            error
	sentDisconnect atomic.Bool
}

// Publish sends a PUBLISH at QoS 1, with those properties that a client.Message has. Unlike the library, it allocates nothing.
func (o *Output) Publish(p *packets.Publish) {
	b := o.properties[:0]
	if from := p.Properties; from != nil {
		if from.MessageExpiry != nil {
			b = binary.BigEndian.AppendUint32(append(b, packets.PropMessageExpiry), *from.MessageExpiry)
		}
		b = appendProperty(b, packets.PropContentType, from.ContentType)
		b = appendProperty(b, packets.PropResponseTopic, from.ResponseTopic)
		b = appendProperty(b, packets.PropCorrelationData, from.CorrelationData)
		for _, u := range from.User {
			b = appendText(appendText(append(b, packets.PropUser), u.Key), u.Value)
		}
	}
	o.properties = b
	// MQTT's Variable Byte Integer is the same as Go's unsigned varint.
	idAndSize := binary.AppendUvarint(binary.BigEndian.AppendUint16(make([]byte, 0, 6), p.PacketID), uint64(len(b)))
	first := packets.PUBLISH<<4 | 1<<1
	if p.Retain {
		first |= 1
	}
	size := 2 + len(p.Topic) + len(idAndSize) + len(b) + len(p.Payload)
	header := binary.AppendUvarint(append(o.buffer.AvailableBuffer(), first), uint64(size))
	o.write(append(appendText(header, p.Topic), idAndSize...))
	o.write(b)
	o.write(p.Payload)
}

// Puback sends a PUBACK that reports success.
func (o *Output) Puback(id ident.PacketID) {
	o.write(binary.BigEndian.AppendUint16(append(o.buffer.AvailableBuffer(), packets.PUBACK<<4, 2), uint16(id)))
}

// Packet sends a packet of any other type. A DISCONNECT ends the link.
func (o *Output) Packet(p packets.Packet) {
	if o.err != nil {
		return
	}
	_, isDisconnect := p.(*packets.Disconnect)
	o.sentDisconnect.Store(isDisconnect)
	_, o.err = p.WriteTo(o.buffer)
}

func (o *Output) write(b []byte) {
	if o.err == nil {
		_, o.err = o.buffer.Write(b)
	}
}

func (o *Output) flush() error {
	if o.err == nil {
		o.err = o.buffer.Flush()
	}
	return o.err
}

// appendProperty leaves out an empty value.
func appendProperty[T string | []byte](b []byte, id byte, value T) []byte {
	if len(value) == 0 {
		return b
	}
	return appendText(append(b, id), value)
}

func appendText[T string | []byte](b []byte, text T) []byte {
	return append(binary.BigEndian.AppendUint16(b, uint16(len(text))), text...)
}
