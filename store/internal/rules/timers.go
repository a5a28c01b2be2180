package rules

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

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

// findDue starts from the last due time, to pass over no deleted timers twice.
func (m *Machine) findDue() error {
	from := m.due
	m.due = 0
	return schema.ScanTimers(m.tables, from, func(t schema.Timer) bool {
		m.due = t.Due
		return false
	})
}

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
