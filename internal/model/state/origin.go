package state

import (
	"slices"
	"sort"

	"github.com/braidmq/braidmq/internal/model/ident"
)

// Origin is the cluster's record of one origin: which of its entries are applied, waiting or lost.
type Origin struct {
	ident.Origin
	// AppliedThrough is the seq up to which every entry is applied or lost, and is never applied again.
	AppliedThrough ident.Seq
	// Version is the highest version among those entries. The node's later entries are above it.
	Version ident.Version
	// Highest is the highest seq that has been seen.
	Highest ident.Seq
	// Held is the entries that have arrived ahead of a gap and wait in the gap buffer. HeldBytes is their size.
	Held      Ranges
	HeldBytes uint64
	Sealed    bool
	// DeclaredLost means that the origin was declared lost, and has shown no live connection since.
	DeclaredLost bool
	// LocalAck means that the origin has accepted a connection under --ack local.
	LocalAck bool
	// Lost is the entries that were missing when the origin was sealed, or were damaged in its log.
	Lost Ranges
	// Duplicates counts entries that arrived again and were skipped.
	Duplicates uint64
	// Refused counts entries that arrived when the gap buffer was full or the origin was sealed.
	Refused uint64
	// Staged is zero unless the origin is in the middle of a large payload.
	Staged Staged
}

// Staged describes the pieces of a payload that wait for their entry.Assemble.
type Staged struct {
	// Start and Size are those of each entry.Piece.
	Start ident.Seq
	Size  uint32
	// Pieces and Bytes count what has arrived so far.
	Pieces, Bytes uint32
}

// TrimPoint returns the seq up to which the node may trim its origin log. It must keep staged pieces, because a seal
// drops them and the node must then ship their message again.
func (o Origin) TrimPoint() ident.Seq {
	switch {
	case o.Sealed:
		return 0
	case o.Staged.Size > 0:
		return o.Staged.Start - 1
	}
	return o.AppliedThrough
}

// Applied reports whether the entry seq has been applied.
func (o Origin) Applied(seq ident.Seq) bool { return seq <= o.AppliedThrough && !o.Lost.Contains(seq) }

// Gaps lists the entries that are known to exist and have not arrived.
func (o Origin) Gaps() Ranges {
	var gaps Ranges
	next := o.AppliedThrough + 1
	for _, held := range o.Held {
		gaps = append(gaps, Range{next, held.First - 1})
		next = held.Last + 1
	}
	if next <= o.Highest {
		gaps = append(gaps, Range{next, o.Highest})
	}
	return gaps
}

// Clone returns a copy that shares no memory with o.
func (o Origin) Clone() Origin {
	o.Held, o.Lost = slices.Clone(o.Held), slices.Clone(o.Lost)
	return o
}

// Range is the entries from First to Last, both included.
type Range struct{ First, Last ident.Seq }

// Ranges is a set of seqs, as ascending ranges that neither overlap nor touch.
type Ranges []Range

// Count returns the number of seqs in the set.
func (rs Ranges) Count() uint64 {
	var n uint64
	for _, r := range rs {
		n += uint64(r.Last-r.First) + 1
	}
	return n
}

// Contains reports whether seq is in the set.
func (rs Ranges) Contains(seq ident.Seq) bool {
	i := rs.search(seq)
	return i < len(rs) && rs[i].First <= seq
}

// With adds a seq that is not in the set, reusing the set's memory.
func (rs Ranges) With(seq ident.Seq) Ranges {
	i := rs.search(seq)
	extendsLeft := i > 0 && rs[i-1].Last+1 == seq
	extendsRight := i < len(rs) && rs[i].First == seq+1
	switch {
	case extendsLeft && extendsRight:
		rs[i-1].Last = rs[i].Last
		return slices.Delete(rs, i, i+1)
	case extendsLeft:
		rs[i-1].Last = seq
	case extendsRight:
		rs[i].First = seq
	default:
		return slices.Insert(rs, i, Range{seq, seq})
	}
	return rs
}

// Append adds a range that lies above all of the set.
func (rs Ranges) Append(r Range) Ranges {
	rs = rs.With(r.First)
	rs[len(rs)-1].Last = r.Last
	return rs
}

// search returns the index of the first range that ends at or above seq.
func (rs Ranges) search(seq ident.Seq) int {
	return sort.Search(len(rs), func(i int) bool { return rs[i].Last >= seq })
}
