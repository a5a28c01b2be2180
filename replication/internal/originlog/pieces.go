package originlog

import (
	"context"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// Splitter appends large publishes in pieces, so that other entries can pass between them. Apply
// stages one payload for each origin, so all of a node's large publishes go through one Splitter.
type Splitter struct {
	// turn is full while a payload is being appended.
	turn chan struct{}
}

// NewSplitter returns a Splitter, which is safe for concurrent use.
func NewSplitter() *Splitter { return &Splitter{turn: make(chan struct{}, 1)} }

// IsLarge reports whether e is a publish that should go in pieces.
func IsLarge(e entry.Entry) bool {
	p, ok := e.Op.(*entry.Publish)
	return ok && len(p.Payload) > limits.WholeBytes
}

// Append is Log.AppendFor for an entry that IsLarge. It needs rules level 2. If it fails, nothing
// of the message is ever logged.
func (s *Splitter) Append(ctx context.Context, l *Log, writer *fair.Account, e entry.Entry, acknowledge func()) error {
	if err := s.awaitTurn(ctx); err != nil {
		if isSentOnce(e, acknowledge) { // It cannot wait for the payload that is in pieces, so it goes whole.
			return l.AppendFor(ctx, writer, e, nil)
		}
		return err
	}
	defer func() { <-s.turn }()
	err := appendPieces(ctx, l, writer, e, acknowledge)
	if err != nil {
		_ = l.AppendOwn("", new(entry.Piece)) // If the log is closed, its seal drops the pieces.
	}
	return err
}

// awaitTurn takes a free turn even if ctx has ended, as an append takes free room.
func (s *Splitter) awaitTurn(ctx context.Context) error {
	select {
	case s.turn <- struct{}{}:
		return nil
	default:
	}
	select {
	case s.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func appendPieces(ctx context.Context, l *Log, writer *fair.Account, e entry.Entry, acknowledge func()) error {
	publish, sentOnce := *e.Op.(*entry.Publish), isSentOnce(e, acknowledge)
	last, _ := l.Marks()
	piece := entry.Piece{Start: last + 1, Size: uint32(len(publish.Payload))}
	for piece.Data = range slices.Chunk(publish.Payload, limits.PieceBytes) {
		if err := l.add(ctx, writer, entry.Entry{Epoch: e.Epoch, Op: &piece}, nil, sentOnce); err != nil {
			return err
		}
		piece.Offset += uint32(len(piece.Data))
	}
	publish.Payload = nil
	e.Op = &entry.Assemble{Start: piece.Start, Publish: publish}
	return l.add(ctx, writer, e, acknowledge, sentOnce)
}
