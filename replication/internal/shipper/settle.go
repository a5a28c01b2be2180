package shipper

import (
	"context"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/replication/internal/originlog"
)

// source visits an origin's encoded entries in order, until visit fails.
type source func(visit func(seq ident.Seq, encoded []byte) error) error

// settle ships what is left of an ended origin, seals it and removes its log.
//
// If someone else sealed the origin first, the acknowledged publishes that did not
// make it go again, versions kept, under the origin's successor. Every step can be
// repeated, so a crash anywhere in here loses nothing and doubles nothing.
func (s *Shipper) settle(ctx context.Context, p *pipe, left *originlog.Leftover) error {
	origin, last, entries := left.Origin, left.Last, source(left.Each)
	for last > 0 {
		if known := p.origins.Origin(origin.Incarnation); !known.Sealed {
			if err := shipAbove(ctx, p, origin, known.Mark, entries); err != nil {
				return err
			}
			if err := p.commit(ctx, entry.Seal{Origin: origin, Last: last}); err != nil {
				return err
			}
		}
		entries, last = stranded(p.origins.Origin(origin.Incarnation), entries), 0
		if err := entries(func(seq ident.Seq, _ []byte) error { last = seq; return nil }); err != nil {
			return err
		}
		if last > 0 {
			s.config.Logger.Warn("origin was sealed with publishes unshipped; shipping them under a new incarnation",
				"origin", origin.String(), "publishes", uint64(last))
		}
		origin.Incarnation = origin.Incarnation.Successor()
	}
	return left.Remove()
}

func shipAbove(ctx context.Context, p *pipe, origin ident.Origin, mark ident.Seq, entries source) error {
	var batch entry.Batch
	err := entries(func(seq ident.Seq, encoded []byte) error {
		if seq <= mark {
			return nil
		}
		if batch.Count == 0 {
			batch = entry.Batch{Origin: origin, First: seq}
		}
		if batch.Add(encoded); len(batch.Body) < limits.BatchBytes {
			return nil
		}
		full := batch
		batch = entry.Batch{}
		return p.push(ctx, full)
	})
	if err != nil || batch.Count == 0 {
		return err
	}
	return p.push(ctx, batch)
}

// stranded is the publishes that a sealed origin never got applied and that no
// client will send again, numbered from 1.
func stranded(sealed state.Origin, entries source) source {
	return func(visit func(ident.Seq, []byte) error) error {
		var renumbered ident.Seq
		return entries(func(seq ident.Seq, encoded []byte) error {
			if sealed.Applied(seq) {
				return nil
			}
			e, err := entry.Decode(encoded, sealed.Incarnation)
			if publish, ok := e.Op.(*entry.Publish); !ok || publish.AwaitsQuorum {
				return err
			}
			renumbered++
			return visit(renumbered, encoded)
		})
	}
}
