package codec

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

// Reader reads one client's packets.
type Reader struct {
	// ReadLarge reads a body that does not fit in the buffer, once it has begun to arrive. It may wait for memory.
	ReadLarge func(from io.Reader, size int) ([]byte, error)

	in      readAhead
	maxSize int
	version Version
	aliases inboundAliases
	// packet goes back to packetPool while the reader waits for the client.
	packet *Packet
}

var packetPool = sync.Pool{New: func() any { return new(Packet) }}

// NewReader returns a Reader that refuses packets of more than maxSize bytes.
func NewReader(r io.Reader, maxSize int) *Reader {
	return &Reader{ReadLarge: readGrowing, in: readAhead{from: r}, maxSize: maxSize}
}

// Read returns the next packet. The packet and its strings are valid only until the Reader is used again, except that a
// copy of a CONNECT stays valid. An error is the connection's own or a packets.Code. The packet that comes with an
// error is good only for NewWriter, so that the client can be refused.
func (r *Reader) Read() (*Packet, error) {
	if r.Buffered() == 0 {
		r.releasePacket()
	} else if r.packet != nil {
		*r.packet = Packet{}
	}
	first, err := r.in.takeByte()
	if r.packet == nil {
		r.packet = packetPool.Get().(*Packet)
	}
	r.packet.ProtocolVersion = byte(r.version)
	if err == nil {
		err = r.read(r.packet, first)
	}
	return r.packet, err
}

func (r *Reader) releasePacket() {
	if r.packet != nil {
		*r.packet = Packet{}
		packetPool.Put(r.packet)
		r.packet = nil
	}
}

// Fill reads once from a connection that does not wait for its client. No bytes may be buffered.
func (r *Reader) Fill() error {
	err := r.in.fill(largeBufferBytes)
	if err == nil && r.Buffered() <= smallBufferBytes {
		r.in.moveToSmall()
	}
	return err
}

// Release gives back the Reader's memory until it is used again. Any bytes that are buffered are lost.
func (r *Reader) Release() {
	r.releasePacket()
	r.in.release()
}

func (r *Reader) read(pk *Packet, first byte) error {
	// The type is checked before any more is read, so that a client of another protocol is refused at once.
	if err := r.checkKind(first >> 4); err != nil {
		return err
	}
	connects := first>>4 == packets.Connect
	if connects {
		pk.FixedHeader.Type = packets.Connect
	} else if err := r.decodeFirstByte(&pk.FixedHeader, first); err != nil {
		return err
	}
	length, lengthSize, err := r.readLength()
	if err != nil {
		return err
	}
	pk.FixedHeader.Remaining = length
	limit := r.maxSize
	if connects {
		if err := r.readProtocol(pk); err != nil {
			return err
		}
		limit = min(limit, limits.ConnectBytes) // The client is not yet authenticated.
	}
	if size := 1 + lengthSize + length; size > limit {
		return WithReason(packets.ErrPacketTooLarge, fmt.Sprintf("a packet of %d bytes is over the limit of %d", size, limit))
	}
	body, err := r.readBody(length)
	if err != nil {
		return err
	}
	if !connects {
		return pk.decode(body, &r.aliases)
	}
	// A CONNECT's flags are checked last, because its body says which of them are allowed and how large a refusal may be.
	if err := pk.decode(bytes.Clone(body), &r.aliases); err != nil {
		return err
	}
	return r.decodeFirstByte(&pk.FixedHeader, first)
}

func (r *Reader) checkKind(kind byte) error {
	switch {
	case r.version == 0 && kind != packets.Connect:
		return violation("the first packet must be a CONNECT") // [MQTT-3.1.0-1]
	case r.version != 0 && kind == packets.Connect:
		return violation("a connection has only one CONNECT") // [MQTT-3.1.0-2]
	case kind == packets.Reserved, kind == packets.Auth && r.version != V5:
		return malformed("packet type %d is reserved", kind)
	case kind == packets.Connack:
		return violation("only a server sends %s", kindName(kind))
	}
	return nil
}

const (
	retainFlag = 0x01
	dupFlag    = 0x08
)

// decodeFirstByte corrects the wrong flags that Mosquitto accepts.
func (r *Reader) decodeFirstByte(header *packets.FixedHeader, first byte) error {
	kind, flags := first>>4, first&0x0f
	switch qos := flags >> 1 & qosBits; {
	case kind == packets.Publish && qos == qosBits:
		return malformed("there is no QoS 3") // [MQTT-3.3.1-4]
	case kind == packets.Publish:
		if qos == 0 {
			flags &^= dupFlag
		}
	case r.version == V31 || !slices.Contains(strictFlags, kind):
		flags = fixedFlags(kind)
	case flags != fixedFlags(kind):
		return malformed("%s cannot have the flags %04b", kindName(kind), flags) // [MQTT-2.1.3-1]
	case kind == packets.Auth: // No CONNECT that has an Authentication Method is accepted.
		return violation("AUTH needs an Authentication Method in the CONNECT") // [MQTT-4.12.0-7]
	}
	return mochiError(header.Decode(kind<<4 | flags))
}

// strictFlags lists the packet types on which wrong flags end a connection of MQTT 3.1.1 or 5.
var strictFlags = []byte{packets.Connect, packets.Pubrel, packets.Subscribe, packets.Unsubscribe, packets.Disconnect, packets.Auth}

// fixedFlags returns the flags that MQTT prescribes for a packet other than a PUBLISH.
func fixedFlags(kind byte) byte {
	if kind == packets.Pubrel || kind == packets.Subscribe || kind == packets.Unsubscribe {
		return 0x02
	}
	return 0
}

// readLength reads the remaining length. It accepts a padded one, as from firmware that fills it in afterwards.
func (r *Reader) readLength() (length, size int, err error) {
	for i := range maxVarintSize {
		b, err := r.in.takeByte()
		if err != nil {
			return 0, 0, err
		}
		if length |= int(b&0x7f) << (7 * i); b < 0x80 {
			return length, i + 1, nil
		}
	}
	return 0, 0, malformed("the remaining length takes more than four bytes")
}

// readProtocol learns the version ahead of the body, so that even a CONNECT that is too large is refused in the right
// form.
func (r *Reader) readProtocol(pk *Packet) error {
	start, err := r.in.peek(min(pk.FixedHeader.Remaining, protocolHeaderSize))
	if err != nil {
		return err
	}
	err = pk.decodeProtocol(start)
	r.version = Version(pk.ProtocolVersion)
	return err
}

func (r *Reader) readBody(length int) ([]byte, error) {
	if length <= largeBufferBytes {
		return r.in.take(length)
	}
	// Wait for the start of the body, so that a length alone reserves no memory.
	if _, err := r.in.peek(largeBufferBytes); err != nil {
		return nil, err
	}
	return r.ReadLarge(&r.in, length)
}

// readGrowing is the default ReadLarge. It allocates for the bytes that arrive, not for the length that is claimed.
func readGrowing(from io.Reader, size int) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(from, int64(size)))
	if err == nil && len(body) < size {
		err = io.ErrUnexpectedEOF
	}
	return body, err
}

// Probe reads up to 4 KiB ahead without consuming. It reports whether there are unread bytes, and the error that stopped it.
func (r *Reader) Probe() (pipelined bool, err error) {
	ahead, err := r.in.peek(4 * limits.KiB)
	return len(ahead) > 0, err
}

// Buffered is how many bytes have come and are unread.
func (r *Reader) Buffered() int { return len(r.in.unread) }

// AckFollows reports whether the next packet is wholly buffered, and is a PUBACK, PUBREC or PUBCOMP.
func (r *Reader) AckFollows() bool {
	next := r.in.unread
	if len(next) < 2 || next[1] >= 0x80 || len(next) < 2+int(next[1]) {
		return false
	}
	kind := next[0] >> 4
	return kind == packets.Puback || kind == packets.Pubrec || kind == packets.Pubcomp
}
