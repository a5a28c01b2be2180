package reading

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// Lane is a lane of the group, or SessionLane.
type Lane int

// SessionLane holds all the messages of a Reader that is in no group. It never moves to another client.
const SessionLane Lane = -1

type phase uint8

const (
	// A grant waits for its hook while it is starting or stopping. Once stopped, it waits for a request to release it.
	starting phase = iota
	active
	stopping
	stopped
	released
	ended
)

// grant is this member's hold on one lane.
type grant struct {
	lane   Lane
	number ident.Grant
	phase  phase
	// started means that the start hook has begun, so the grant must get a stop hook.
	started bool
	// stale means that the grant belongs to an earlier connection. It ends once the new connection's grants are known.
	stale bool
	// skipThrough is the position up to which the program has already processed the lane.
	skipThrough ident.Position
}

// Hook is the start or the stop of one grant.
type Hook struct {
	Lane Lane
	Stop bool
	// Deadline and Lost are set for a stop. Lost means that the grant has already ended.
	Deadline time.Time
	Lost     bool
	grant    *grant
}

func (m *Machine[M]) sortedGrants() []*grant {
	return slices.SortedFunc(maps.Values(m.grants), func(a, b *grant) int { return cmp.Compare(a.lane, b.lane) })
}

// SetGrants handles a notice, which lists all the connection's lanes. A lane that is to stop has until deadline.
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

// endGrants also abandons the grants' messages. A lane that is in held has been granted again, so it keeps its pending
// commits, which are then sent by position.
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

// stop queues a grant's stop hook. If the start hook has not begun, it cancels that instead.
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

// markStopped queues a grant for release. A closing machine releases nothing, because its DISCONNECT frees all lanes.
func (m *Machine[M]) markStopped(g *grant) {
	g.phase = stopped
	if g.lane != SessionLane && !m.closing {
		m.toRelease = append(m.toRelease, g)
	}
}

// NextHook returns the next hook to run. It returns the same hook until HookDone or StartFailed is called.
func (m *Machine[M]) NextHook() (_ Hook, ok bool) {
	if len(m.hooks) == 0 {
		return Hook{}, false
	}
	h := m.hooks[0]
	h.grant.started, h.Lost = true, h.grant.phase == ended
	return h, true
}

// HookDone reports that the hook from NextHook has returned. For a start hook, after is the position that the program
// has already reached: the lane's messages up to there are committed without being read.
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

// StartFailed replaces HookDone if a start hook fails. It ends the machine, and that grant gets no stop hook.
func (m *Machine[M]) StartFailed(cause error) {
	g := m.hooks[0].grant
	m.hooks, g.started = slices.DeleteFunc(m.hooks, func(h Hook) bool { return h.grant == g }), false
	m.Fail(cause)
}

// StillHeld reports whether the hook's grant has not ended.
func (h Hook) StillHeld() bool { return h.grant.phase != ended }

// Number returns the number of the hook's grant. That never changes, so the caller needs no lock.
func (h Hook) Number() ident.Grant { return h.grant.number }

// GrantOf returns the number of the grant under which Read has just handed out item.
func (m *Machine[M]) GrantOf(item *Item[M]) ident.Grant { return m.grants[item.lane].number }
