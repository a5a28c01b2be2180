package rules

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/lanes"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// group is a shared group that the present commit has touched. Lanes are granted
// and revoked once, at its end, however many members come and go in it.
type group struct {
	*state.Group
	pattern string
	// storedDue is when its stored timer is due.
	storedDue ident.RunTime
	// vacant means that it has had no member since an earlier commit.
	vacant bool

	// What is left to do at the end of the commit.
	unbalanced, overdue, wantsOrder, progressed bool
	startAt                                     *ident.Position
	changed                                     map[ident.Epoch]bool
}

func (m *Machine) loadGroup(pattern string) (*group, error) {
	if g := m.groupsByPattern[pattern]; g != nil {
		return g, nil
	}
	stored, err := schema.GetGroup(m.tables, pattern)
	if stored == nil {
		stored = new(state.Group)
	}
	g := &group{Group: stored, pattern: pattern, storedDue: stored.Due(), changed: map[ident.Epoch]bool{}}
	g.vacant = stored.Lanes[0].Holder.IsZero() // between commits, a member leaves no lane free
	m.groupsByPattern[pattern], m.groups = g, append(m.groups, g)
	return g, err
}

// joinGroup makes the session's connection a member. isNew says that the session did not subscribe before.
func (m *Machine) joinGroup(s *session, filter entry.Filter, isNew bool) error {
	g, err := m.loadGroup(filter.Pattern)
	if err != nil {
		return err
	}
	here := m.meta.Head.Position
	if isNew {
		if g.Subscribers++; g.Subscribers == 1 {
			g.startAt, g.wantsOrder, g.CarriedOver.Lost = &here, false, 0
		}
	}
	if !s.Connected { // it was declared lost, and joins when it is resumed
		g.unbalanced = true
		return nil
	}
	m.origins[s.Epoch.Origin].DeclaredLost = false // or a second silence would not move its lanes
	for i := 0; g.vacant && i < len(g.Lanes); i++ {
		g.Lanes[i].Since = here
	}
	g.vacant, g.wantsOrder = false, g.wantsOrder || filter.Ordered
	g.unbalanced = g.unbalanced || !g.MemberForEveryLane || filter.Ordered && !g.Routing.Ordered

	member, err := schema.GetMember(m.tables, g.pattern, s.client)
	schema.PutMember(m.tables, g.pattern, state.Member{Client: s.client, Epoch: s.Epoch, Stalled: member.Stalled})
	s.Shares = true
	return err
}

// unsubscribeFromGroup takes away a session's subscription. Its connection stays a member until
// it has handed over its lanes.
func (m *Machine) unsubscribeFromGroup(s *session, pattern string) error {
	g, err := m.loadGroup(pattern)
	if err != nil {
		return err
	}
	g.Subscribers--
	if g.unbalanced = g.unbalanced || s.Connected || g.Subscribers == 0; s.Connected {
		schema.PutMember(m.tables, pattern, state.Member{Client: s.client, Epoch: s.Epoch, Leaving: true})
	}
	return nil
}

// leaveGroups frees the lanes of a connection that ends, so that a session which
// is offline holds none.
func (m *Machine) leaveGroups(s *session, cause state.EndCause) error {
	if !s.Shares {
		return nil
	}
	s.Shares = false
	patterns, err := schema.Joined(m.tables, s.client)
	if err != nil {
		return err
	}
	for _, pattern := range patterns {
		g, err := m.loadGroup(pattern)
		if err != nil {
			return err
		}
		schema.DeleteMember(m.tables, pattern, s.client)
		for i := range g.Lanes {
			switch lane := &g.Lanes[i]; {
			case lane.Holder != s.Epoch:
				g.unbalanced = g.unbalanced || lane.Assignee == s.Epoch
				continue
			case cause == state.Left:
				lanes.Free(lane)
			default:
				lanes.Revoke(lane, m.meta.Head.Position)
			}
			g.unbalanced = true
		}
	}
	return nil
}

// applyGroupProgress takes a member's lane points. It returns what is in flight for the
// session: a QoS 2 message is the session's or the lane's, and never both.
func (m *Machine) applyGroupProgress(s *session, p *entry.Progress) ([]entry.Inflight, error) {
	if len(p.Groups) == 0 {
		return p.Inflight, nil
	}
	before, now := positionsByID(s.Inflight), positionsByID(p.Inflight)
	for _, point := range p.Groups {
		g, err := m.loadGroup(point.Pattern)
		if err != nil {
			return nil, err
		}
		g.progressed = g.progressed || len(point.Lanes) > 0
		for _, lane := range point.Lanes {
			holds := lanes.IsGranted(g.Group, s.Epoch, lane)
			if holds {
				if err := m.holdNewPending(g, lane); err != nil {
					return nil, err
				}
			}
			for _, id := range lane.Bound {
				if holds && slices.Contains(lane.Pending, now[id]) || !holds && before[id] != now[id] {
					delete(now, id)
				}
			}
		}
		if lanes.Report(g.Group, s.Epoch, point, m.meta.Head.RunTime()) {
			g.unbalanced, g.changed[s.Epoch] = true, true
		}
		member, err := schema.GetMember(m.tables, point.Pattern, s.client)
		if err != nil {
			return nil, err
		}
		if member.Epoch == s.Epoch && member.Stalled != point.Stalled {
			member.Stalled, g.unbalanced = point.Stalled, true
			schema.PutMember(m.tables, point.Pattern, member)
		}
	}
	return slices.DeleteFunc(p.Inflight, func(f entry.Inflight) bool { return now[f.ID] == 0 }), nil
}

func positionsByID(inflight []entry.Inflight) map[ident.PacketID]ident.Position {
	positions := make(map[ident.PacketID]ident.Position, len(inflight))
	for _, f := range inflight {
		positions[f.ID] = f.Position
	}
	return positions
}

// takeOverLosses makes this the one member that is told of the group's loss.
func (s *session) takeOverLosses(g *group) {
	s.CarriedOver.Lost, g.CarriedOver.Lost = s.CarriedOver.Lost+g.CarriedOver.Lost, 0
}

func (m *Machine) markServed(pattern string) error {
	g, err := m.loadGroup(pattern)
	g.progressed = true
	return err
}

func (m *Machine) markOverdue(pattern string) error {
	g, err := m.loadGroup(pattern)
	g.overdue, g.unbalanced = true, true
	return err
}

// saveGroups ends a commit: it deals out the lanes of the groups that the commit
// touched, and writes those groups back.
func (m *Machine) saveGroups() error {
	for _, g := range m.groups {
		var err error
		if g.unbalanced {
			err = m.rebalance(g)
		}
		if err == nil && (g.progressed || g.Subscribers == 0 || g.startAt != nil) {
			err = m.releaseGroupHolds(g)
		}
		if err != nil {
			return err
		}
		m.moveTimer(schema.Timer{Due: g.storedDue, Kind: schema.GroupTimer, Name: g.pattern}, g.Due())
		if g.Subscribers == 0 && g.CarriedOver.Count == 0 {
			schema.DeleteGroup(m.tables, g.pattern)
		} else {
			schema.PutGroup(m.tables, g.pattern, g.Group)
		}
		delete(m.groupsByPattern, g.pattern)
	}
	m.groups = nil
	return nil
}

func (m *Machine) rebalance(g *group) error {
	members, err := schema.Members(m.tables, g.pattern)
	if err != nil {
		return err
	}
	head := m.meta.Head
	tellAll := g.resetOrReroute(head.Position)
	for i := 0; g.overdue && i < len(g.Lanes); i++ {
		if lane := &g.Lanes[i]; lane.Deadline != 0 && lane.Deadline <= head.RunTime() {
			g.changed[lane.Holder] = true
			lanes.Revoke(lane, head.Position)
		}
	}
	if err := m.dropTrimmedPending(g); err != nil {
		return err
	}
	lanes.Balance(g.Group, members, head, func(holder ident.Epoch) { g.changed[holder] = true })

	counts := map[ident.Epoch]int{}
	for i := range g.Lanes {
		counts[g.Lanes[i].Holder]++
	}
	for _, member := range members {
		if tellAll || g.changed[member.Epoch] {
			m.notify(member.Client, member.Epoch, g.grantedTo(member.Epoch, counts[member.Epoch], ident.Grant(head.Index)))
		}
		if member.Leaving && counts[member.Epoch] == 0 {
			schema.DeleteMember(m.tables, g.pattern, member.Client)
		}
	}
	return nil
}

// resetOrReroute starts, ends or orders the group, and reports whether it did any of these.
func (g *group) resetOrReroute(head ident.Position) bool {
	switch {
	case g.Subscribers == 0:
		lanes.Reset(g.Group, head)
	case g.startAt != nil:
		lanes.Reset(g.Group, *g.startAt)
		g.Routing = state.Routing{Ordered: g.wantsOrder}
	case g.wantsOrder && !g.Routing.Ordered:
		// What is logged already keeps its lane, so no cursor loses its meaning.
		g.Routing = state.Routing{Ordered: true, After: head}
	default:
		return false
	}
	return true
}

func (g *group) grantedTo(holder ident.Epoch, count int, newest ident.Grant) state.Granted {
	granted := state.Granted{Pattern: g.pattern, Routing: g.Routing}
	granted.Lanes = slices.Grow(granted.Lanes, count)
	for i := 0; len(granted.Lanes) < count; i++ {
		if lane := &g.Lanes[i]; lane.Holder == holder {
			granted.Lanes, granted.Gained = append(granted.Lanes, *lane), granted.Gained || lane.Grant == newest
		}
	}
	return granted
}
