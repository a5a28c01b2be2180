package conn

import (
	"fmt"

	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/state"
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
	// payload is nil while it is shed.
	payload    []byte
	sent, size int

	from     *store.Store
	position ident.Position
	stamp    ident.Stamp
}

func newBulk(m *state.Message, at int, from *store.Store) *bulk {
	return &bulk{at: at, payload: m.Payload, size: len(m.Payload), from: from, position: m.Position, stamp: m.Stamp}
}

func (b *bulk) shed() { b.payload = nil }

// next appends the next piece. It is a copy, since a write that is blocked would keep all of the payload.
func (b *bulk) next(piece []byte) ([]byte, error) {
	if b.payload == nil {
		messages, err := b.from.Messages([]ident.Position{b.position})
		if err != nil {
			return nil, err
		}
		if messages[0].Stamp != b.stamp { // it was a position of an island's
			return nil, fmt.Errorf("position %d holds another message by now", b.position)
		}
		b.payload = messages[0].Payload
	}
	n := min(b.size-b.sent, pieceBytes)
	b.sent += n
	return append(piece, b.payload[b.sent-n:b.sent]...), nil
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
