// Package codec frames, checks and writes MQTT packets, on mochi's packet codec.
// What a client did wrong is reported as a packets.Code.
package codec

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/limits"
)

// Version is an MQTT protocol level.
type Version byte

// The protocol levels.
const (
	V31  Version = 3
	V311 Version = 4
	V5   Version = 5
)

// bufferSize is held by every connection, idle or not.
const bufferSize = 4 * limits.KiB

// Reader reads one client's packets.
type Reader struct {
	in      *bufio.Reader
	maxSize int
	version Version
	packet  packets.Packet
}

// NewReader refuses packets of more than maxSize bytes.
func NewReader(r io.Reader, maxSize int) *Reader {
	return &Reader{in: bufio.NewReaderSize(r, bufferSize), maxSize: maxSize}
}

// Version is the level that the client's CONNECT named, even if it was refused.
func (r *Reader) Version() Version { return r.version }

// Read returns the next packet. The packet and all its strings are valid only
// until the reader is used again.
func (r *Reader) Read() (*packets.Packet, error) {
	pk := &r.packet
	*pk = packets.Packet{ProtocolVersion: byte(r.version)}
	first, err := r.in.ReadByte()
	if err != nil {
		return nil, err
	}
	if err := pk.FixedHeader.Decode(first); errors.Is(err, packets.ErrProtocolViolationQosOutOfRange) {
		return nil, Because(packets.ErrMalformedPacket, "there is no QoS 3") // [MQTT-3.3.1-4]
	} else if err != nil {
		return nil, err
	}
	// Checked before the body is read, so that a stranger to MQTT is turned away at once.
	if isConnect := pk.FixedHeader.Type == packets.Connect; !isConnect && r.version == 0 {
		return nil, packets.ErrProtocolViolationRequireFirstConnect
	} else if isConnect && r.version != 0 {
		return nil, packets.ErrProtocolViolationSecondConnect
	}
	if pk.FixedHeader.Remaining, err = r.readLength(); err != nil {
		return nil, err
	}
	body, err := r.readBody(pk.FixedHeader.Remaining)
	if err != nil {
		return nil, err
	}
	err = decode(pk, body)
	r.version = Version(pk.ProtocolVersion)
	if err == nil {
		err = check(pk)
	}
	return pk, err
}

func (r *Reader) readLength() (int, error) {
	length := 0
	for i := range 4 {
		b, err := r.in.ReadByte()
		if err != nil {
			return 0, err
		}
		if length |= int(b&0x7f) << (7 * i); b >= 0x80 {
			continue
		}
		if size := 2 + i + length; size > r.maxSize {
			return 0, Because(packets.ErrPacketTooLarge, fmt.Sprintf("a packet of %d bytes is over the limit of %d", size, r.maxSize))
		}
		return length, nil
	}
	return 0, packets.ErrMalformedVariableByteInteger
}

func (r *Reader) readBody(length int) ([]byte, error) {
	if length <= bufferSize {
		body, err := r.in.Peek(length)
		if err == nil {
			_, err = r.in.Discard(length)
		}
		return body, err
	}
	// Memory follows the bytes that arrive, not the length that is claimed.
	body, err := io.ReadAll(io.LimitReader(r.in, int64(length)))
	if err == nil && len(body) < length {
		err = io.ErrUnexpectedEOF
	}
	return body, err
}

// Probe reads ahead without consuming, and returns the error that stops it.
func (r *Reader) Probe() error {
	_, err := r.in.Peek(bufferSize)
	return err
}

func decode(pk *packets.Packet, body []byte) (err error) {
	defer func() {
		if recover() != nil { // mochi indexes past the end of some short packets
			err = packets.ErrMalformedPacket
		}
	}()
	switch pk.FixedHeader.Type {
	case packets.Connect:
		err = pk.ConnectDecode(body)
	case packets.Publish:
		err = pk.PublishDecode(body)
	case packets.Puback:
		err = pk.PubackDecode(body)
	case packets.Subscribe:
		err = pk.SubscribeDecode(body)
	case packets.Unsubscribe:
		err = pk.UnsubscribeDecode(body)
	case packets.Disconnect:
		err = pk.DisconnectDecode(body)
	case packets.Pingreq:
	default:
		return Because(packets.ErrProtocolViolation, "unexpected packet "+packets.PacketNames[pk.FixedHeader.Type])
	}
	if code := (packets.Code{}); err != nil && !errors.As(err, &code) {
		return Because(packets.ErrMalformedPacket, err.Error())
	}
	return err
}

// Because gives a reason code its cause in words.
func Because(code packets.Code, reason string) packets.Code {
	return packets.Code{Code: code.Code, Reason: reason}
}

// ForwardedProperties encodes the properties of a PUBLISH that its subscribers
// get, without their length. They are encoded afresh, so that one client's bytes
// cannot reach another unchecked.
func ForwardedProperties(pk *packets.Packet) []byte {
	if Version(pk.ProtocolVersion) != V5 {
		return nil
	}
	var encoded bytes.Buffer
	pk.Properties.Encode(packets.Publish, packets.Mods{AllowResponseInfo: true}, &encoded, 0)
	length, _, _ := packets.DecodeLength(&encoded) // written just above
	return encoded.Next(length)
}
