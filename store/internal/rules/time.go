package rules

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

func (m *Machine) tick() error {
	var due []schema.Timer
	err := schema.ScanTimers(m.tables, m.due, func(t schema.Timer) bool {
		if t.Due > m.meta.Head.RunTime() {
			return false
		}
		due = append(due, t)
		return len(due) < ruleset.TimersPerTick
	})
	for i := 0; err == nil && i < len(due); i++ {
		switch t := due[i]; t.Kind {
		case schema.SessionTimer:
			err = m.updateSession(t.Name, m.ageInSteps)
		case schema.GroupTimer:
			err = m.markOverdue(t.Name)
		case schema.OriginTimer:
			err = m.endMoreConnections(t)
		case schema.ValueTimer:
			err = m.expireValue(t.Name)
		case schema.SessionHoldsTimer:
			err = m.updateSession(t.Name, m.releaseSessionHolds)
		case schema.GroupHoldsTimer:
			err = m.markServed(t.Name)
		case schema.ProducerTimer:
			err = m.updateProducer(t.Name, func(*state.Producer) {})
		}
	}
	if err != nil {
		return err
	}
	return m.findDue()
}

// findDue starts from the last due time, to pass over no deleted timers twice.
func (m *Machine) findDue() error {
	from := m.due
	m.due = 0
	return schema.ScanTimers(m.tables, from, func(t schema.Timer) bool {
		m.due = t.Due
		return false
	})
}

// Due is no later than the first timer, and zero if there is none. It is not
// replicated: it only tells the leader when a tick is worth a commit.
func (m *Machine) Due() ident.RunTime { return m.due }

// moveTimer makes a timer due at another time. Zero, for either, means no timer.
func (m *Machine) moveTimer(t schema.Timer, due ident.RunTime) {
	if t.Due == due {
		return
	}
	if t.Due != 0 {
		schema.DeleteTimer(m.tables, t)
	}
	if t.Due = due; due != 0 {
		schema.PutTimer(m.tables, t)
		if m.due == 0 || due < m.due {
			m.due = due
		}
	}
}

// skip keeps the time between the previous commit and this one from counting, as far as the leader
// did not see it pass. A leader repeats the command until it has applied it, and the repeats find
// nothing left to skip. Nor does the first commit of a cluster, which has nothing to age.
func (m *Machine) skip(c entry.Skip, previous ident.CommitTime) {
	head := &m.meta.Head
	from := max(c.From, previous, m.lastSkipEnd())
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

func (m *Machine) lastSkipEnd() ident.CommitTime {
	if len(m.skips) == 0 {
		return 0
	}
	return m.skips[len(m.skips)-1].To
}

// Skips is the stretches of commit time that did not count.
func (m *Machine) Skips() state.Skips { return m.skips }
