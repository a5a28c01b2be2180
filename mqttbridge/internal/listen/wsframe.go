package listen

import (
	"encoding/binary"
	"io"
	"math"
	"math/bits"
	"unicode/utf8"

	"github.com/gorilla/websocket"
)

// These are the parts of a frame's first two bytes (RFC 6455, 5.2).
const (
	finalBit     = 0x80
	reservedBits = 0x70
	opcodeBits   = 0x0F
	maskBit      = 0x80
	lengthBits   = 0x7F

	continuationOpcode = 0
	// A length above maxShortLength is in the next two or eight bytes. A control frame cannot have one.
	maxShortLength  = 125
	twoByteLength   = 126
	eightByteLength = 127

	maskBytes      = 4
	maxHeaderBytes = 2 + 8 + maskBytes
)

// frameError is a client's mistake.
type frameError struct {
	closeCode int
	text      string
}

func (e *frameError) Error() string { return "the client sent " + e.text }

func badFrame(what string) error {
	return &frameError{websocket.CloseProtocolError, "a WebSocket frame " + what}
}

var errTextFrame = &frameError{websocket.CloseUnsupportedData, "a WebSocket text frame, and MQTT needs binary frames"}

// appendFrame appends a whole message of the server's.
func appendFrame(b []byte, opcode byte, payload []byte) []byte {
	b = append(b, finalBit|opcode)
	switch n := len(payload); {
	case n <= maxShortLength:
		b = append(b, byte(n))
	case n <= math.MaxUint16:
		b = binary.BigEndian.AppendUint16(append(b, twoByteLength), uint16(n))
	default:
		b = binary.BigEndian.AppendUint64(append(b, eightByteLength), uint64(n))
	}
	return append(b, payload...)
}

// frameDecoder takes a client's frames in pieces of any size, and needs no buffer for their payloads.
type frameDecoder struct {
	// err is why nothing more is decoded: a *frameError, or io.EOF after a close frame.
	err error
	// left is how much of the frame's payload is still to come. While it is zero, header collects the next frame's start.
	left       uint64
	header     [maxHeaderBytes]byte
	headerSize uint8
	// inMessage is set between the fragments of a message.
	inMessage bool
	// mask has the key for the payload's next byte in its lowest bits.
	mask uint32
	// control is as much of a ping's or a close frame's payload as has come.
	control []byte
}

// decode moves the binary payloads in b to its start, and returns their length. It gives each ping's data to onPing.
func (d *frameDecoder) decode(b []byte, onPing func(data []byte)) (n int) {
	for rest := b; len(rest) > 0 && d.err == nil; {
		if d.left == 0 {
			var isWhole bool
			if rest, isWhole = d.takeHeader(rest); !isWhole || d.err != nil {
				break
			}
		}
		payload := rest[:min(d.left, uint64(len(rest)))]
		rest, d.left = rest[len(payload):], d.left-uint64(len(payload))
		d.unmask(payload)
		switch d.header[0] & opcodeBits {
		case websocket.BinaryMessage, continuationOpcode:
			n += copy(b[n:], payload)
		case websocket.PingMessage:
			if d.control = append(d.control, payload...); d.left == 0 {
				onPing(d.control)
				d.control = nil
			}
		case websocket.CloseMessage:
			if d.control = append(d.control, payload...); d.left == 0 {
				d.err = closeError(d.control)
			}
		}
	}
	return n
}

// closeError returns io.EOF, unless the status or the text in a close frame's payload is not valid (RFC 6455, 7.4).
func closeError(payload []byte) error {
	const statusBytes, firstApplicationStatus, lastApplicationStatus = 2, 3000, 4999
	if len(payload) < statusBytes {
		return io.EOF
	}
	switch status := binary.BigEndian.Uint16(payload); {
	case !utf8.Valid(payload[statusBytes:]):
		return badFrame("that closes with a text which is not UTF-8")
	case websocket.CloseNormalClosure <= status && status <= websocket.CloseUnsupportedData,
		websocket.CloseInvalidFramePayloadData <= status && status <= websocket.CloseTryAgainLater,
		firstApplicationStatus <= status && status <= lastApplicationStatus:
		return io.EOF
	}
	return badFrame("that closes with a status which may not be sent")
}

// takeHeader adds the start of b to the header, and begins the frame if that completes it.
func (d *frameDecoder) takeHeader(b []byte) (rest []byte, isWhole bool) {
	had := int(d.headerSize)
	has := had + copy(d.header[had:], b)
	d.headerSize = uint8(has)
	if has < 2 {
		return nil, false
	}
	if d.err = d.checkStart(); d.err != nil {
		return nil, false
	}
	length, size := uint64(d.header[1]&lengthBits), 2+maskBytes
	switch length {
	case twoByteLength:
		length, size = uint64(binary.BigEndian.Uint16(d.header[2:])), size+2
	case eightByteLength:
		length, size = binary.BigEndian.Uint64(d.header[2:]), size+8
	}
	if has < size {
		return nil, false
	}
	if length > math.MaxInt64 {
		d.err = badFrame("with a length of over 63 bits")
	}
	if d.header[0]&opcodeBits <= websocket.BinaryMessage {
		d.inMessage = d.header[0]&finalBit == 0
	}
	d.left, d.mask, d.headerSize = length, binary.LittleEndian.Uint32(d.header[size-maskBytes:]), 0
	return b[size-had:], true
}

// checkStart checks the first two bytes of the header.
func (d *frameDecoder) checkStart() error {
	first, second := d.header[0], d.header[1]
	switch {
	case first&reservedBits != 0:
		return badFrame("with a reserved bit set")
	case second&maskBit == 0:
		return badFrame("without a mask")
	}
	switch opcode := first & opcodeBits; opcode {
	case websocket.TextMessage: // [MQTT-6.0.0-1]
		return errTextFrame
	case websocket.BinaryMessage, continuationOpcode:
		if d.inMessage != (opcode == continuationOpcode) {
			return badFrame("that is out of place among a message's fragments")
		}
	case websocket.CloseMessage, websocket.PingMessage, websocket.PongMessage:
		if first&finalBit == 0 || second&lengthBits > maxShortLength {
			return badFrame("for control that is fragmented or too long")
		}
	default:
		return badFrame("of an unknown kind")
	}
	return nil
}

func (d *frameDecoder) unmask(b []byte) {
	for twice := uint64(d.mask)<<32 | uint64(d.mask); len(b) >= 8; b = b[8:] {
		binary.LittleEndian.PutUint64(b, binary.LittleEndian.Uint64(b)^twice)
	}
	for i := range b {
		b[i] ^= byte(d.mask)
		d.mask = bits.RotateLeft32(d.mask, -8)
	}
}
