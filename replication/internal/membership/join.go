package membership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/replication/internal/consensus"
	"github.com/braidmq/braidmq/replication/internal/link"
)

var errRemoved = errors.New("it has been removed or replaced: to join as a new node, give it an empty data directory")

// askForSeat asks every live peer, since only the leader acts and this node may not know it.
func (a *Agent) askForSeat(ctx context.Context) error {
	q := question{Seat: true, Rules: ruleset.Latest, OnlyIfMember: a.Directory.Standing() != Newcomer && !a.Owes()}
	for id, p := range a.gossip.Alive() {
		if id == a.Directory.Self().ID || a.dismissed.Err() != nil {
			continue
		}
		switch d, err := a.ask(ctx, p, q); {
		case err != nil:
			a.Logger.Debug("cannot ask for a seat", "peer", id.Name(), "error", err)
		case d.Refusal != "" && a.dismissed.Err() == nil:
			return fmt.Errorf("the cluster refused this node: %s", d.Refusal)
		case d.Wait != "":
			a.note(slog.LevelInfo, "waiting for a seat", d.Wait)
		}
	}
	return nil
}

// seat adds a node as a non-voter, in place of a dead member of the same name.
func (a *Agent) seat(ctx context.Context, group *consensus.Group, newcomer member.Peer, q question) error {
	a.seating.Lock()
	defer a.seating.Unlock()
	if group.Seated(newcomer.ID) {
		return nil
	}
	name, seats := newcomer.ID.Name(), group.Seats()
	namesake := slices.IndexFunc(seats, func(s member.Seat) bool { return s.ID.Name() == name })
	if namesake >= 0 {
		if err := a.checkDead(ctx, seats[namesake].ID); err != nil {
			return err
		}
	}
	if q.OnlyIfMember { // a deposed leader may not know of its seat
		return cmp.Or[error](group.Confirm(ctx), refusal{errRemoved})
	}
	// After downtime, a leader's first commit raises the level to protect what is stored. It must not be held back.
	if err := group.Decide(ctx, entry.Barrier{}); err != nil {
		return err
	}
	a.adding.Store(true)
	defer a.adding.Store(false)
	level, err := group.Rules(ctx)
	if err != nil {
		return err
	}
	if known := max(q.Rules, 1); known < level {
		return refusal{fmt.Errorf("it follows rules level %d and this release knows level %d: run a newer braidmq", level, known)}
	}
	if namesake >= 0 {
		if err := group.Remove(ctx, seats[namesake].ID); err != nil {
			return fmt.Errorf("remove the former %q: %w", name, err)
		}
		a.Logger.Info("removed a dead member that a new node replaces", "member", name)
	}
	if err := group.Add(ctx, newcomer.ID); err != nil {
		return fmt.Errorf("add %q: %w", name, err)
	}
	a.Logger.Info("added a member", "member", name, "address", newcomer.Addr)
	return nil
}

// IsAddingMember reports whether this node, as leader, is between checking a newcomer's rules level and seating it.
func (a *Agent) IsAddingMember() bool { return a.adding.Load() }

func (a *Agent) checkDead(ctx context.Context, id member.ID) error {
	p := a.Directory.peer(id)
	_, err := a.describe(ctx, p)
	switch {
	case err == nil:
		return refusal{fmt.Errorf("a member named %q is alive at %s: give this node another --node-id, or stop that one first", id.Name(), p.Addr)}
	case errors.Is(err, link.ErrOtherNode): // it has given up its address
		return nil
	case a.Alive(id): // perhaps only the leader cannot reach it
		return fmt.Errorf("the member named %q at %s is not yet known to be dead", id.Name(), p.Addr)
	}
	return nil
}

// promote makes voters of members that have caught up, while there are too few.
func (a *Agent) promote(ctx context.Context, group *consensus.Group) {
	a.seating.Lock()
	defer a.seating.Unlock()
	seats := group.Seats()
	var others []member.ID
	for _, seat := range seats {
		if !seat.Voter {
			others = append(others, seat.ID)
		}
	}
	voters := len(seats) - len(others)
	if voters >= votersAmong(len(seats)) {
		return
	}
	var ready []member.ID
	alive := a.gossip.Alive()
	for _, id := range others {
		if p, isAlive := alive[id]; isAlive {
			if d, err := a.describe(ctx, p); err == nil && d.CaughtUp {
				ready = append(ready, id)
			}
		}
	}
	for _, id := range ready[:max(votersAmong(voters+len(ready))-voters, 0)] {
		if err := group.Promote(ctx, id); err != nil {
			a.Logger.Warn("cannot make a member a voter; will try again", "member", id.Name(), "error", err)
			return
		}
		a.Logger.Info("made a member a voter", "member", id.Name())
	}
}
