package conn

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
	// bulkBytes is the largest payload that goes through the output buffer whole.
	bulkBytes = 2 * limits.WriteBytes
	// pieceBytes is what a stalled connection holds of a larger one, and one TLS record.
	pieceBytes = 16 * limits.KiB
)

// bulk is a payload that is sent a piece at a time. Its subscribers thus share one copy, and
// one that has stalled holds none.
type bulk struct {
	// at is its place in the output buffer.
	at int
	// unsent is the next bytes of the payload, as far as the connection holds them.
	unsent     []byte
	sent, size int
	// omitted is nil if the message came with its payload. checksum is that of the bytes sent.
	omitted  *state.Omitted
	checksum uint32

	from     *store.Store
	position ident.Position
	stamp    ident.Stamp
}

// newBulk places the payload of m at the end of the output buffer.
func (w *writer) newBulk(m *state.Message) *bulk {
	b := &bulk{
		at: len(w.out), unsent: m.Payload, size: m.PayloadSize(), omitted: m.Omitted,
		from: w.source.Store(), position: m.Position, stamp: m.Stamp,
	}
	if m.Omitted != nil {
		b.from = w.Store
	}
	return b
}

func (b *bulk) shed() { b.unsent = nil }

// next appends the next piece. It is a copy, since a write that is blocked would keep all of the payload.
func (b *bulk) next(piece []byte) ([]byte, error) {
	rest, err := b.rest()
	if err != nil {
		return nil, err
	}
	n := min(len(rest), pieceBytes)
	b.sent, b.unsent = b.sent+n, b.unsent[min(n, len(b.unsent)):]
	if b.omitted != nil {
		b.checksum = crc32.Update(b.checksum, wire.Castagnoli, rest[:n])
		// Without its last piece the packet is incomplete, so the client never takes damage for the message.
		if b.sent == b.size && b.checksum != b.omitted.Checksum {
			_, err := b.readWhole() // This lets the store find and record the damage.
			return nil, cmp.Or(err, fmt.Errorf("the payload at position %d was read wrongly from the disk", b.position))
		}
	}
	return append(piece, rest[:n]...), nil
}

// rest returns at least one of the bytes that are to be sent next.
func (b *bulk) rest() (_ []byte, err error) {
	switch {
	case len(b.unsent) > 0:
	case b.omitted == nil:
		b.unsent, err = b.readWhole()
	default:
		if cached := b.omitted.Cached.Load(); cached != nil {
			return (*cached)[b.sent:], nil
		}
		b.unsent, err = b.from.PayloadPart(b.position, b.size-b.sent)
	}
	return b.unsent, err
}

// readWhole reads the message again, and returns the part of its payload that is not yet sent.
func (b *bulk) readWhole() ([]byte, error) {
	messages, err := b.from.Messages([]ident.Position{b.position})
	if err != nil {
		return nil, err
	}
	if messages[0].Stamp != b.stamp { // it was a position of an island's
		return nil, fmt.Errorf("position %d holds another message by now", b.position)
	}
	return messages[0].Payload[b.sent:], nil
}

// omitPayloads follows each read of the store.
func (w *writer) omitPayloads() {
	if w.source.Fork == nil {
		w.session.OmitPayloads(w.Hub.OmitPayload)
	}
}

// writeBulk sends w.bulk, with what comes before it in out, and returns what comes after.
func (w *writer) writeBulk(out []byte) (rest []byte) {
	b := w.bulk
	defer func() { w.bulk = nil }()
	piece := append(make([]byte, 0, b.at+pieceBytes), out[:b.at]...)
	for ; b.sent < b.size && !w.broken; piece = piece[:0] {
		var err error
		if piece, err = b.next(piece); err != nil {
			w.broken = true // nothing can follow half a packet
			w.end(w.explain(err))
			break
		}
		w.write(piece, true)
	}
	return out[b.at:]
}
