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

// pollTimeout is how long a member may take to answer, and still count towards a quorum.
const pollTimeout = 2 * time.Second

// Remove has the leader take a member's seat, and returns once that is committed. A member
// that is alive is told to go, and gives up its seat when it has shipped what it holds.
// It fails with member.ErrStays if the others would have no quorum.
func (m *Agent) Remove(ctx context.Context, id member.ID) error {
	// A node that has lost its seat hears of no leader, so the last one is remembered.
	waiting, leader := "there is no leader", member.ID("")
	for pause := time.Duration(0); wake.Sleep(ctx, pause); pause = fastInterval {
		if id == m.Directory.Self().ID && m.left.Load() {
			return nil
		}
		if leader = cmp.Or(m.group.Load().Leader(), leader); leader == "" {
			continue
		}
		switch resp, err := m.ask(ctx, m.Directory.peer(leader), request{Remove: id}); {
		case err != nil:
			m.Logger.Debug("cannot ask the leader to remove a member", "error", err)
		case resp.Refusal != "":
			return fmt.Errorf("%w: %s", member.ErrStays, resp.Refusal)
		case resp.Removed:
			return nil
		case resp.Wait != "":
			waiting = resp.Wait
		}
	}
	return fmt.Errorf("%s: %w", waiting, context.Cause(ctx))
}

// Dismissed is closed when the leader has told this node to go. It should then stop, and call Resign.
func (m *Agent) Dismissed() <-chan struct{} { return m.stopRequested.Done() }

// Resign gives up this node's seat.
func (m *Agent) Resign(ctx context.Context) error {
	m.leaving.Store(true)
	err := m.Remove(ctx, m.Directory.Self().ID)
	m.left.Store(err == nil)
	return err
}

// tryRemove is one try, as leader, at removing a member.
func (m *Agent) tryRemove(ctx context.Context, group *consensus.Group, id member.ID) error {
	m.changingMembers.Lock()
	defer m.changingMembers.Unlock()
	members := group.Seats()
	if !group.Seated(id) {
		return group.Confirm(ctx)
	}
	if _, err := planRemoval(members, id, m.Alive); err != nil {
		return refusal{err}
	}
	// One that is alive and not ready may be so in a moment, as after a hand-over.
	polling, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	responses := maps.Collect(m.askAll(polling, m.peersOf(members), request{}))
	for other, resp := range responses { // which counts as up, and soon will not be
		if resp.Stopping && !responses[id].Stopping {
			return fmt.Errorf("%s is being removed", other.Name())
		}
	}
	replacement, err := planRemoval(members, id, func(id member.ID) bool { return responses[id].CaughtUp })
	if err != nil {
		return err
	}
	if replacement != "" {
		if err := group.Promote(ctx, replacement); err != nil {
			return fmt.Errorf("make %s a voter: %w", replacement.Name(), err)
		}
	}
	leaver, responded := responses[id]
	switch {
	case id == m.Directory.Self().ID && leaver.Leaving:
		return errors.Join(errors.New("the leader is handing over"), group.HandOver(ctx, m.Alive))
	case responded && !leaver.Leaving:
		_, err := m.ask(ctx, leaver.Peer, request{Stop: true})
		return errors.Join(fmt.Errorf("%s is closing its connections and shipping its log", id.Name()), err)
	case !responded && m.Alive(id): // perhaps only the leader cannot reach it
		return fmt.Errorf("%s does not answer, and is not yet known to be dead", id.Name())
	}
	if err := group.Remove(ctx, id); err != nil {
		return err
	}
	m.Logger.Info("removed a member", "member", id.Name())
	return nil
}

// planRemoval says why the cluster cannot do without leaver, if it cannot. If that is the only
// voter, heir must be made one first.
func planRemoval(members []member.Seat, leaver member.ID, isUp func(member.ID) bool) (replacement member.ID, _ error) {
	rest := slices.DeleteFunc(slices.Clone(members), func(s member.Seat) bool { return s.ID == leaver })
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
			replacement = s.ID
		}
	}
	switch up := voters - len(down); {
	case voters == 0 && replacement == "":
		return "", errors.New("it is the only voter, and no other member is up to take its place")
	case voters == 0:
		return replacement, nil
	case up <= voters/2:
		return "", fmt.Errorf("that would leave %d of %d voters up, which is no quorum: first bring back or remove %s",
			up, voters, strings.Join(down, ", "))
	}
	return "", nil
}
