package shipper

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/replication/internal/originlog"
)

// Destination is where entries are applied: the cluster, or an island's fork.
type Destination interface {
	OriginLookup
	// Push sends a batch, to be applied after all earlier ones.
	Push(context.Context, entry.Batch) error
	// Seal returns once the seal is applied.
	Seal(context.Context, entry.Seal) error
}

// source calls visit for each of an origin's encoded entries above a seq, in order, until visit fails.
type source func(above ident.Seq, visit func(seq ident.Seq, encoded []byte) error) error

var encodedNoop = entry.Entry{Op: new(entry.Noop)}.Append(nil)

// Finish sends what is left of an ended origin, and seals it.
//
// If someone else sealed the origin first, Finish ships the acknowledged but unapplied publishes again,
// with their versions, and returns their number. It ships them under an incarnation that is derived
// from the old one. So if a crash makes the node repeat all this, apply skips the repeats.
func Finish(ctx context.Context, to Destination, log *originlog.Ended) (reshipped ident.Seq, _ error) {
	origin, last, entries := log.Origin, log.Last, source(log.Each)
	for last > 0 { // Each pass is one incarnation, since a derived one may be sealed early too. It ships a part of the last.
		// The lookup returns an unknown origin if it cannot read its store, and every entry would then
		// be shipped again. So this loop ends only once it has seen the seal.
		known := to.Origin(origin.Incarnation)
		for ; !known.Sealed; known = to.Origin(origin.Incarnation) {
			if err := sendAbove(ctx, to, origin, known.AppliedThrough, entries); err != nil {
				return 0, err
			}
			if err := to.Seal(ctx, entry.Seal{Origin: origin, Last: last}); err != nil {
				return 0, err
			}
		}
		entries = unapplied(known, entries)
		count, end, err := entries.countWanted()
		if err != nil {
			return 0, err
		}
		reshipped, last, origin.Incarnation = max(reshipped, count), end, origin.Incarnation.Successor()
	}
	return reshipped, nil
}

// SealWithoutLogs seals a node's earlier origins whose logs were in memory, or on a disk that is lost.
func SealWithoutLogs(ctx context.Context, to Destination, current ident.Origin) error {
	for _, o := range to.Origins() {
		if o.Node == current.Node && !o.Sealed && o.Origin != current {
			if err := to.Seal(ctx, entry.Seal{Origin: o.Origin}); err != nil {
				return err
			}
		}
	}
	return nil
}

func sendAbove(ctx context.Context, to Destination, origin ident.Origin, above ident.Seq, entries source) error {
	var batch entry.Batch
	err := entries(above, func(seq ident.Seq, encoded []byte) error {
		if batch.Count == 0 {
			batch = entry.Batch{Origin: origin, First: seq}
		}
		batch.Add(encoded)
		if len(batch.Body) < limits.BatchBytes {
			return nil
		}
		full := batch
		batch = entry.Batch{}
		return to.Push(ctx, full)
	})
	if err != nil || batch.Count == 0 {
		return err
	}
	return to.Push(ctx, batch)
}

// unapplied returns the entries of a sealed origin that were never applied, numbered from 1. Those that need not be
// shipped again become no-ops. If they were left out, an entry that became unreadable between two attempts would
// shift the later ones onto numbers that are applied already.
func unapplied(sealed state.Origin, entries source) source {
	applied := sealed.AppliedThrough
	if len(sealed.Lost) > 0 {
		applied = sealed.Lost[0].First - 1
	}
	return func(above ident.Seq, visit func(ident.Seq, []byte) error) error {
		var renumbered ident.Seq
		return entries(applied, func(seq ident.Seq, encoded []byte) error {
			if sealed.Applied(seq) {
				return nil
			}
			renumbered++
			if renumbered <= above {
				return nil
			}
			e, err := entry.Decode(encoded, sealed.Incarnation)
			if a, inPieces := e.Op.(*entry.Assemble); inPieces && !a.Publish.AwaitsQuorum {
				if e.Op, err = entries.assemble(a, seq); err == nil {
					encoded = e.Append(nil)
				}
			}
			if err != nil {
				return err
			}
			// What is wanted is a publish that no client will send again, or a loss that is not yet recorded.
			publish, isPublish := e.Op.(*entry.Publish)
			_, isMissing := e.Op.(*entry.Missing)
			if wanted := isPublish && !publish.AwaitsQuorum || isMissing && seq > sealed.AppliedThrough; !wanted {
				encoded = encodedNoop
			}
			return visit(renumbered, encoded)
		})
	}
}

var errEnough = errors.New("no further entry is wanted")

// assemble returns the publish that the entry at seq assembles, with its payload, or entry.Missing if
// a piece is lost. The seal has dropped the pieces that were applied, and those have no numbers
// in the new incarnation, so the message is shipped again as one entry.
func (entries source) assemble(a *entry.Assemble, seq ident.Seq) (entry.Op, error) {
	publish, size := a.Publish, -1
	err := entries(a.Start-1, func(at ident.Seq, encoded []byte) error {
		if at >= seq {
			return errEnough
		}
		e, err := entry.Decode(encoded, 0)
		if p, ok := e.Op.(*entry.Piece); ok && p.Start == a.Start {
			size = int(p.Size)
			publish.Payload = append(slices.Grow(publish.Payload, size-len(publish.Payload)), p.Data...)
		}
		return err
	})
	if err != nil && !errors.Is(err, errEnough) {
		return nil, err
	}
	if len(publish.Payload) != size {
		return new(entry.Missing), nil
	}
	return &publish, nil
}

// countWanted counts the entries that are not no-ops, and finds the last of them.
func (entries source) countWanted() (count, last ident.Seq, _ error) {
	err := entries(0, func(seq ident.Seq, encoded []byte) error {
		if !bytes.Equal(encoded, encodedNoop) {
			count, last = count+1, seq
		}
		return nil
	})
	return count, last, err
}
