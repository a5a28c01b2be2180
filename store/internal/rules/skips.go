package rules

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// Skips is the stretches of commit time that did not count.
func (m *Machine) Skips() state.Skips { return m.skips }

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
