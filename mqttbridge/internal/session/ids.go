package session

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
)

// idSet is packet ids, 64 to a word. Those in use are mostly consecutive, and so take a few words.
type idSet struct{ words []idWord }

type idWord struct {
	number ident.PacketID
	bits   uint64
}

// locate finds the place of id's word, which is never empty, and id's bit in it.
func (s *idSet) locate(id ident.PacketID) (i int, bit uint64, exists bool) {
	number := id / 64
	for end := len(s.words); i < end; {
		if middle := (i + end) / 2; s.words[middle].number < number {
			i = middle + 1
		} else {
			end = middle
		}
	}
	return i, 1 << (id % 64), i < len(s.words) && s.words[i].number == number
}

func (s *idSet) has(id ident.PacketID) bool {
	i, bit, exists := s.locate(id)
	return exists && s.words[i].bits&bit != 0
}

// add reports whether id is new.
func (s *idSet) add(id ident.PacketID) bool {
	i, bit, exists := s.locate(id)
	if !exists {
		s.words = slices.Insert(s.words, i, idWord{number: id / 64})
	}
	was := s.words[i].bits
	s.words[i].bits |= bit
	return was&bit == 0
}

func (s *idSet) remove(id ident.PacketID) {
	if i, bit, exists := s.locate(id); exists {
		if s.words[i].bits &^= bit; s.words[i].bits == 0 {
			s.words = slices.Delete(s.words, i, i+1)
		}
	}
}
