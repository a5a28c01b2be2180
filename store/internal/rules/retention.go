package rules

import (
	"fmt"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

func (m *Machine) raiseFloor(to entry.CutPoint) {
	if r := &m.meta.Retention; to.Position > r.Floor.Position && to.Position <= r.Tail.Position {
		r.Floor, r.Raised = to, m.meta.Head.Time
	}
}

// sweep follows the leader's plan. That was made a moment ago, so some of what it
// keeps is no longer needed. What has gone in flight since is held already.
func (m *Machine) sweep(s entry.Sweep) error {
	r := &m.meta.Retention
	if s.Follows != r.Sweep {
		return nil
	}
	r.Sweep = s.ID
	for _, p := range s.Values {
		if err := m.carryValue(p); err != nil {
			return err
		}
	}
	for _, claim := range s.Owed {
		var err error
		if claim.Owner.IsGroup {
			err = m.carryForGroup(claim)
		} else {
			err = m.updateSession(claim.Owner.Name, func(s *session) error { return m.carryForSession(s, claim) })
		}
		if err != nil {
			return err
		}
	}
	if s.Trimmed.Position > r.Trimmed.Position && s.Trimmed.Position <= r.Floor.Position {
		r.Trimmed = s.Trimmed
	}
	r.Horizon = max(r.Horizon, s.Horizon)
	return nil
}

func (m *Machine) carryValue(p ident.Position) error {
	if !m.awaitsTrim(p) {
		return nil
	}
	msg, body, err := m.readMessage(p)
	if err != nil {
		return err
	}
	value, err := schema.GetValue(m.tables, &m.meta.Retention, msg.Topic)
	if err != nil || value.Position != p || value.Deleted {
		return err
	}
	c, err := schema.GetCarried(m.tables, p)
	if err != nil || c.IsValue {
		return err
	}
	if c.Size == 0 {
		schema.PutBody(m.tables, p, body)
	}
	if c.Size, c.IsValue = schema.CarriedSize(msg), true; msg.Expires {
		// Downtime can make this timer late, but readers check a value's expiry themselves.
		head := m.meta.Head
		left := max(msg.Deadline(), head.SteadyTime()) - head.SteadyTime()
		c.Expires = max(head.RunTime()+ident.RunTime(left), 1)
		m.moveTimer(schema.Timer{Kind: schema.ValueTimer, Name: msg.Topic}, c.Expires)
	}
	m.meta.Retention.Values += c.Size
	schema.PutCarried(m.tables, p, c)
	return nil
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
	if m.meta.Retention.Collected(value.Position, value.Stamp.Version) {
		schema.DeleteValue(m.tables, topic) // the collection has been here
	} else {
		schema.PutValue(m.tables, topic, state.Value{Ref: value.Ref, Deleted: true})
	}
	return m.releaseValue(topic, value)
}

func (m *Machine) carryForSession(s *session, claim entry.OwedMessages) error {
	if s.Epoch.IsZero() {
		return nil
	}
	inflight := s.unreceived()
	held, err := m.holdsAmong(claim.Owner, &s.CarriedOver, claim.Keep)
	if err != nil {
		return err
	}
	for _, p := range claim.Keep {
		if !held[p] && (p > s.Cursor || inflight[p]) {
			held[p] = true
			if err := m.addHold(claim.Owner, &s.CarriedOver, schema.Hold{Position: p}); err != nil {
				return err
			}
		}
	}
	if s.CarriedOver.Through = max(s.CarriedOver.Through, claim.Through); claim.Lost > 0 && s.Cursor < claim.Through {
		if m.countLost(claim.Owner, &s.CarriedOver, claim.Lost); s.Connected {
			m.notify(s.client, s.Epoch, state.BacklogDropped{})
		}
	}
	return nil
}

func (m *Machine) carryForGroup(claim entry.OwedMessages) error {
	g, err := m.loadGroup(claim.Owner.Name)
	if err != nil || g.Subscribers == 0 || g.startAt != nil { // the plan was for a group that has ended
		return err
	}
	for _, p := range claim.Keep {
		if !m.awaitsTrim(p) {
			continue
		}
		msg, _, err := m.readMessage(p)
		if err == nil && g.Lanes[g.Routing.Lane(msg)].Owes(p) {
			err = m.ensureHold(claim.Owner, &g.CarriedOver, schema.Hold{Position: p, Lane: g.Routing.Lane(msg)})
		}
		if err != nil {
			return err
		}
	}
	g.CarriedOver.Through = max(g.CarriedOver.Through, claim.Through)
	if claim.Lost == 0 || g.Served() >= claim.Through {
		return nil
	}
	witness, err := m.memberToTellOfLoss(g)
	if m.countLost(claim.Owner, &g.CarriedOver, claim.Lost); !witness.Epoch.IsZero() {
		m.notify(witness.Client, witness.Epoch, state.BacklogDropped{})
	}
	return err
}

// memberToTellOfLoss is the member whose connection a group's loss ends, if any. One that can resume
// is then told the count. Ending all that cannot would end the group and its backlog, so
// the last of them is spared if an earlier loss has ended another.
func (m *Machine) memberToTellOfLoss(g *group) (first state.Member, _ error) {
	members, err := schema.Members(m.tables, g.pattern)
	members = slices.DeleteFunc(members, func(member state.Member) bool { return member.Leaving })
	for _, member := range members {
		if s, err := schema.GetSession(m.tables, member.Client); err != nil || s.Expiry != entry.WithConnection {
			return member, err
		}
	}
	if len(members) > 0 && (g.Subscribers > 1 || g.CarriedOver.Lost == 0) {
		first = members[0]
	}
	return first, err
}

func (m *Machine) countLost(owner entry.Owner, carry *state.CarriedOver, count uint64) {
	carry.Lost += count
	m.meta.Retention.Lost += count
	m.counts[state.OwedDropped] += int(count)
	m.events = append(m.events, state.Dropped{Owner: owner, Count: count})
}

// awaitsTrim reports whether p is below the floor and still in the log.
func (m *Machine) awaitsTrim(p ident.Position) bool {
	return p > m.meta.Retention.Trimmed.Position && p <= m.meta.Retention.Floor.Position
}

// readMessage fails, and so stops the node, if a message that must be kept is damaged
// here: to go on without it would fork this replica.
func (m *Machine) readMessage(p ident.Position) (*state.Message, []byte, error) {
	body, err := m.log.ReadOne(p)
	if err != nil {
		return nil, nil, fmt.Errorf("carry over a message: %w", err)
	}
	msg, err := schema.DecodeMessage(p, body)
	return msg, body, err
}
