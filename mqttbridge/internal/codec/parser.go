package codec

import (
	"bytes"
	"math/bits"
	"unicode/utf8"
)

const (
	maxVarintSize = 4
	maxVarint     = 1<<28 - 1
)

// parser reads the fields of a packet's body. It keeps the first error and returns zeros after it, so its caller checks
// only once, at the end. The argument what names a field in the error's text.
type parser struct {
	rest    []byte
	version Version
	err     error
}

func (p *parser) fail(err error) {
	if p.err == nil {
		p.err = err
	}
	p.rest = nil
}

func (p *parser) more() bool { return len(p.rest) > 0 }

// end returns the first error. Bytes that are left over are an error too.
func (p *parser) end() error {
	if p.more() {
		p.fail(malformed("the packet goes on after its last field"))
	}
	return p.err
}

func (p *parser) take(n int, what string) []byte {
	if n > len(p.rest) {
		p.fail(malformed("%s is cut short", what))
		return nil
	}
	taken := p.rest[:n:n]
	p.rest = p.rest[n:]
	return taken
}

func (p *parser) integer(size int, what string) (n uint32) {
	for _, b := range p.take(size, what) {
		n = n<<8 | uint32(b)
	}
	return n
}

func (p *parser) uint8(what string) byte { return byte(p.integer(1, what)) }

func (p *parser) varint(what string) (n uint32) {
	for i := range maxVarintSize {
		b := p.uint8(what)
		if n |= uint32(b&0x7f) << (7 * i); b >= 0x80 {
			continue
		}
		if b == 0 && i > 0 {
			p.fail(malformed("%s is not in its shortest form", what)) // [MQTT-1.5.5-1]
		}
		return n
	}
	p.fail(malformed("%s takes more than four bytes", what))
	return 0
}

func (p *parser) binary(what string) []byte { return p.take(int(p.integer(2, what)), what) }

func (p *parser) text(what string) []byte {
	s := p.binary(what)
	if !utf8.Valid(s) {
		p.fail(malformed("%s is not UTF-8", what)) // [MQTT-1.5.4-1]
	} else if bytes.IndexByte(s, 0) >= 0 {
		p.fail(malformed("%s holds a NUL", what)) // [MQTT-1.5.4-2]
	}
	return s
}

func (p *parser) packetID() uint16 {
	id := p.integer(2, "the packet identifier")
	if id == 0 {
		p.fail(violation("a packet identifier cannot be 0")) // [MQTT-2.2.1-3]
	}
	return uint16(id)
}

func varintSize(n int) int { return (bits.Len(uint(n)|1) + 6) / 7 }
