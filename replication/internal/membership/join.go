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
	"github.com/braidmq/braidmq/replication/internal/peernet"
)

var errRemoved = errors.New("it has been removed or replaced: to join as a new node, give it an empty data directory")

// askToJoin asks every live peer to add this node, which may not know the leader. The cluster keeps no list of removed
// nodes: a node that has served says so, and is refused if it is no longer a member.
func (m *Manager) askToJoin(ctx context.Context) error {
	req := request{Join: true, Rules: ruleset.Latest, OnlyIfMember: m.NodeFile.SyncState() != NeverCaughtUp && !m.HasUnshipped()}
	for id, p := range m.gossip.Alive() {
		if id == m.NodeFile.Self().ID || m.stopRequested.Err() != nil {
			continue
		}
		switch resp, err := m.ask(ctx, p, req); {
		case err != nil:
			m.Logger.Debug("cannot ask for a seat", "peer", id.Name(), "error", err)
		case resp.Refusal != "" && m.stopRequested.Err() == nil:
			return fmt.Errorf("the cluster refused this node: %s", resp.Refusal)
		case resp.Wait != "":
			m.logIfChanged(slog.LevelInfo, "waiting for a seat", resp.Wait)
		}
	}
	return nil
}

// addMember runs on the leader, and adds a node as a non-voter. A dead member of the same name is removed first.
func (m *Manager) addMember(ctx context.Context, group *consensus.Group, joiner member.Peer, req request) error {
	m.changingMembers.Lock()
	defer m.changingMembers.Unlock()
	if group.IsMember(joiner.ID) {
		return nil
	}
	name, members := joiner.ID.Name(), group.Members()
	sameName := slices.IndexFunc(members, func(s member.Membership) bool { return s.ID.Name() == name })
	if sameName >= 0 {
		if err := m.checkDead(ctx, members[sameName].ID); err != nil {
			return err
		}
	}
	if req.OnlyIfMember { // A deposed leader may not know that the node is a member, so leadership is confirmed first.
		return cmp.Or[error](group.ConfirmLeadership(ctx), refusal{errRemoved})
	}
	// After downtime, a leader's first commit raises the rules level to protect the stored messages.
	// That commit must happen now, because m.adding keeps the level from rising.
	if err := group.CommitAsLeader(ctx, entry.Barrier{}); err != nil {
		return err
	}
	m.adding.Store(true)
	defer m.adding.Store(false)
	level, err := group.RulesLevel(ctx)
	if err != nil {
		return err
	}
	if known := max(req.Rules, 1); known < level {
		return refusal{fmt.Errorf("it follows rules level %d and this release knows level %d: run a newer braidmq", level, known)}
	}
	if sameName >= 0 {
		if err := group.Remove(ctx, members[sameName].ID); err != nil {
			return fmt.Errorf("remove the former %q: %w", name, err)
		}
		m.Logger.Info("removed a dead member that a new node replaces", "member", name)
	}
	if err := group.Add(ctx, joiner.ID); err != nil {
		return fmt.Errorf("add %q: %w", name, err)
	}
	m.Logger.Info("added a member", "member", name, "address", joiner.Addr)
	return nil
}

// IsAddingMember reports whether this leader is between checking a joining node's rules level and adding it.
func (m *Manager) IsAddingMember() bool { return m.adding.Load() }

// checkDead returns nil if a member is dead, and a refusal if it answers.
func (m *Manager) checkDead(ctx context.Context, id member.ID) error {
	p := m.NodeFile.peer(id)
	_, err := m.askStatus(ctx, p)
	switch {
	case err == nil:
		return refusal{fmt.Errorf("a member named %q is alive at %s: give this node another --node-id, or stop that one first", id.Name(), p.Addr)}
	case errors.Is(err, peernet.ErrOtherNode): // Another node has taken over the member's address.
		return nil
	case m.Alive(id): // Perhaps only the leader cannot reach the member.
		return fmt.Errorf("the member named %q at %s is not yet known to be dead", id.Name(), p.Addr)
	}
	return nil
}

// promoteCaughtUp makes voters of members that have caught up, as far as voterCount allows.
func (m *Manager) promoteCaughtUp(ctx context.Context, group *consensus.Group) {
	m.changingMembers.Lock()
	defer m.changingMembers.Unlock()
	members := group.Members()
	var nonVoters []member.ID
	for _, s := range members {
		if !s.Voter {
			nonVoters = append(nonVoters, s.ID)
		}
	}
	voters := len(members) - len(nonVoters)
	if voters >= voterCount(len(members)) {
		return
	}
	var ready []member.ID
	alive := m.gossip.Alive()
	for _, id := range nonVoters {
		if p, isAlive := alive[id]; isAlive {
			if resp, err := m.askStatus(ctx, p); err == nil && resp.CaughtUp {
				ready = append(ready, id)
			}
		}
	}
	for _, id := range ready[:max(voterCount(voters+len(ready))-voters, 0)] {
		if err := group.Promote(ctx, id); err != nil {
			m.Logger.Warn("cannot make a member a voter; will try again", "member", id.Name(), "error", err)
			return
		}
		m.Logger.Info("made a member a voter", "member", id.Name())
	}
}
