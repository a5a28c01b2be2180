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

// pollTimeout is how long a member may take to answer before a removal, and still count towards the quorum.
const pollTimeout = 2 * time.Second

// Remove asks the leader to remove a member, and returns once that is committed. It fails with member.ErrIndispensable
// if the others would have no quorum. A running member is first told to stop.
func (m *Manager) Remove(ctx context.Context, id member.ID) error {
	// A node that has been removed hears of no leader, so the last one is remembered.
	waiting, leader := "there is no leader", member.ID("")
	for pause := time.Duration(0); wake.Sleep(ctx, pause); pause = fastInterval {
		if id == m.NodeFile.Self().ID && m.left.Load() {
			return nil
		}
		if leader = cmp.Or(m.group.Load().Leader(), leader); leader == "" {
			continue
		}
		switch resp, err := m.ask(ctx, m.NodeFile.peer(leader), request{Remove: id}); {
		case err != nil:
			m.Logger.Debug("cannot ask the leader to remove a member", "error", err)
		case resp.Refusal != "":
			return fmt.Errorf("%w: %s", member.ErrIndispensable, resp.Refusal)
		case resp.Removed:
			return nil
		case resp.Wait != "":
			waiting = resp.Wait
		}
	}
	return fmt.Errorf("%s: %w", waiting, context.Cause(ctx))
}

// StopRequested is closed when the leader tells this node to stop. The node should then ship and seal its origin as on
// a signal, and call Leave.
func (m *Manager) StopRequested() <-chan struct{} { return m.stopRequested.Done() }

// Leave asks the leader to remove this node, which has shipped everything that it had.
func (m *Manager) Leave(ctx context.Context) error {
	m.leaving.Store(true)
	err := m.Remove(ctx, m.NodeFile.Self().ID)
	m.left.Store(err == nil)
	return err
}

// tryRemove runs on the leader, and takes the next step in removing a member. It returns nil once the removal is
// committed, a refusal if it cannot be done, and any other error if the caller should ask again.
func (m *Manager) tryRemove(ctx context.Context, group *consensus.Group, id member.ID) error {
	m.changingMembers.Lock()
	defer m.changingMembers.Unlock()
	members := group.Members()
	if !group.IsMember(id) {
		return group.ConfirmLeadership(ctx)
	}
	if _, err := planRemoval(members, id, m.Alive); err != nil {
		return refusal{err}
	}
	// The removal is planned again, counting only members that have caught up. That plan's error
	// is no refusal, because a live member may catch up in a moment, as after a hand-over.
	polling, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	responses := maps.Collect(m.askAll(polling, m.peersOf(members), request{}))
	for other, resp := range responses { // A member that is stopping would count as up, but soon will not be.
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
	case id == m.NodeFile.Self().ID && leaver.Leaving:
		return errors.Join(errors.New("the leader is handing over"), group.HandOver(ctx, m.Alive))
	case responded && !leaver.Leaving:
		_, err := m.ask(ctx, leaver.Peer, request{Stop: true})
		return errors.Join(fmt.Errorf("%s is closing its connections and shipping its log", id.Name()), err)
	case !responded && m.Alive(id): // Perhaps only the leader cannot reach the member.
		return fmt.Errorf("%s does not answer, and is not yet known to be dead", id.Name())
	}
	if err := group.Remove(ctx, id); err != nil {
		return err
	}
	m.Logger.Info("removed a member", "member", id.Name())
	return nil
}

// planRemoval returns an error if the cluster cannot do without leaver. If leaver is the only voter, it returns
// the member that must be made a voter first.
func planRemoval(members []member.Membership, leaver member.ID, isUp func(member.ID) bool) (replacement member.ID, _ error) {
	rest := slices.DeleteFunc(slices.Clone(members), func(s member.Membership) bool { return s.ID == leaver })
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
