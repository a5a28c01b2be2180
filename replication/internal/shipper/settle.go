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
	Origins
	// Push has a batch applied, after all that came before it.
	Push(context.Context, entry.Batch) error
	// Seal returns once the seal is applied.
	Seal(context.Context, entry.Seal) error
}

// source visits an origin's encoded entries above a mark, in order, until visit fails.
type source func(mark ident.Seq, visit func(seq ident.Seq, encoded []byte) error) error

var blank = entry.Entry{Op: new(entry.Noop)}.Append(nil)

// Finish sends what is left of an ended origin, and seals it.
//
// If someone else sealed the origin first, the acknowledged publishes that did not
// make it go again, versions kept, under the origin's successor; it counts those. Every
// step can be repeated, so a crash anywhere in here loses nothing and doubles nothing.
func Finish(ctx context.Context, to Destination, left *originlog.Ended) (rescued ident.Seq, _ error) {
	origin, last, entries := left.Origin, left.Last, source(left.Each)
	for last > 0 {
		// An origin that cannot be read looks unknown, and all its entries would count as stranded.
		// So this goes on only once it has seen the seal.
		known := to.Origin(origin.Incarnation)
		for ; !known.Sealed; known = to.Origin(origin.Incarnation) {
			if err := sendAbove(ctx, to, origin, known.AppliedThrough, entries); err != nil {
				return 0, err
			}
			if err := to.Seal(ctx, entry.Seal{Origin: origin, Last: last}); err != nil {
				return 0, err
			}
		}
		entries = stranded(known, entries)
		count, end, err := entries.survey()
		if err != nil {
			return 0, err
		}
		rescued, last, origin.Incarnation = max(rescued, count), end, origin.Incarnation.Successor()
	}
	return rescued, nil
}

// SealWithoutLogs seals a node's earlier origins that left no log: they were in memory, or on
// a disk that is gone.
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

func sendAbove(ctx context.Context, to Destination, origin ident.Origin, mark ident.Seq, entries source) error {
	var batch entry.Batch
	err := entries(mark, func(seq ident.Seq, encoded []byte) error {
		if batch.Count == 0 {
			batch = entry.Batch{Origin: origin, First: seq}
		}
		if batch.Add(encoded); len(batch.Body) < limits.BatchBytes {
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

// stranded is the entries that a sealed origin never got applied, numbered from 1. Those
// that are not to be rescued keep their numbers, as blanks: otherwise damage that came
// between two tries would move the others onto numbers that are applied already.
func stranded(sealed state.Origin, entries source) source {
	applied := sealed.AppliedThrough
	if len(sealed.Lost) > 0 {
		applied = sealed.Lost[0].First - 1
	}
	return func(mark ident.Seq, visit func(ident.Seq, []byte) error) error {
		var renumbered ident.Seq
		return entries(applied, func(seq ident.Seq, encoded []byte) error {
			if sealed.Applied(seq) {
				return nil
			}
			if renumbered++; renumbered <= mark {
				return nil
			}
			e, err := entry.Decode(encoded, sealed.Incarnation)
			if a, inPieces := e.Op.(*entry.Assemble); inPieces && !a.Publish.AwaitsQuorum {
				if e.Op, err = entries.whole(a, seq); err == nil {
					encoded = e.Append(nil)
				}
			}
			if err != nil {
				return err
			}
			// A publish that no client will send again, or a gap that is not yet on record.
			publish, isPublish := e.Op.(*entry.Publish)
			_, isMissing := e.Op.(*entry.Missing)
			if wanted := isPublish && !publish.AwaitsQuorum || isMissing && seq > sealed.AppliedThrough; !wanted {
				encoded = blank
			}
			return visit(renumbered, encoded)
		})
	}
}

var errEnough = errors.New("no further entry is wanted")

// whole returns the publish that the entry at seq assembles, with its payload, or entry.Missing if
// a piece is gone. The seal has dropped the pieces that were applied, and those have no numbers
// in the successor, so the message is rescued as one entry.
func (entries source) whole(a *entry.Assemble, seq ident.Seq) (entry.Op, error) {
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

// survey counts the entries that are not blank, and finds the last of them.
func (entries source) survey() (count, last ident.Seq, _ error) {
	err := entries(0, func(seq ident.Seq, encoded []byte) error {
		if !bytes.Equal(encoded, blank) {
			count, last = count+1, seq
		}
		return nil
	})
	return count, last, err
}
