package rules

import (
	"cmp"
	"math"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

const maxPosition ident.Position = math.MaxUint64

func (s *session) owner() entry.Owner { return entry.Owner{Name: s.client} }

func (g *group) owner() entry.Owner { return entry.Owner{IsGroup: true, Name: g.pattern} }

// addHold is keepFor where owner is known not to hold the message.
func (m *Machine) addHold(owner entry.Owner, carry *state.CarriedOver, h schema.Hold) error {
	c, err := schema.GetCarried(m.tables, h.Position)
	if err != nil || c.Size == 0 && !m.awaitsTrim(h.Position) {
		return err
	}
	if c.Size == 0 {
		msg, body, err := m.readMessage(h.Position)
		if err != nil {
			return err
		}
		c.Size = schema.CarriedSize(msg)
		schema.PutBody(m.tables, h.Position, body)
	}
	m.hold(owner, carry, h, c)
	return nil
}

// ensureHold holds a message for owner, if it is carried over or can be copied out of the log.
func (m *Machine) ensureHold(owner entry.Owner, carry *state.CarriedOver, h schema.Hold) error {
	if held, err := schema.HasHold(m.tables, owner, h.Position); held || err != nil {
		return err
	}
	return m.addHold(owner, carry, h)
}

// holdsAmong finds an owner's holds in the span of some positions. One scan costs far less than
// a look for each, of which a flooded fleet would need millions.
func (m *Machine) holdsAmong(owner entry.Owner, carry *state.CarriedOver, positions []ident.Position) (map[ident.Position]bool, error) {
	held := make(map[ident.Position]bool, len(positions))
	if carry.Count == 0 || len(positions) == 0 {
		return held, nil
	}
	last := slices.Max(positions)
	return held, schema.ScanHolds(m.tables, owner, max(slices.Min(positions), 1)-1, func(h schema.Hold) bool {
		held[h.Position] = true
		return h.Position < last
	})
}

// holdNewInflight holds what goes in flight from below the floor, where a plan that is
// under way may have looked already. What was in flight before, the plan finds.
func (m *Machine) holdNewInflight(s *session, inflight []entry.Inflight) error {
	var before map[ident.Position]bool
	for _, f := range inflight {
		if f.Position > m.meta.Retention.Floor.Position || f.Awaits == entry.Pubcomp {
			continue
		}
		if before == nil {
			before = s.unreceived()
		}
		if !before[f.Position] {
			if err := m.ensureHold(s.owner(), &s.CarriedOver, schema.Hold{Position: f.Position}); err != nil {
				return err
			}
		}
	}
	return nil
}

// holdNewPending is holdSent for a lane.
func (m *Machine) holdNewPending(g *group, point entry.LaneProgress) error {
	for _, p := range point.Pending {
		if p <= m.meta.Retention.Floor.Position && !slices.Contains(g.Lanes[point.Lane].Pending, p) {
			if err := m.ensureHold(g.owner(), &g.CarriedOver, schema.Hold{Position: p, Lane: point.Lane}); err != nil {
				return err
			}
		}
	}
	return nil
}

// unreceived is the positions in flight that a resume would send again.
func (s *session) unreceived() map[ident.Position]bool {
	positions := make(map[ident.Position]bool, len(s.Inflight))
	for _, f := range s.Inflight {
		if f.Awaits != entry.Pubcomp {
			positions[f.Position] = true
		}
	}
	return positions
}

// releaseSessionHolds lets go of what the session is done with.
func (m *Machine) releaseSessionHolds(s *session) error {
	if s.CarriedOver.Count == 0 {
		return nil
	}
	inflight, through := s.unreceived(), s.Cursor
	if s.Epoch.IsZero() {
		through = maxPosition
	}
	return m.releaseHolds(s.owner(), &s.CarriedOver, through, func(h schema.Hold) bool { return inflight[h.Position] })
}

func (m *Machine) releaseGroupHolds(g *group) error {
	return m.releaseHolds(g.owner(), &g.CarriedOver, maxPosition, func(h schema.Hold) bool {
		return g.Subscribers > 0 && g.Lanes[h.Lane].Owes(h.Position)
	})
}

// releaseHolds lets go of an owner's holds up to through, but for those that it still
// needs. It leaves to a tick what is too much for one commit: a fleet can end at once.
func (m *Machine) releaseHolds(owner entry.Owner, carry *state.CarriedOver, through ident.Position, needs func(schema.Hold) bool) error {
	if carry.Count == 0 {
		return nil
	}
	var (
		done []ident.Position
		room = ruleset.ReleasesPerCommit - m.releasedHolds
	)
	if room > 0 {
		err := schema.ScanHolds(m.tables, owner, 0, func(h schema.Hold) bool {
			if h.Position <= through && !needs(h) {
				done = append(done, h.Position)
			}
			return h.Position < through && len(done) < room
		})
		if err != nil {
			return err
		}
	}
	timer := schema.Timer{Due: carry.Releasing, Kind: schema.SessionHoldsTimer, Name: owner.Name}
	if owner.IsGroup {
		timer.Kind = schema.GroupHoldsTimer
	}
	if carry.Releasing = 0; len(done) == room && uint64(room) < carry.Count {
		carry.Releasing = max(m.meta.Head.RunTime(), 1)
	}
	m.moveTimer(timer, carry.Releasing)
	m.releasedHolds += len(done)
	r := &m.meta.Retention
	for _, p := range done {
		c, err := schema.GetCarried(m.tables, p)
		if err != nil {
			return err
		}
		if c.Holders--; c.Holders == 0 {
			r.Owed -= c.Size
		}
		r.Owed -= schema.HoldSize(owner)
		carry.Count, carry.Size = carry.Count-1, carry.Size-c.Size
		schema.DeleteHold(m.tables, owner, p)
		schema.PutCarried(m.tables, p, c)
	}
	return nil
}

// hold keeps a message whose body is carried for one more owner.
func (m *Machine) hold(owner entry.Owner, carry *state.CarriedOver, h schema.Hold, c schema.Carried) {
	r := &m.meta.Retention
	if c.Holders++; c.Holders == 1 {
		r.Owed += c.Size
	}
	r.Owed += schema.HoldSize(owner)
	carry.Count, carry.Size = carry.Count+1, carry.Size+c.Size
	schema.PutHold(m.tables, owner, h)
	schema.PutCarried(m.tables, h.Position, c)
}

// dropTrimmedInflight gives up the deliveries that were reported in flight only after their
// messages were gone. At QoS 2 the client may hold the id, which is therefore released.
// A claim may have counted them too, but too many is better than none.
func (m *Machine) dropTrimmedInflight(s *session) error {
	var (
		inflight []entry.Inflight
		lost     uint64
	)
	for _, f := range s.Inflight {
		missing, err := m.isTrimmedFor(s.owner(), f.Position)
		if err != nil {
			return err
		}
		if missing && f.Awaits != entry.Pubcomp {
			if lost++; f.Awaits == entry.Puback {
				continue
			}
			f.Awaits = entry.Pubcomp
		}
		inflight = append(inflight, f)
	}
	if s.Inflight = inflight; lost > 0 {
		m.countLost(s.owner(), &s.CarriedOver, lost)
	}
	return nil
}

// dropTrimmedPending is dropUncarried for the free lanes of a group. A holder has
// such messages in memory, and may yet be done with them.
func (m *Machine) dropTrimmedPending(g *group) (err error) {
	var lost uint64
	isMissing := func(p ident.Position) bool {
		missing, failure := m.isTrimmedFor(g.owner(), p)
		if err = cmp.Or(err, failure); missing {
			lost++
		}
		return missing
	}
	for i := 0; g.startAt == nil && i < len(g.Lanes); i++ {
		if lane := &g.Lanes[i]; lane.Holder.IsZero() {
			lane.Pending = slices.DeleteFunc(slices.Clone(lane.Pending), isMissing)
		}
	}
	if lost > 0 {
		m.countLost(g.owner(), &g.CarriedOver, lost)
	}
	return err
}

// isTrimmedFor reports whether owner can no longer be sent the message at p.
func (m *Machine) isTrimmedFor(owner entry.Owner, p ident.Position) (bool, error) {
	if p > m.meta.Retention.Trimmed.Position {
		return false, nil
	}
	held, err := schema.HasHold(m.tables, owner, p)
	return !held, err
}
