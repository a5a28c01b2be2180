package membership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/consensus"
)

// rollCallTimeout is how long a member may take to answer, and still count towards a quorum.
const rollCallTimeout = 2 * time.Second

// Remove has the leader take a member's seat, and returns once that is committed. A member
// that is alive is told to go, and gives up its seat when it has shipped what it holds.
// It fails with member.ErrStays if the others would have no quorum.
func (a *Agent) Remove(ctx context.Context, id member.ID) error {
	// A node that has lost its seat hears of no leader, so the last one is remembered.
	waiting, leader := "there is no leader", member.ID("")
	for pause := time.Duration(0); wake.Sleep(ctx, pause); pause = eagerRound {
		if id == a.Directory.Self().ID && a.resigned.Load() {
			return nil
		}
		if leader = cmp.Or(a.group.Load().Leader(), leader); leader == "" {
			continue
		}
		switch d, err := a.ask(ctx, a.Directory.peer(leader), question{Remove: id}); {
		case err != nil:
			a.Logger.Debug("cannot ask the leader to remove a member", "error", err)
		case d.Refusal != "":
			return fmt.Errorf("%w: %s", member.ErrStays, d.Refusal)
		case d.Removed:
			return nil
		case d.Wait != "":
			waiting = d.Wait
		}
	}
	return fmt.Errorf("%s: %w", waiting, context.Cause(ctx))
}

// Dismissed is closed when the leader has told this node to go. It should then stop, and call Resign.
func (a *Agent) Dismissed() <-chan struct{} { return a.dismissed.Done() }

// Resign gives up this node's seat.
func (a *Agent) Resign(ctx context.Context) error {
	a.resigning.Store(true)
	err := a.Remove(ctx, a.Directory.Self().ID)
	a.resigned.Store(err == nil)
	return err
}

// unseat is one try, as leader, at removing a member.
func (a *Agent) unseat(ctx context.Context, group *consensus.Group, id member.ID) error {
	a.seating.Lock()
	defer a.seating.Unlock()
	seats := group.Seats()
	if !group.Seated(id) {
		return group.Confirm(ctx)
	}
	if _, err := planRemoval(seats, id, a.Alive); err != nil {
		return refusal{err}
	}
	// One that is alive and not ready may be so in a moment, as after a hand-over.
	polling, cancel := context.WithTimeout(ctx, rollCallTimeout)
	defer cancel()
	present := maps.Collect(a.askAll(polling, a.peersOf(seats), question{}))
	for other, d := range present { // which counts as up, and soon will not be
		if d.Dismissed && !present[id].Dismissed {
			return fmt.Errorf("%s is being removed", other.Name())
		}
	}
	heir, err := planRemoval(seats, id, func(id member.ID) bool { return present[id].CaughtUp })
	if err != nil {
		return err
	}
	if heir != "" {
		if err := group.Promote(ctx, heir); err != nil {
			return fmt.Errorf("make %s a voter: %w", heir.Name(), err)
		}
	}
	leaver, answers := present[id]
	switch {
	case id == a.Directory.Self().ID && leaver.Resigning:
		return errors.Join(errors.New("the leader is handing over"), group.HandOver(ctx, a.Alive))
	case answers && !leaver.Resigning:
		_, err := a.ask(ctx, leaver.Peer, question{Dismiss: true})
		return errors.Join(fmt.Errorf("%s is closing its connections and shipping its log", id.Name()), err)
	case !answers && a.Alive(id): // perhaps only the leader cannot reach it
		return fmt.Errorf("%s does not answer, and is not yet known to be dead", id.Name())
	}
	if err := group.Remove(ctx, id); err != nil {
		return err
	}
	a.Logger.Info("removed a member", "member", id.Name())
	return nil
}

// planRemoval says why the cluster cannot do without leaver, if it cannot. If that is the only
// voter, heir must be made one first.
func planRemoval(seats []member.Seat, leaver member.ID, isUp func(member.ID) bool) (heir member.ID, _ error) {
	rest := slices.DeleteFunc(slices.Clone(seats), func(s member.Seat) bool { return s.ID == leaver })
	if len(rest) == 0 {
		return "", errors.New("it is the only member")
	}
	var (
		voters int
		down   []string
	)
	for _, s := range rest {
		switch {
		case s.Voter && !isUp(s.ID):
			voters, down = voters+1, append(down, s.ID.Name())
		case s.Voter:
			voters++
		case isUp(s.ID):
			heir = s.ID
		}
	}
	switch up := voters - len(down); {
	case voters == 0 && heir == "":
		return "", errors.New("it is the only voter, and no other member is up to take its place")
	case voters == 0:
		return heir, nil
	case up <= voters/2:
		return "", fmt.Errorf("that would leave %d of %d voters up, which is no quorum: first bring back or remove %s",
			up, voters, strings.Join(down, ", "))
	}
	return "", nil
}
