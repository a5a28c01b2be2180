package rules

import (
	"cmp"
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// Each start of a node adds an origin, so the machine keeps in memory only those that are open,
// have lost entries or ended lately. The others keep a row of some 50 bytes in the tables: a node
// may return at any time with an old origin log, and a retained value names its origin for good.
// What is in memory never changes the outcome of a commit.

// Origin returns an origin if it is in memory.
func (m *Machine) Origin(incarnation ident.Incarnation) (_ state.Origin, inMemory bool) {
	if o := m.origins[incarnation]; o != nil {
		return o.Clone(), true
	}
	return state.Origin{}, false
}

// Origins returns the origins in memory, by node and then by incarnation.
func (m *Machine) Origins() []state.Origin {
	origins := make([]state.Origin, 0, len(m.origins))
	for _, o := range m.origins {
		origins = append(origins, o.Clone())
	}
	slices.SortFunc(origins, func(a, b state.Origin) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Incarnation, b.Incarnation))
	})
	return origins
}

// LiveOrigins names the origins that are neither sealed nor declared lost.
func (m *Machine) LiveOrigins() (live []ident.Origin) {
	for _, o := range m.origins {
		if !o.Sealed && !o.DeclaredLost {
			live = append(live, o.Origin)
		}
	}
	return live
}

// peekOrigin is for a rule that reads an origin other than that of its batch. It returns the zero value for
// an unknown origin. It also does after a read error, which it keeps in peekErr to fail the commit.
func (m *Machine) peekOrigin(incarnation ident.Incarnation) *state.Origin {
	if o := m.origins[incarnation]; o != nil {
		return o
	}
	o, err := schema.GetOrigin(m.tables, incarnation)
	m.peekErr = cmp.Or(m.peekErr, err)
	return &o
}

// loadOrigin brings an origin into memory, and creates it if it is unknown.
func (m *Machine) loadOrigin(origin ident.Origin) (*state.Origin, error) {
	if o := m.origins[origin.Incarnation]; o != nil {
		return o, nil
	}
	o, err := schema.GetOrigin(m.tables, origin.Incarnation)
	if err != nil {
		return nil, err
	}
	if !o.Sealed { // Only a sealed origin ever leaves memory.
		o.Origin = origin
	}
	m.origins[origin.Incarnation], m.originsChanged = &o, true
	return &o, nil
}

// evictOldOrigins runs between commits, when no rule holds an origin.
func (m *Machine) evictOldOrigins() {
	m.originsChanged = false
	var ended []*state.Origin
	for _, o := range m.origins {
		if o.Sealed && len(o.Lost) == 0 {
			ended = append(ended, o)
		}
	}
	slices.SortFunc(ended, func(a, b *state.Origin) int {
		return cmp.Or(cmp.Compare(a.Version, b.Version), cmp.Compare(a.Incarnation, b.Incarnation))
	})
	for _, o := range ended[:max(len(ended)-limits.SealedOrigins, 0)] {
		delete(m.origins, o.Incarnation)
	}
}
