package rules

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/lanes"
	"github.com/braidmq/braidmq/store/internal/schema"
)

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
