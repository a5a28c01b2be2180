package bench

import (
	"slices"
	"sort"
)

// seqSet is a set of sequence numbers: all those below next, except those in gaps. Numbers that arrive in order cost no memory.
type seqSet struct {
	next uint64
	// gaps are in order, and none is empty.
	gaps []span
}

// span is the half-open range [from, to).
type span struct{ from, to uint64 }

type arrival int

const (
	inOrder arrival = iota
	// reordered means that the number is new, but a higher one arrived before it.
	reordered
	repeated
)

func (s *seqSet) add(seq uint64) arrival {
	if seq >= s.next {
		if seq > s.next {
			s.gaps = append(s.gaps, span{s.next, seq})
		}
		s.next = seq + 1
		return inOrder
	}
	i := s.gapAfter(seq)
	if i == len(s.gaps) || seq < s.gaps[i].from {
		return repeated
	}
	// seq splits its gap into two parts, either of which may be empty.
	parts := []span{{s.gaps[i].from, seq}, {seq + 1, s.gaps[i].to}}
	parts = slices.DeleteFunc(parts, func(part span) bool { return part.from == part.to })
	s.gaps = slices.Replace(s.gaps, i, i+1, parts...)
	return reordered
}

// gapAfter returns the index of the first gap that ends above seq.
func (s *seqSet) gapAfter(seq uint64) int {
	return sort.Search(len(s.gaps), func(i int) bool { return s.gaps[i].to > seq })
}

func (s *seqSet) firstMissing() uint64 {
	if len(s.gaps) > 0 {
		return s.gaps[0].from
	}
	return s.next
}

func (s *seqSet) countIn(of span) uint64 {
	to := min(of.to, s.next)
	if to <= of.from {
		return 0
	}
	n := to - of.from
	for _, gap := range s.gaps[s.gapAfter(of.from):] {
		if gap.from >= to {
			break
		}
		n -= min(gap.to, to) - max(gap.from, of.from)
	}
	return n
}

// countMissingFrom counts the numbers that are in s and not in other.
func (s *seqSet) countMissingFrom(other *seqSet) uint64 {
	n := s.countIn(span{other.next, s.next})
	for _, gap := range other.gaps {
		n += s.countIn(gap)
	}
	return n
}
