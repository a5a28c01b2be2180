package fair

import (
	"context"
	"time"
)

// Group has one share of a Scheduler, however many members it has, and divides that share fairly among them.
type Group struct {
	parent  *Scheduler
	account Account
	members *Scheduler
}

// NewGroup returns a Group in which at most slots members hold a turn of parent at once.
func NewGroup(parent *Scheduler, slots int) *Group {
	return &Group{parent: parent, members: NewScheduler(slots)}
}

// Waiting counts the turns that wait behind other members.
func (g *Group) Waiting() int { return g.members.Waiting() }

// GroupTurn holds a slot of a Group, and one of its parent, until End.
type GroupTurn struct{ inner, outer Turn }

// Wait begins a turn once the member is next in the group and the group is next in its parent. It
// fails only if ctx ends first. The member's account must be used with this Group alone.
func (g *Group) Wait(ctx context.Context, member *Account) (GroupTurn, error) {
	inner, err := g.members.Wait(ctx, member)
	if err != nil {
		return GroupTurn{}, err
	}
	outer, err := g.parent.Wait(ctx, &g.account)
	inner.began = time.Now() // The member does not pay for the time that the group has waited.
	if err != nil {
		inner.End()
		return GroupTurn{}, err
	}
	return GroupTurn{inner, outer}, nil
}

// Parent returns the turn of the parent Scheduler. Yielding it lets the parent's other clients in, but no other member.
func (t *GroupTurn) Parent() *Turn { return &t.outer }

// End charges the turn to the member and to the group.
func (t *GroupTurn) End() {
	t.outer.End()
	t.inner.End()
}
