package rules

import (
	"cmp"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// seal records what never came, releases what waited for it, and ends the
// origin's connections.
func (m *Machine) seal(s entry.Seal) error {
	o, err := m.loadOrigin(s.Origin)
	if err != nil {
		return err
	}
	if o.Sealed {
		return nil
	}
	m.originsChanged = true
	o.Sealed, o.Highest = true, max(o.Highest, s.Last)
	for _, gap := range o.Gaps() {
		o.AppliedThrough, o.Lost = gap.Last, o.Lost.Append(gap)
		if _, err := m.applyBuffered(o); err != nil {
			return err
		}
	}
	m.dropStaged(o)
	schema.PutOrigin(m.tables, o)
	m.events = append(m.events, state.Sealed{Origin: o.Origin, Lost: slices.Clone(o.Lost)})
	if s.DelaysDisconnects {
		m.moveTimer(schema.Timer{Kind: schema.OriginTimer, Origin: o.Incarnation}, m.meta.Head.RunTime()+ruleset.DisconnectDelayMillis)
		return nil
	}
	return m.endConnections(o, "")
}

// declareLost ends the connections of a silent origin, and leaves its log open.
func (m *Machine) declareLost(l entry.DeclareLost) error {
	o, err := m.loadOrigin(l.Origin)
	if err != nil {
		return err
	}
	o.DeclaredLost = true
	schema.PutOrigin(m.tables, o)
	return m.endConnections(o, "")
}

// endConnections ends some connections of a lost or sealed origin, from a client on.
// It leaves the rest to a tick, so that a large node's end does not hold up apply.
func (m *Machine) endConnections(o *state.Origin, from string) error {
	clients, err := schema.Connections(m.tables, o.Incarnation, from, ruleset.DisconnectsPerStep+1)
	if err != nil {
		return err
	}
	if len(clients) > ruleset.DisconnectsPerStep {
		rest := schema.Timer{Kind: schema.OriginTimer, Origin: o.Incarnation, Name: clients[ruleset.DisconnectsPerStep]}
		m.moveTimer(rest, max(m.meta.Head.RunTime(), 1))
		clients = clients[:ruleset.DisconnectsPerStep]
	}
	end := func(s *session) error {
		if s.SurvivesCutOff && !s.Will.Armed && !o.Sealed {
			return m.revokeLanes(s)
		}
		s.mayEndLater = true
		return m.disconnect(s, state.Lost)
	}
	for _, client := range clients {
		if err := m.updateSession(client, end); err != nil {
			return err
		}
	}
	return nil
}

// endMoreConnections stops if the origin is back: it ends what it has closed itself.
func (m *Machine) endMoreConnections(t schema.Timer) error {
	m.moveTimer(t, 0)
	if o := m.peekOrigin(t.Origin); o.DeclaredLost || o.Sealed {
		return m.endConnections(o, t.Name)
	}
	return nil
}

// recordLost notes an entry that can never be applied, and tells a client that may be waiting for it.
func (m *Machine) recordLost(o *state.Origin, seq ident.Seq) {
	o.Lost = o.Lost.With(seq)
	m.events = append(m.events, state.Fenced{Origin: o.Incarnation, Seq: seq})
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
