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

// SessionLane stands for the session's own subscriptions, which never move.
const SessionLane Lane = -1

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
	// skipThrough is the position that the program has already got to.
	skipThrough ident.Position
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

func (m *Machine[M]) sortedGrants() []*grant {
	return slices.SortedFunc(maps.Values(m.grants), func(a, b *grant) int { return cmp.Compare(a.lane, b.lane) })
}

// SetGrants takes all the lanes that the connection holds. Those that are to stop have until deadline.
func (m *Machine[M]) SetGrants(grants []extension.Grant, deadline time.Time) {
	if !m.connected {
		return
	}
	held := make(map[Lane]ident.Grant, len(grants))
	for _, g := range grants {
		held[Lane(g.Lane)] = g.Grant
	}
	m.endGrants(func(g *grant) bool { return g.lane != SessionLane && (g.stale || held[g.lane] != g.number) }, held)
	m.allLanesRevoked = true
	for _, listed := range grants {
		lane := Lane(listed.Lane)
		if m.grants[lane] == nil {
			m.grants[lane] = &grant{lane: lane, number: listed.Grant}
			m.hooks = append(m.hooks, Hook{Lane: lane, grant: m.grants[lane]})
		}
		m.allLanesRevoked = m.allLanesRevoked && listed.Stop
		if listed.Stop || m.closing {
			m.stop(m.grants[lane], deadline)
		}
	}
	m.abandonBuffered(func(item *Item[M]) bool { return m.grants[item.lane].phase > active })
}

// endGrants ends the grants that are gone. A lane that is held again keeps its pending commits,
// which then go by position.
func (m *Machine[M]) endGrants(hasEnded func(*grant) bool, held map[Lane]ident.Grant) {
	lost := map[Lane]bool{}
	for _, g := range m.sortedGrants() {
		if hasEnded(g) {
			lost[g.lane] = true
			m.endGrant(g)
		}
	}
	if len(lost) == 0 {
		return
	}
	m.requeueCommits(func(item *Item[M]) bool { return lost[item.lane] })
	for _, item := range m.unfinished {
		if lost[item.lane] {
			_, heldAgain := held[item.lane]
			item.serial = 0
			if !heldAgain || item.state == Buffered || item.state == HandedOut && m.config.HasHooks {
				m.setState(item, Abandoned)
			}
		}
	}
	m.commitQueue = slices.DeleteFunc(m.commitQueue, func(item *Item[M]) bool { return item.state != CommitQueued })
	m.queuePubacks()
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
		m.markStopped(g)
	}
}

// markStopped leaves it to the DISCONNECT to hand over the lanes of a machine that closes.
func (m *Machine[M]) markStopped(g *grant) {
	g.phase = stopped
	if g.lane != SessionLane && !m.closing {
		m.toRelease = append(m.toRelease, g)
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
		m.markStopped(g)
	case !h.Stop && g.phase == starting:
		g.phase, g.skipThrough = active, after
		for _, a := range m.arrivals {
			if a.buffered() && a.item.lane == g.lane && a.item.position <= after {
				m.queueCommit(a.item)
			}
		}
		m.queuePubacks()
	}
}

// StartFailed takes the place of HookDone, and ends the machine. That grant gets no stop hook.
func (m *Machine[M]) StartFailed(cause error) {
	g := m.hooks[0].grant
	m.hooks, g.started = slices.DeleteFunc(m.hooks, func(h Hook) bool { return h.grant == g }), false
	m.Fail(cause)
}

// StillHeld reports whether the grant of a hook has not ended.
func (h Hook) StillHeld() bool { return h.grant.phase != ended }

// Number is that of the hook's grant. It never changes.
func (h Hook) Number() ident.Grant { return h.grant.number }

// GrantOf is the number of the grant under which Read has just handed out an item.
func (m *Machine[M]) GrantOf(item *Item[M]) ident.Grant { return m.grants[item.lane].number }
