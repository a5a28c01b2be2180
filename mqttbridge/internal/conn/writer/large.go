package writer

import (
	"cmp"
	"fmt"
	"hash/crc32"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/wire"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store"
)

const (
	// largeAbove is the size of the largest payload that is copied into the output whole.
	largeAbove = 2 * limits.WriteBytes
	// chunkBytes is how much of a larger payload is written at once. It is one TLS record.
	chunkBytes = 16 * limits.KiB
)

// largePayload is a payload that is sent in chunks, from the hub's cache or from the store a page at a time.
// Its subscribers thus share one copy, and a subscriber that has stalled holds only one chunk.
type largePayload struct {
	offset int // in the output
	// unsent is the next bytes of the payload, as far as the connection holds them.
	unsent     []byte
	sent, size int
	// omitted is nil if the message came with its payload. checksum covers the bytes that were sent.
	omitted  *state.Omitted
	checksum uint32

	from     *store.Store
	position ident.Position
	stamp    ident.Stamp
}

func (w *Writer) addLarge(m *state.Message) {
	w.large = &largePayload{
		offset: len(w.out.bytes), unsent: m.Payload, size: m.PayloadSize(), omitted: m.Omitted,
		from: w.source.Store(), position: m.Position, stamp: m.Stamp,
	}
	if m.Omitted != nil { // Only payloads in the cluster's log are omitted.
		w.large.from = w.node.Store
	}
}

func (w *Writer) writeWithLarge(out []byte) {
	p := w.large
	chunk := append(make([]byte, 0, p.offset+chunkBytes), out[:p.offset]...)
	for ; p.sent < p.size && !w.writeFailed; chunk = chunk[:0] {
		var err error
		if chunk, err = p.appendChunk(chunk); err != nil {
			w.writeFailed = true // Nothing can follow half a packet.
			w.failRead(err)
			break
		}
		w.write(chunk, true)
	}
	w.large = nil
	w.write(out[p.offset:], true)
}

// appendChunk copies the next chunk. Without the copy, a blocked write would keep the whole payload in memory.
func (p *largePayload) appendChunk(chunk []byte) ([]byte, error) {
	next, err := p.nextBytes()
	if err != nil {
		return nil, err
	}
	n := min(len(next), chunkBytes)
	p.sent, p.unsent = p.sent+n, p.unsent[min(n, len(p.unsent)):]
	if p.omitted != nil {
		p.checksum = crc32.Update(p.checksum, wire.Castagnoli, next[:n])
		// Without its last chunk the packet is incomplete, so the client never accepts a damaged payload.
		if p.sent == p.size && p.checksum != p.omitted.Checksum {
			_, err := p.readMessage() // This lets the store find and record the damage.
			return nil, cmp.Or(err, fmt.Errorf("the payload at position %d was read wrongly from the disk", p.position))
		}
	}
	return append(chunk, next[:n]...), nil
}

// nextBytes returns at least one of the bytes that are to be sent next.
func (p *largePayload) nextBytes() (_ []byte, err error) {
	switch {
	case len(p.unsent) > 0:
	case p.omitted == nil:
		p.unsent, err = p.readMessage()
	default:
		if cached := p.omitted.Cached.Load(); cached != nil {
			return (*cached)[p.sent:], nil
		}
		p.unsent, err = p.from.PayloadPart(p.position, p.size-p.sent)
	}
	return p.unsent, err
}

// readMessage reads the whole message again, and returns the part of its payload that is not yet sent.
func (p *largePayload) readMessage() ([]byte, error) {
	messages, err := p.from.Messages([]ident.Position{p.position})
	if err != nil {
		return nil, err
	}
	if messages[0].Stamp != p.stamp { // The position was one of a fork's.
		return nil, fmt.Errorf("position %d holds another message by now", p.position)
	}
	return messages[0].Payload[p.sent:], nil
}
