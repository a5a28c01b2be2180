package store

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// Origin returns what is known of one origin, however old. That is zero if nothing is, or if
// the origin cannot be read; Trouble then reports the damage.
func (s *Store) Origin(incarnation ident.Incarnation) state.Origin {
	s.mu.Lock()
	defer s.mu.Unlock()
	o, inMemory := s.machine.Origin(incarnation)
	if inMemory || s.refusal() != nil {
		return o
	}
	o, err := schema.GetOrigin(s.tables, incarnation)
	if s.health.Note(err) != nil {
		return state.Origin{}
	}
	return o
}

// OriginName is how users see the origin of a message.
func (s *Store) OriginName(incarnation ident.Incarnation) string {
	if incarnation == ident.Cluster {
		return "will"
	}
	name, ok := s.originNames.Load(incarnation)
	if !ok {
		name = s.Origin(incarnation).String()
		s.originNames.Store(incarnation, name)
	}
	return name.(string)
}

// Origins lists, by node, the origins that are open or have lost entries, and the latest
// limits.SealedOrigins of the others.
func (s *Store) Origins() []state.Origin {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.machine.Origins()
}

// LiveOrigins names the origins that may have connections, in no order.
func (s *Store) LiveOrigins() []ident.Origin {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.machine.LiveOrigins()
}
