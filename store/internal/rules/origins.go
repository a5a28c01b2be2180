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

// seal ends an origin. It records the gaps as lost, applies the entries behind them, and ends the origin's connections.
func (m *Machine) seal(s entry.Seal) {
	o := m.loadOrigin(s.Origin)
	if o.Sealed {
		return
	}
	m.originsChanged = true
	o.Sealed, o.Highest = true, max(o.Highest, s.Last)
	for _, gap := range o.Gaps() {
		o.AppliedThrough, o.Lost = gap.Last, o.Lost.Append(gap)
		m.applyBuffered(o)
	}
	m.dropStaged(o)
	schema.PutOrigin(m.tables, o)
	m.events = append(m.events, state.Sealed{Origin: o.Origin, Lost: slices.Clone(o.Lost)})
	if s.DelaysDisconnects {
		m.moveTimer(schema.Timer{Kind: schema.OriginTimer, Origin: o.Incarnation}, m.meta.Head.RunTime()+ruleset.DisconnectDelayMillis)
	} else {
		m.endConnections(o, "")
	}
}

func (m *Machine) declareLost(l entry.DeclareLost) {
	o := m.loadOrigin(l.Origin)
	o.DeclaredLost = true
	schema.PutOrigin(m.tables, o)
	m.endConnections(o, "")
}

// endConnections ends the connections of a lost or sealed origin, starting at the client from. Beyond a limit it
// leaves the rest to a tick, so that the end of a large node does not stall apply.
func (m *Machine) endConnections(o *state.Origin, from string) {
	const limit = ruleset.DisconnectsPerStep
	clients := must(schema.Connections(m.tables, o.Incarnation, from, limit+1))
	if len(clients) > limit {
		m.moveTimer(schema.Timer{Kind: schema.OriginTimer, Origin: o.Incarnation, Name: clients[limit]}, m.nextTick())
		clients = clients[:limit]
	}
	for _, client := range clients {
		s := m.loadSession(client)
		if s.SurvivesCutOff && !s.Will.Armed && !o.Sealed {
			m.revokeLanes(s)
		} else {
			s.mayEndLater = true
			m.disconnect(s, state.OriginLost)
		}
		m.saveSession(s)
	}
}

// endMoreConnections continues endConnections, unless the node is back and can end its own connections.
func (m *Machine) endMoreConnections(t schema.Timer) {
	m.moveTimer(t, 0)
	if o := m.peekOrigin(t.Origin); o.DeclaredLost || o.Sealed {
		m.endConnections(o, t.Name)
	}
}

// recordLost gives up an entry, and tells the client that may be waiting for it.
func (m *Machine) recordLost(o *state.Origin, seq ident.Seq) {
	o.Lost = o.Lost.With(seq)
	m.events = append(m.events, state.Fenced{Origin: o.Incarnation, Seq: seq})
}

// loadOrigin brings an origin into memory, and creates it if it is unknown.
func (m *Machine) loadOrigin(origin ident.Origin) *state.Origin {
	if o := m.origins[origin.Incarnation]; o != nil {
		return o
	}
	o := m.peekOrigin(origin.Incarnation)
	if !o.Sealed { // Only sealed origins ever leave memory, so this one is new.
		o.Origin = origin
	}
	m.origins[origin.Incarnation], m.originsChanged = o, true
	return o
}

// peekOrigin reads an origin without keeping it in memory. An unknown origin is zero.
func (m *Machine) peekOrigin(incarnation ident.Incarnation) *state.Origin {
	if o := m.origins[incarnation]; o != nil {
		return o
	}
	return new(must(schema.GetOrigin(m.tables, incarnation)))
}

// evictOldOrigins keeps in memory only the origins that are open, have lost entries or ended lately, since each
// start of a node adds one. It must run between commits, when no rule is using an origin. An evicted origin keeps
// its row for good: its node may return with an old origin log, and retained values name it.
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

// Origin returns an origin if it is in memory.
func (m *Machine) Origin(incarnation ident.Incarnation) (_ state.Origin, inMemory bool) {
	if o := m.origins[incarnation]; o != nil {
		return o.Clone(), true
	}
	return state.Origin{}, false
}

// Origins returns the origins in memory, sorted by node and then by incarnation.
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

// LiveOrigins returns the origins that are neither sealed nor declared lost, in no order.
func (m *Machine) LiveOrigins() (live []ident.Origin) {
	for _, o := range m.origins {
		if !o.Sealed && !o.DeclaredLost {
			live = append(live, o.Origin)
		}
	}
	return live
}
