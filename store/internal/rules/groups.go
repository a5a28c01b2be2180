package rules

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/lanes"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// group is a shared group that the current commit has loaded. saveGroups moves its lanes once, at the end of the
// commit, however many members come and go in it.
type group struct {
	*state.Group
	pattern string
	// storedDue is the time of its stored timer, or zero.
	storedDue ident.RunTime
	// vacant means that the group had no member before this commit, and has had none since.
	vacant bool

	// The other fields tell saveGroups what to do.

	// unbalanced means that lanes may have to move, and overdue that a lane's deadline has passed.
	unbalanced, overdue bool
	// wantsOrder means that a member has asked for routing by topic.
	wantsOrder bool
	// progressed means that the group may no longer need some of its holds.
	progressed bool
	// startAt is nil unless the group got its first subscriber in this commit. Its backlog starts there.
	startAt *ident.Position
	// changed is the members whose lanes have changed, and who must be told.
	changed map[ident.Epoch]bool
}

// loadGroup returns a group, which is empty if it is unknown, and keeps it for saveGroups.
func (m *Machine) loadGroup(pattern string) *group {
	if g := m.groupsByPattern[pattern]; g != nil {
		return g
	}
	stored := must(schema.GetGroup(m.tables, pattern))
	if stored == nil {
		stored = new(state.Group)
	}
	g := &group{Group: stored, pattern: pattern, storedDue: stored.Due(), changed: map[ident.Epoch]bool{}}
	g.vacant = stored.Lanes[0].Holder.IsZero() // Between commits, a group that has a member has no free lane.
	m.groupsByPattern[pattern], m.groups = g, append(m.groups, g)
	return g
}

// joinGroup makes the session's connection a member of a group. isNew means that it did not subscribe before.
func (m *Machine) joinGroup(s *session, filter entry.Filter, isNew bool) *group {
	g, head := m.loadGroup(filter.Pattern), m.meta.Head.Position
	if isNew {
		g.Subscribers++
		if g.Subscribers == 1 {
			g.startAt, g.wantsOrder, g.CarriedOver.Lost = new(head), false, 0
		}
	}
	if !s.Connected { // The connection was declared lost. The session joins when it is resumed.
		g.unbalanced = true
		return g
	}
	m.origins[s.Epoch.Origin].DeclaredLost = false // If the node falls silent again, it must be declared lost again to free these lanes.
	for i := 0; g.vacant && i < len(g.Lanes); i++ {
		g.Lanes[i].QoS0After = head
	}
	g.vacant, g.wantsOrder = false, g.wantsOrder || filter.Ordered
	g.unbalanced = g.unbalanced || !g.MemberForEveryLane || filter.Ordered && !g.Routing.Ordered

	stalled := must(schema.GetMember(m.tables, g.pattern, s.client)).Stalled
	schema.PutMember(m.tables, g.pattern, state.Member{Client: s.client, Epoch: s.Epoch, Stalled: stalled})
	s.InGroups = true
	return g
}

// unsubscribeFromGroup leaves the session's connection a member until it has handed over its lanes.
func (m *Machine) unsubscribeFromGroup(s *session, pattern string) {
	g := m.loadGroup(pattern)
	g.Subscribers--
	g.unbalanced = g.unbalanced || s.Connected || g.Subscribers == 0
	if s.Connected {
		schema.PutMember(m.tables, pattern, state.Member{Client: s.client, Epoch: s.Epoch, Leaving: true})
	}
}

// leaveGroups takes the session's connection out of all its groups, so that an offline session holds no lane.
func (m *Machine) leaveGroups(s *session, cause state.EndCause) {
	if !s.InGroups {
		return
	}
	s.InGroups = false
	for _, pattern := range must(schema.JoinedGroups(m.tables, s.client)) {
		g := m.loadGroup(pattern)
		schema.DeleteMember(m.tables, pattern, s.client)
		for i := range g.Lanes {
			lane := &g.Lanes[i]
			g.unbalanced = g.unbalanced || lane.Holder == s.Epoch || lane.Assignee == s.Epoch
			switch {
			case lane.Holder != s.Epoch:
			case cause == state.Disconnected: // The connection has reported how far it got.
				lanes.Free(lane)
			default:
				lanes.Revoke(lane, m.meta.Head.Position)
			}
		}
	}
}

// applyGroupProgress stores a member's progress in its lanes, and returns the deliveries in flight that belong to its
// session. A QoS 1 delivery stays pending in its lane until it is acknowledged. A QoS 2 delivery moves to the session
// in the progress that binds its packet id, and only under the lane's current grant, so it never has two owners.
func (m *Machine) applyGroupProgress(s *session, p *entry.Progress) []entry.Inflight {
	if len(p.Groups) == 0 {
		return p.Inflight
	}
	before, now := positionsByID(s.Inflight), positionsByID(p.Inflight)
	for _, progress := range p.Groups {
		g := m.loadGroup(progress.Pattern)
		g.progressed = g.progressed || len(progress.Lanes) > 0
		for _, lane := range progress.Lanes {
			granted := lanes.IsGranted(g.Group, s.Epoch, lane)
			if granted {
				m.holdNewPending(g, lane)
			}
			for _, id := range lane.Bound {
				handedBack := granted && slices.Contains(lane.Pending, now[id])
				boundTooLate := !granted && before[id] != now[id]
				if handedBack || boundTooLate {
					delete(now, id)
				}
			}
		}
		freed := lanes.Report(g.Group, s.Epoch, progress, m.meta.Head.RunTime())
		if freed {
			g.unbalanced, g.changed[s.Epoch] = true, true
		}
		member := must(schema.GetMember(m.tables, g.pattern, s.client))
		if member.Epoch == s.Epoch && member.Stalled != progress.Stalled {
			member.Stalled, g.unbalanced = progress.Stalled, true
			schema.PutMember(m.tables, g.pattern, member)
		}
	}
	return slices.DeleteFunc(p.Inflight, func(f entry.Inflight) bool { return now[f.ID] == 0 })
}

func positionsByID(inflight []entry.Inflight) map[ident.PacketID]ident.Position {
	positions := make(map[ident.PacketID]ident.Position, len(inflight))
	for _, f := range inflight {
		positions[f.ID] = f.Position
	}
	return positions
}

// takeOverLosses moves a group's count of lost messages to the session, so that exactly one member is told of them.
func (s *session) takeOverLosses(g *group) {
	s.CarriedOver.Lost += g.CarriedOver.Lost
	g.CarriedOver.Lost = 0
}

// saveGroups ends a commit by rebalancing and storing its groups.
func (m *Machine) saveGroups() {
	for _, g := range m.groups {
		if g.unbalanced {
			m.rebalance(g)
		}
		if g.progressed || g.Subscribers == 0 || g.startAt != nil {
			m.releaseGroupHolds(g)
		}
		m.moveTimer(schema.Timer{Due: g.storedDue, Kind: schema.GroupTimer, Name: g.pattern}, g.Due())
		if g.Subscribers > 0 || g.CarriedOver.Count > 0 {
			schema.PutGroup(m.tables, g.pattern, g.Group)
		} else {
			schema.DeleteGroup(m.tables, g.pattern)
		}
		delete(m.groupsByPattern, g.pattern)
	}
	m.groups = nil
}

// rebalance revokes overdue lanes, moves lanes towards even shares, and notifies the members concerned.
func (m *Machine) rebalance(g *group) {
	head := m.meta.Head
	notifyAll := g.resetOrReroute(head.Position)
	for i := 0; g.overdue && i < len(g.Lanes); i++ {
		if lane := &g.Lanes[i]; lane.Deadline != 0 && lane.Deadline <= head.RunTime() {
			g.changed[lane.Holder] = true
			lanes.Revoke(lane, head.Position)
		}
	}
	m.dropTrimmedPending(g)
	members := must(schema.Members(m.tables, g.pattern))
	lanes.Balance(g.Group, members, head, func(holder ident.Epoch) { g.changed[holder] = true })

	counts := map[ident.Epoch]int{}
	for i := range g.Lanes {
		counts[g.Lanes[i].Holder]++
	}
	for _, member := range members {
		if notifyAll || g.changed[member.Epoch] {
			m.notify(member.Client, member.Epoch, g.grantedTo(member.Epoch, counts[member.Epoch], ident.Grant(head.Index)))
		}
		if member.Leaving && counts[member.Epoch] == 0 {
			schema.DeleteMember(m.tables, g.pattern, member.Client)
		}
	}
}

// resetOrReroute reports whether the group has just ended, begun or become ordered, and changes its lanes to match.
func (g *group) resetOrReroute(head ident.Position) bool {
	switch {
	case g.Subscribers == 0:
		lanes.Reset(g.Group, head)
	case g.startAt != nil:
		lanes.Reset(g.Group, *g.startAt)
		g.Routing = state.Routing{Ordered: g.wantsOrder}
	case g.wantsOrder && !g.Routing.Ordered:
		// The messages that are logged already keep their lanes, so that the cursors stay valid.
		g.Routing = state.Routing{Ordered: true, After: head}
	default:
		return false
	}
	return true
}

// grantedTo returns the event that lists the count lanes of a holder. newest is the grant that this commit gives.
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
