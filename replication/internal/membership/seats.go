package membership

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/braidmq/braidmq/internal/member"
	"github.com/braidmq/braidmq/replication/internal/consensus"
	"github.com/braidmq/braidmq/replication/internal/link"
)

var errNameTaken = errors.New("give this node another --node-id, or stop that one first")

// askForSeat asks every live peer, since only the leader acts and this node may not know it.
func (a *Agent) askForSeat(ctx context.Context) error {
	for id, p := range a.gossip.Alive() {
		if id == a.Directory.Self().ID {
			continue
		}
		switch d, err := a.ask(ctx, p, question{Seat: true}); {
		case err != nil:
			a.Logger.Debug("cannot ask for a seat", "peer", id.Name(), "error", err)
		case d.Refusal != "":
			return fmt.Errorf("the cluster refused this node: %s", d.Refusal)
		case d.Wait != "":
			a.note(slog.LevelInfo, "waiting for a seat", d.Wait)
		}
	}
	return nil
}

// seat adds a node as a non-voter, in place of a dead member of the same name.
func (a *Agent) seat(ctx context.Context, group *consensus.Group, newcomer member.Peer) error {
	a.seating.Lock()
	defer a.seating.Unlock()
	if group.Seated(newcomer.ID) {
		return nil
	}
	name := newcomer.ID.Name()
	for _, seat := range group.Seats() {
		if seat.ID.Name() != name {
			continue
		}
		if err := a.checkDead(ctx, seat.ID); err != nil {
			return err
		}
		if err := group.Remove(ctx, seat.ID); err != nil {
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

func (a *Agent) checkDead(ctx context.Context, id member.ID) error {
	addr := a.Directory.Addr(id)
	_, err := a.describe(ctx, member.Peer{ID: id, Addr: addr})
	switch {
	case err == nil || id == a.Directory.Self().ID:
		return fmt.Errorf("a member named %q is alive at %s: %w", id.Name(), addr, errNameTaken)
	case errors.Is(err, link.ErrOtherNode): // it has given up its address
		return nil
	case a.Alive(id): // perhaps only the leader cannot reach it
		return fmt.Errorf("the member named %q at %s is not yet known to be dead", id.Name(), addr)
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
