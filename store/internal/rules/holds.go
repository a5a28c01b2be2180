package rules

import (
	"math"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// A hold records that a carried-over message is owed to one owner, which is a session or a shared group.
// The message is stored once, until it has no hold left and is no retained value.

const maxPosition ident.Position = math.MaxUint64

func (s *session) owner() entry.Owner { return entry.Owner{Name: s.client} }
func (g *group) owner() entry.Owner   { return entry.Owner{IsGroup: true, Name: g.pattern} }

// addHold adds a hold that owner does not have yet. A message's first hold copies it out of the log. That happens only
// if the message is below the floor and not yet trimmed; otherwise nothing is held.
func (m *Machine) addHold(owner entry.Owner, carried *state.CarriedOver, h schema.Hold) {
	c, r := must(schema.GetCarried(m.tables, h.Position)), &m.meta.Retention
	if c.Size == 0 {
		if !m.awaitsTrim(h.Position) {
			return
		}
		msg, body := m.readMessage(h.Position)
		c.Size = schema.CarriedSize(msg)
		schema.PutBody(m.tables, h.Position, body)
	}
	if c.HoldCount == 0 {
		r.Owed += c.Size
	}
	c.HoldCount++
	r.Owed += schema.HoldSize(owner)
	carried.Count, carried.Size = carried.Count+1, carried.Size+c.Size
	schema.PutHold(m.tables, owner, h)
	schema.PutCarried(m.tables, h.Position, c)
}

// ensureHold is addHold for a hold that owner may have already.
func (m *Machine) ensureHold(owner entry.Owner, carried *state.CarriedOver, h schema.Hold) {
	if !must(schema.HasHold(m.tables, owner, h.Position)) {
		m.addHold(owner, carried, h)
	}
}

// holdsAmong returns the session's holds in the span of positions. It scans, since a fleet with long backlogs
// would need millions of lookups.
func (m *Machine) holdsAmong(s *session, positions []ident.Position) map[ident.Position]bool {
	held := make(map[ident.Position]bool, len(positions))
	if s.CarriedOver.Count > 0 && len(positions) > 0 {
		last := slices.Max(positions)
		check(schema.ScanHolds(m.tables, s.owner(), max(slices.Min(positions), 1)-1, func(h schema.Hold) bool {
			held[h.Position] = true
			return h.Position < last
		}))
	}
	return held
}

// holdNewInflight holds the deliveries below the floor that a progress newly puts in flight, because a sweep that is
// being planned may have missed them.
func (m *Machine) holdNewInflight(s *session, inflight []entry.Inflight) {
	var before map[ident.Position]bool
	for _, f := range inflight {
		if f.Position > m.meta.Retention.Floor.Position || f.Awaits == entry.Pubcomp {
			continue
		}
		if before == nil {
			before = s.unreceived()
		}
		if !before[f.Position] {
			m.ensureHold(s.owner(), &s.CarriedOver, schema.Hold{Position: f.Position})
		}
	}
}

// holdNewPending is holdNewInflight for the pending messages of a lane.
func (m *Machine) holdNewPending(g *group, progress entry.LaneProgress) {
	for _, p := range progress.Pending {
		if p <= m.meta.Retention.Floor.Position && !slices.Contains(g.Lanes[progress.Lane].Pending, p) {
			m.ensureHold(g.owner(), &g.CarriedOver, schema.Hold{Position: p, Lane: progress.Lane})
		}
	}
}

// unreceived returns the positions of the deliveries in flight whose PUBLISH a resume would send again.
func (s *session) unreceived() map[ident.Position]bool {
	positions := make(map[ident.Position]bool, len(s.Inflight))
	for _, f := range s.Inflight {
		if f.Awaits != entry.Pubcomp {
			positions[f.Position] = true
		}
	}
	return positions
}

// releaseSessionHolds releases the holds on what a session has received, or all of them if it has ended.
func (m *Machine) releaseSessionHolds(s *session) {
	if s.CarriedOver.Count == 0 {
		return
	}
	inflight, through := s.unreceived(), s.Cursor
	if !s.exists() {
		through = maxPosition
	}
	m.releaseHolds(s.owner(), &s.CarriedOver, schema.SessionHoldsTimer, through, func(h schema.Hold) bool { return inflight[h.Position] })
}

// releaseGroupHolds releases the holds on what a group's lanes have delivered, or all of them if it has ended.
func (m *Machine) releaseGroupHolds(g *group) {
	if g.CarriedOver.Count == 0 {
		return
	}
	m.releaseHolds(g.owner(), &g.CarriedOver, schema.GroupHoldsTimer, maxPosition, func(h schema.Hold) bool {
		return g.Subscribers > 0 && g.Lanes[h.Lane].Owes(h.Position)
	})
}

// releaseHolds releases an owner's holds up to through, except those that it still needs. A whole fleet
// can end at once, so beyond the commit's limit it sets a timer of the given kind for the rest.
func (m *Machine) releaseHolds(owner entry.Owner, carried *state.CarriedOver, kind schema.TimerKind, through ident.Position, needs func(schema.Hold) bool) {
	var released []ident.Position
	limit := ruleset.ReleasesPerCommit - m.releasedHolds
	if limit > 0 {
		check(schema.ScanHolds(m.tables, owner, 0, func(h schema.Hold) bool {
			if h.Position <= through && !needs(h) {
				released = append(released, h.Position)
			}
			return h.Position < through && len(released) < limit
		}))
	}
	m.releasedHolds += len(released)

	var due ident.RunTime
	if len(released) == limit && uint64(limit) < carried.Count {
		due = m.nextTick()
	}
	m.moveTimer(schema.Timer{Due: carried.ReleaseDue, Kind: kind, Name: owner.Name}, due)
	carried.ReleaseDue = due

	r := &m.meta.Retention
	for _, p := range released {
		c := must(schema.GetCarried(m.tables, p))
		c.HoldCount--
		if c.HoldCount == 0 {
			r.Owed -= c.Size
		}
		r.Owed -= schema.HoldSize(owner)
		carried.Count, carried.Size = carried.Count-1, carried.Size-c.Size
		schema.DeleteHold(m.tables, owner, p)
		schema.PutCarried(m.tables, p, c)
	}
}

// dropTrimmedInflight gives up the deliveries that were reported in flight only after their messages
// were trimmed. A QoS 2 delivery goes on to its PUBREL, because the client may have stored its packet id.
// A sweep may have counted the same losses, but counting twice is better than missing one.
func (m *Machine) dropTrimmedInflight(s *session) {
	var kept []entry.Inflight
	lost := uint64(0)
	for _, f := range s.Inflight {
		if f.Awaits != entry.Pubcomp && m.isTrimmedFor(s.owner(), f.Position) {
			lost++
			if f.Awaits == entry.Puback {
				continue
			}
			f.Awaits = entry.Pubcomp
		}
		kept = append(kept, f)
	}
	s.Inflight = kept
	m.countLost(s.owner(), &s.CarriedOver, lost)
}

// dropTrimmedPending is dropTrimmedInflight for the free lanes of a group. It leaves the other lanes
// alone, because the members that hold those have the pending messages in memory and may still deliver them.
func (m *Machine) dropTrimmedPending(g *group) {
	if g.startAt != nil { // The lanes are reset in this commit.
		return
	}
	lost := 0
	for i := range g.Lanes {
		if lane := &g.Lanes[i]; lane.Holder.IsZero() {
			kept := slices.DeleteFunc(slices.Clone(lane.Pending), func(p ident.Position) bool { return m.isTrimmedFor(g.owner(), p) })
			lost += len(lane.Pending) - len(kept)
			lane.Pending = kept
		}
	}
	m.countLost(g.owner(), &g.CarriedOver, uint64(lost))
}

// isTrimmedFor reports whether the message at p has left the log without being carried over for owner.
func (m *Machine) isTrimmedFor(owner entry.Owner, p ident.Position) bool {
	return p <= m.meta.Retention.Trimmed.Position && !must(schema.HasHold(m.tables, owner, p))
}
