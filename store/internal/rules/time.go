package rules

import (
	"cmp"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// tick handles the timers that are due, earliest first and up to a limit. Apply reads no clock, so every deadline is a
// timer in one replicated table, and the leader commits a tick when the first is due.
func (m *Machine) tick() {
	var due []schema.Timer
	check(schema.ScanTimers(m.tables, m.due, func(t schema.Timer) bool {
		if t.Due > m.meta.Head.RunTime() {
			return false
		}
		due = append(due, t)
		return len(due) < ruleset.TimersPerTick
	}))
	for _, t := range due {
		switch t.Kind {
		case schema.SessionTimer:
			m.updateSession(t.Name, func(s *session) {
				s.mayEndLater = true
				m.runDeadlines(s)
			})
		case schema.GroupTimer:
			g := m.loadGroup(t.Name)
			g.overdue, g.unbalanced = true, true
		case schema.OriginTimer:
			m.endMoreConnections(t)
		case schema.ValueTimer:
			m.expireValue(t.Name)
		case schema.SessionHoldsTimer:
			m.updateSession(t.Name, m.releaseSessionHolds)
		case schema.GroupHoldsTimer:
			m.loadGroup(t.Name).progressed = true
		case schema.ProducerTimer:
			m.updateProducer(t.Name, func(*state.Producer) {}) // updateProducer itself forgets an idle producer.
		}
	}
	m.findDue()
}

// findDue sets m.due. It searches from the old value, so as not to step over the same deleted keys again.
func (m *Machine) findDue() {
	from := m.due
	m.due = 0
	check(schema.ScanTimers(m.tables, from, func(t schema.Timer) bool {
		m.due = t.Due
		return false
	}))
}

// Due tells the leader when a tick may be worth a commit. It is zero if there is no timer.
func (m *Machine) Due() ident.RunTime { return m.due }

// moveTimer moves a timer from t.Due to due. Zero means no timer, so it also creates and deletes timers.
func (m *Machine) moveTimer(t schema.Timer, due ident.RunTime) {
	if t.Due == due {
		return
	}
	if t.Due != 0 {
		schema.DeleteTimer(m.tables, t)
	}
	if due != 0 {
		t.Due = due
		schema.PutTimer(m.tables, t)
		m.due = min(cmp.Or(m.due, due), due)
	}
}

// nextTick returns the time for a timer that is due at once. It is never zero, which would mean no timer.
func (m *Machine) nextTick() ident.RunTime { return max(m.meta.Head.RunTime(), 1) }

// skip records the time between the previous commit and this one as a jump or as downtime, as far as
// the leader did not see it pass. A leader repeats the command until it has applied it, and the
// repeats find nothing left to skip. A cluster's first commit skips nothing, since nothing can age yet.
func (m *Machine) skip(c entry.Skip, previous ident.CommitTime) {
	head, from := &m.meta.Head, max(c.From, previous)
	if len(m.skips) > 0 {
		from = max(from, m.skips[len(m.skips)-1].To)
	}
	if previous == 0 || from >= head.Time || head.Time-from <= ruleset.SkipMillis {
		return
	}
	if c.Downtime {
		head.Skipped.Downtime += uint64(head.Time - from)
	} else {
		head.Skipped.Jumps += uint64(head.Time - from)
	}
	kept := m.skips[max(len(m.skips)+1-ruleset.Skips, 0):]
	m.skips = append(slices.Clip(kept), state.Skip{From: from, To: head.Time, Total: head.Skipped})
	schema.PutSkips(m.tables, m.skips)
}

// Skips returns the latest intervals of commit time that did not count as run time.
func (m *Machine) Skips() state.Skips { return m.skips }
