package rules

import (
	"bytes"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

func (m *Machine) applyBatch(b entry.Batch) error {
	o, err := m.loadOrigin(b.Origin)
	if err != nil {
		return err
	}
	held := o.Held.Count()
	m.events = slices.Grow(m.events, min(int(b.Count), len(b.Body)))
	for seq, encoded := range b.Entries() {
		switch {
		case o.Applied(seq) || o.Held.Contains(seq) || seq <= o.AppliedThrough && !o.Sealed:
			o.Duplicates++
			m.counts[state.RepeatedEntry]++
			continue
		case o.Sealed:
			o.Refused++
			m.counts[state.RefusedSealed]++
			continue
		case seq == o.AppliedThrough+1:
			if err := m.applyEntry(o, seq, encoded); err != nil {
				return err
			}
			released, err := m.applyBuffered(o)
			if err != nil {
				return err
			}
			held -= released
		case held < ruleset.HeldEntries && o.HeldBytes+uint64(len(encoded)) <= ruleset.HeldBytes:
			schema.PutBuffered(m.tables, o.Incarnation, seq, bytes.Clone(encoded))
			o.Held, o.HeldBytes = o.Held.With(seq), o.HeldBytes+uint64(len(encoded))
			held++
			m.counts[state.HeldEntry]++
		default:
			o.Refused++ // the origin sends it again with what is missing
			m.counts[state.RefusedFull]++
		}
		o.Highest = max(o.Highest, seq)
	}
	schema.PutOrigin(m.tables, o)
	return nil
}

// applyBuffered applies the held entries that follow the mark, and counts them.
func (m *Machine) applyBuffered(o *state.Origin) (uint64, error) {
	if len(o.Held) == 0 || o.Held[0].First != o.AppliedThrough+1 {
		return 0, nil
	}
	run := o.Held[:1]
	o.Held = o.Held[1:]
	for seq := run[0].First; seq <= run[0].Last; seq++ {
		encoded, err := schema.GetBuffered(m.tables, o.Incarnation, seq)
		if err != nil {
			return 0, err
		}
		schema.DeleteBuffered(m.tables, o.Incarnation, seq)
		o.HeldBytes -= uint64(len(encoded))
		if err := m.applyEntry(o, seq, encoded); err != nil {
			return 0, err
		}
	}
	return run.Count(), nil
}

// recordLost notes an entry that can never be applied, and tells a client that may be waiting for it.
func (m *Machine) recordLost(o *state.Origin, seq ident.Seq) {
	o.Lost = o.Lost.With(seq)
	m.events = append(m.events, state.Fenced{Origin: o.Incarnation, Seq: seq})
}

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
