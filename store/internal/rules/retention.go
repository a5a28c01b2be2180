package rules

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// Retention drops old messages in three steps:
//
//  1. The leader raises the floor to a cut point. No replay may start below the floor, so what is needed of that
//     part of the log can only become less, and can be planned beside apply, from a state that is a little old.
//  2. The leader plans what is still needed there (package carry), and commits the plan as sweeps. Apply copies
//     those messages into the tables. The last sweep trims that part.
//  3. Each node deletes the trimmed segments and the void keys in its own time. Only this step is not replicated.

func (m *Machine) raiseFloor(to entry.CutPoint) {
	if r := &m.meta.Retention; to.Position > r.Floor.Position && to.Position <= r.Tail.Position {
		r.Floor, r.FloorRaisedAt = to, m.meta.Head.Time
	}
}

// sweep applies one part of the leader's plan. The plan is a little old, so only what is still needed is carried over.
func (m *Machine) sweep(s entry.Sweep) {
	r := &m.meta.Retention
	if s.Follows != r.Sweep {
		return
	}
	r.Sweep = s.ID
	for _, p := range s.Values {
		m.carryValue(p)
	}
	for _, owed := range s.Owed {
		if owed.Owner.IsGroup {
			m.carryForGroup(m.loadGroup(owed.Owner.Name), owed)
		} else {
			m.updateSession(owed.Owner.Name, func(s *session) { m.carryForSession(s, owed) })
		}
	}
	if s.Trimmed.Position > r.Trimmed.Position && s.Trimmed.Position <= r.Floor.Position {
		r.Trimmed = s.Trimmed
	}
	r.Horizon = max(r.Horizon, s.Horizon)
}

// carryValue carries over the message at p, if it is still its topic's retained value.
func (m *Machine) carryValue(p ident.Position) {
	if !m.awaitsTrim(p) {
		return
	}
	msg, body := m.readMessage(p)
	if value := m.retainedValue(msg.Topic); value.Position != p || value.Deleted {
		return
	}
	c := must(schema.GetCarried(m.tables, p))
	if c.IsValue {
		return
	}
	if c.Size == 0 {
		schema.PutBody(m.tables, p, body)
	}
	c.Size, c.IsValue = schema.CarriedSize(msg), true
	if msg.Expires {
		// Downtime can make this timer late, but readers check a value's expiry themselves.
		head := m.meta.Head
		remaining := max(msg.Deadline(), head.SteadyTime()) - head.SteadyTime()
		c.Expires = max(head.RunTime()+ident.RunTime(remaining), 1)
		m.moveTimer(schema.Timer{Kind: schema.ValueTimer, Name: msg.Topic}, c.Expires)
	}
	m.meta.Retention.Values += c.Size
	schema.PutCarried(m.tables, p, c)
}

// releaseValue stops carrying over a retained value that has been replaced, deleted or has expired.
func (m *Machine) releaseValue(topic string, old state.Value) {
	if !old.Exists() || old.Position > m.meta.Retention.Floor.Position {
		return
	}
	if c := must(schema.GetCarried(m.tables, old.Position)); c.IsValue {
		m.moveTimer(schema.Timer{Due: c.Expires, Kind: schema.ValueTimer, Name: topic}, 0)
		c.IsValue, c.Expires = false, 0
		m.meta.Retention.Values -= c.Size
		schema.PutCarried(m.tables, old.Position, c)
	}
}

// expireValue replaces a carried-over value with a tombstone, because it must still outrank older writes.
func (m *Machine) expireValue(topic string) {
	value := m.retainedValue(topic)
	if !value.Exists() || value.Position > m.meta.Retention.Floor.Position {
		return // A will in the same tick has replaced the value, and deleted its timer.
	}
	check(m.topics.SetValue(topic, state.Value{Ref: value.Ref, Deleted: true}, &m.meta.Retention))
	m.releaseValue(topic, value)
}

func (m *Machine) carryForSession(s *session, owed entry.OwedMessages) {
	if !s.exists() {
		return
	}
	inflight, held := s.unreceived(), m.holdsAmong(s, owed.Keep)
	for _, p := range owed.Keep {
		if !held[p] && (p > s.Cursor || inflight[p]) {
			held[p] = true
			m.addHold(owed.Owner, &s.CarriedOver, schema.Hold{Position: p})
		}
	}
	s.CarriedOver.Through = max(s.CarriedOver.Through, owed.Through)
	if owed.Lost > 0 && s.Cursor < owed.Through {
		m.countLost(owed.Owner, &s.CarriedOver, owed.Lost)
		if s.Connected {
			m.notify(s.client, s.Epoch, state.BacklogDropped{})
		}
	}
}

func (m *Machine) carryForGroup(g *group, owed entry.OwedMessages) {
	if g.Subscribers == 0 || g.startAt != nil { // The group that the plan was made for has ended.
		return
	}
	for _, p := range owed.Keep {
		if !m.awaitsTrim(p) {
			continue
		}
		msg, _ := m.readMessage(p)
		if lane := g.Routing.Lane(msg); g.Lanes[lane].Owes(p) {
			m.ensureHold(owed.Owner, &g.CarriedOver, schema.Hold{Position: p, Lane: lane})
		}
	}
	g.CarriedOver.Through = max(g.CarriedOver.Through, owed.Through)
	if owed.Lost > 0 && g.MinCursor() < owed.Through {
		member := m.memberToTellOfLoss(g)
		m.countLost(owed.Owner, &g.CarriedOver, owed.Lost)
		if !member.Epoch.IsZero() {
			m.notify(member.Client, member.Epoch, state.BacklogDropped{})
		}
	}
}

// memberToTellOfLoss picks the member whose connection is ended to report a group's loss, or none. It prefers one
// whose session can be resumed, because the resume tells it the count. Ending all the others would end the group and
// its backlog, so the last subscriber is spared if the group has had a loss before.
func (m *Machine) memberToTellOfLoss(g *group) state.Member {
	members := slices.DeleteFunc(must(schema.Members(m.tables, g.pattern)), func(member state.Member) bool { return member.Leaving })
	for _, member := range members {
		if must(schema.GetSession(m.tables, member.Client)).Expiry != entry.WithConnection {
			return member
		}
	}
	if len(members) > 0 && (g.Subscribers > 1 || g.CarriedOver.Lost == 0) {
		return members[0]
	}
	return state.Member{}
}

func (m *Machine) countLost(owner entry.Owner, carried *state.CarriedOver, count uint64) {
	if count > 0 {
		carried.Lost += count
		m.meta.Retention.Lost += count
		m.counts[state.OwedDropped] += int(count)
		m.events = append(m.events, state.Dropped{Owner: owner, Count: count})
	}
}

// awaitsTrim reports whether p is at or below the floor, but still in the log.
func (m *Machine) awaitsTrim(p ident.Position) bool {
	return p > m.meta.Retention.Trimmed.Position && p <= m.meta.Retention.Floor.Position
}

// readMessage returns a message to carry over, and its stored form. Damage stops the node, which would otherwise differ.
func (m *Machine) readMessage(p ident.Position) (*state.Message, []byte) {
	body, err := m.log.ReadOne(p)
	if err != nil {
		fail("carry over a message: %w", err)
	}
	return must(schema.DecodeMessage(p, body)), body
}
