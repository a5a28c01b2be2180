package reading

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// Lane is a lane of the group, or Own.
type Lane int

// Own stands for the session's own subscriptions, which never move.
const Own Lane = -1

type phase uint8

const (
	// starting and stopping wait for a hook, and stopped for a request to release it.
	starting phase = iota
	active
	stopping
	stopped
	released
	ended
)

type grant struct {
	lane   Lane
	number ident.Grant
	phase  phase
	// started means that its start hook has begun, so that a stop hook is owed.
	started bool
	// stale means that it was an earlier connection's, and its fate is not yet known.
	stale bool
	// after is the position that the program has already got to.
	after ident.Position
}

// Hook is the start or the stop of one grant.
type Hook struct {
	Lane Lane
	Stop bool
	// Deadline is for a stop. Lost means that the grant has ended already.
	Deadline time.Time
	Lost     bool
	grant    *grant
}

func (m *Machine[M]) byLane() []*grant {
	return slices.SortedFunc(maps.Values(m.grants), func(a, b *grant) int { return cmp.Compare(a.lane, b.lane) })
}

// Noticed takes all the lanes that the connection holds. Those that are to stop have until deadline.
func (m *Machine[M]) Noticed(grants []extension.Grant, deadline time.Time) {
	if !m.connected {
		return
	}
	held := make(map[Lane]ident.Grant, len(grants))
	for _, g := range grants {
		held[Lane(g.Lane)] = g.Grant
	}
	m.lose(func(g *grant) bool { return g.lane != Own && (g.stale || held[g.lane] != g.number) }, held)
	m.idle = true
	for _, terms := range grants {
		lane := Lane(terms.Lane)
		if m.grants[lane] == nil {
			m.grants[lane] = &grant{lane: lane, number: terms.Grant}
			m.hooks = append(m.hooks, Hook{Lane: lane, grant: m.grants[lane]})
		}
		if m.idle = m.idle && terms.Stop; terms.Stop || m.closing {
			m.stop(m.grants[lane], deadline)
		}
	}
	m.discard(func(item *Item[M]) bool { return m.grants[item.lane].phase > active })
}

// lose ends the grants that are gone. A lane that is held again keeps its pending commits,
// which then go by position.
func (m *Machine[M]) lose(gone func(*grant) bool, held map[Lane]ident.Grant) {
	lost := map[Lane]bool{}
	for _, g := range m.byLane() {
		if gone(g) {
			lost[g.lane] = true
			m.endGrant(g)
		}
	}
	if len(lost) == 0 {
		return
	}
	m.askAgain(func(item *Item[M]) bool { return lost[item.lane] })
	for _, item := range m.open {
		if _, back := held[item.lane]; lost[item.lane] {
			if item.serial = 0; !back || item.state == Buffered || item.state == Handed && m.config.Hooked {
				m.set(item, Abandoned)
			}
		}
	}
	m.wanted = slices.DeleteFunc(m.wanted, func(item *Item[M]) bool { return item.state != Wanted })
	m.receive()
}

func (m *Machine[M]) endGrant(g *grant) {
	m.stop(g, time.Time{})
	g.phase = ended
	delete(m.grants, g.lane)
}

func (m *Machine[M]) stop(g *grant, deadline time.Time) {
	switch {
	case g.phase > active:
	case g.started:
		g.phase, m.hooks = stopping, append(m.hooks, Hook{Lane: g.lane, Stop: true, Deadline: deadline, grant: g})
	default:
		m.hooks = slices.DeleteFunc(m.hooks, func(h Hook) bool { return h.grant == g })
		m.yield(g)
	}
}

// yield leaves it to the DISCONNECT to hand over the lanes of a machine that closes.
func (m *Machine[M]) yield(g *grant) {
	if g.phase = stopped; g.lane != Own && !m.closing {
		m.yielded = append(m.yielded, g)
	}
}

// NextHook gives the hook to run. It gives the same one until HookDone.
func (m *Machine[M]) NextHook() (_ Hook, ok bool) {
	if len(m.hooks) == 0 {
		return Hook{}, false
	}
	h := m.hooks[0]
	h.grant.started, h.Lost = true, h.grant.phase == ended
	return h, true
}

// HookDone takes the end of the hook that NextHook gave. after is where a start hook says that
// the program has got to: messages up to there are committed unread.
func (m *Machine[M]) HookDone(after ident.Position) {
	h := m.hooks[0]
	m.hooks = m.hooks[1:]
	switch g := h.grant; {
	case h.Stop && g.phase == stopping:
		m.yield(g)
	case !h.Stop && g.phase == starting:
		g.phase, g.after = active, after
		for _, a := range m.arrivals {
			if a.buffered() && a.item.lane == g.lane && a.item.position <= after {
				m.want(a.item)
			}
		}
		m.receive()
	}
}

// StartFailed takes the place of HookDone, and ends the machine. That grant gets no stop hook.
func (m *Machine[M]) StartFailed(cause error) {
	g := m.hooks[0].grant
	m.hooks, g.started = slices.DeleteFunc(m.hooks, func(h Hook) bool { return h.grant == g }), false
	m.Fail(cause)
}

// Holds reports whether the grant of a hook has not ended.
func (h Hook) Holds() bool { return h.grant.phase != ended }

// Number is that of the hook's grant. It never changes.
func (h Hook) Number() ident.Grant { return h.grant.number }

// GrantOf is the number of the grant under which Read has just handed out an item.
func (m *Machine[M]) GrantOf(item *Item[M]) ident.Grant { return m.grants[item.lane].number }
