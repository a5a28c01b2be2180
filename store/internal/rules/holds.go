package rules

import (
	"cmp"
	"math"
	"slices"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

const everything ident.Position = math.MaxUint64

func (s *session) owner() entry.Owner { return entry.Owner{Name: s.client} }
func (g *group) owner() entry.Owner   { return entry.Owner{IsGroup: true, Name: g.pattern} }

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

// hold keeps a message whose body is carried for one more owner.
func (m *Machine) hold(owner entry.Owner, carry *state.Carry, h schema.Hold, c schema.Carried) error {
	if held, err := schema.IsHeld(m.tables, owner, h.Position); held || err != nil {
		return err
	}
	r := &m.meta.Retention
	if c.Holders++; c.Holders == 1 {
		r.Owed += c.Size
	}
	r.Owed += schema.HoldSize(owner)
	carry.Count, carry.Size = carry.Count+1, carry.Size+c.Size
	schema.PutHold(m.tables, owner, h)
	schema.PutCarried(m.tables, h.Position, c)
	return nil
}

// releaseHolds lets go of an owner's holds up to through, but for those that it still needs.
func (m *Machine) releaseHolds(owner entry.Owner, carry *state.Carry, through ident.Position, needs func(schema.Hold) bool) error {
	if carry.Count == 0 {
		return nil
	}
	var done []ident.Position
	err := schema.ScanHolds(m.tables, owner, 0, func(h schema.Hold) bool {
		if h.Position <= through && (needs == nil || !needs(h)) {
			done = append(done, h.Position)
		}
		return h.Position < through
	})
	if err != nil {
		return err
	}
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

// followProgress holds what has gone in flight from among the carried messages, such
// as a retained value, and lets go of what the session is done with.
func (m *Machine) followProgress(s *session) error {
	for _, f := range s.Inflight {
		if f.Position > m.meta.Retention.Floor.Position || f.Awaits == entry.Pubcomp {
			continue
		}
		c, err := schema.GetCarried(m.tables, f.Position)
		if err == nil && c.Size > 0 {
			err = m.hold(s.owner(), &s.Carry, schema.Hold{Position: f.Position}, c)
		}
		if err != nil {
			return err
		}
	}
	if s.Carry.Count == 0 {
		return nil
	}
	inflight := s.unreceived()
	return m.releaseHolds(s.owner(), &s.Carry, s.Cursor, func(h schema.Hold) bool { return inflight[h.Position] })
}

func (m *Machine) followLanes(g *group) error {
	return m.releaseHolds(g.owner(), &g.Carry, everything, func(h schema.Hold) bool {
		return g.Subscribers > 0 && g.Lanes[h.Lane].Owes(h.Position)
	})
}

// isMissing reports whether owner can no longer be sent the message at p.
func (m *Machine) isMissing(owner entry.Owner, p ident.Position) (bool, error) {
	if p > m.meta.Retention.Gone.Position {
		return false, nil
	}
	held, err := schema.IsHeld(m.tables, owner, p)
	return !held, err
}

// dropUncarried gives up the deliveries that were reported in flight only after their
// messages were gone. At QoS 2 the client may hold the id, which is therefore released.
func (m *Machine) dropUncarried(s *session) error {
	if err := m.followProgress(s); err != nil {
		return err
	}
	var (
		inflight []entry.Inflight
		lost     uint64
	)
	for _, f := range s.Inflight {
		missing, err := m.isMissing(s.owner(), f.Position)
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
		m.countLost(s.owner(), &s.Carry, lost)
	}
	return nil
}

// dropUncarriedPending forgets what a member sent from memory while it was being
// counted as lost. The lane's next holder could not read it.
func (m *Machine) dropUncarriedPending(g *group) (err error) {
	isMissing := func(p ident.Position) bool {
		missing, failure := m.isMissing(g.owner(), p)
		err = cmp.Or(err, failure)
		return missing
	}
	for i := range g.Lanes {
		if lane := &g.Lanes[i]; slices.ContainsFunc(lane.Pending, isMissing) {
			lane.Pending = slices.DeleteFunc(slices.Clone(lane.Pending), isMissing)
		}
	}
	return err
}

// releaseValue is told of a value that no longer is one.
func (m *Machine) releaseValue(topic string, old state.Value) error {
	if !old.Exists() || old.Position > m.meta.Retention.Floor.Position {
		return nil
	}
	c, err := schema.GetCarried(m.tables, old.Position)
	if err != nil || !c.IsValue {
		return err
	}
	m.moveTimer(schema.Timer{Due: c.Expires, Kind: schema.ValueTimer, Name: topic}, 0)
	c.IsValue, c.Expires = false, 0
	m.meta.Retention.Values -= c.Size
	schema.PutCarried(m.tables, old.Position, c)
	return nil
}

// expireValue leaves a tombstone, since the value still outranks older writes. A will
// in the same tick may have replaced the value, and its timer with it.
func (m *Machine) expireValue(topic string) error {
	value, err := schema.GetValue(m.tables, &m.meta.Retention, topic)
	if err != nil || !value.Exists() || value.Position > m.meta.Retention.Floor.Position {
		return err
	}
	schema.PutValue(m.tables, topic, state.Value{Ref: value.Ref, Deleted: true})
	return m.releaseValue(topic, value)
}
