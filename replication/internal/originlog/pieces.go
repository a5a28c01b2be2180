package originlog

import (
	"context"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// Splitter appends a large publish as pieces, so that other entries can pass between them. An assemble
// entry follows the pieces and stands for the publish: it has the version, and is fenced and acknowledged.
//
// Apply stages one payload for each origin, so all of a node's large publishes go through one Splitter,
// one at a time. A log on disk keeps the pieces until the assemble is applied, so the node can ship the
// message again if someone else seals its origin.
type Splitter struct{ splitting *semaphore.Weighted }

// NewSplitter returns a Splitter, which is safe for concurrent use.
func NewSplitter() *Splitter { return &Splitter{semaphore.NewWeighted(1)} }

// IsLarge reports whether e is a publish that should go in pieces.
func IsLarge(e entry.Entry) bool {
	p, ok := e.Op.(*entry.Publish)
	return ok && len(p.Payload) > limits.WholeBytes
}

// Append is Log.AppendFor for an entry that IsLarge. It needs rules level 2. If it fails, nothing
// of the message reaches the message log.
func (s *Splitter) Append(ctx context.Context, l *Log, writer *fair.Account, e entry.Entry, acknowledge func()) error {
	whole := policyOf(e, acknowledge)
	// As with any append, an ended context matters only if there is a need to wait.
	if acquired := s.splitting.TryAcquire(1); !acquired && s.splitting.Acquire(ctx, 1) != nil {
		if whole.neverResent { // The publish can neither wait nor be sent again, so it goes as one entry.
			return l.AppendFor(ctx, writer, e, nil)
		}
		return context.Cause(ctx)
	}
	defer s.splitting.Release(1)

	publish := *e.Op.(*entry.Publish)
	last, _ := l.Seqs()
	piece, p := entry.Piece{Start: last + 1, Size: uint32(len(publish.Payload))}, policy{neverResent: whole.neverResent}
	var err error
	for piece.Data = range slices.Chunk(publish.Payload, limits.PieceBytes) {
		if err = l.add(ctx, writer, entry.Entry{Epoch: e.Epoch, Op: &piece}, nil, p); err != nil {
			break
		}
		piece.Offset, p.midPayload = piece.Offset+uint32(len(piece.Data)), true
	}
	if err == nil {
		publish.Payload, p.ackOnSync = nil, whole.ackOnSync
		e.Op = &entry.Assemble{Start: piece.Start, Publish: publish}
		err = l.add(ctx, writer, e, acknowledge, p)
	}
	if err != nil { // An empty piece makes apply drop the others. If the log is closed, its seal does that.
		_ = l.AppendOwn("", new(entry.Piece))
	}
	return err
}
