package replication

import (
	"context"
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/consensus"
)

const (
	askLevelsEvery   = 500 * time.Millisecond
	askLevelsTimeout = 2 * time.Second
)

// peerLevels has the highest rules level that each other member can apply. A member that did not
// answer the last time is absent, since it may come back with an older release than it had.
type peerLevels map[member.ID]ident.RulesLevel

// watchLevels asks the members which rules level they support, until the cluster is at this build's. Until all support
// a level, a node must commit nothing that an older member cannot apply, and write nothing that its release cannot
// open. Followers ask too, so that any node's status can name who holds the level back.
func (r *Replicator) watchLevels(ctx context.Context, group *consensus.Group) {
	for pause := time.Duration(0); wake.Sleep(ctx, pause) && r.store.Rules() < ruleset.Latest; pause = askLevelsEvery {
		asking, cancel := context.WithTimeout(ctx, askLevelsTimeout)
		levels := peerLevels{}
		for answer := range r.manager.PollMembers(asking, group.Members()) {
			levels[answer.ID] = answer.Rules
		}
		cancel()
		r.peerLevels.Store(&levels)
		if group.Leads() && r.supportedByAll(group) > r.store.Rules() {
			// Any commit raises the level now. If this one fails, the next round tries again.
			_ = group.CommitAsLeader(ctx, entry.Barrier{})
		}
	}
}

// supportedBy is the highest level that a member can apply, or zero if that is unknown.
func (r *Replicator) supportedBy(id member.ID) ident.RulesLevel {
	if id == r.self() {
		return ruleset.Latest
	}
	if levels := r.peerLevels.Load(); levels != nil {
		return (*levels)[id]
	}
	return 0
}

// supportedByAll is zero while a node is being added. If that node replaces the last member of an older release, the
// level would otherwise rise between the removal of one and the addition of the other.
func (r *Replicator) supportedByAll(group *consensus.Group) ident.RulesLevel {
	if r.manager.IsAddingMember() {
		return 0
	}
	level := ident.RulesLevel(ruleset.Latest)
	for _, m := range group.Members() {
		level = min(level, r.supportedBy(m.ID))
	}
	return level
}

func (r *Replicator) holdingLevel(members []member.Membership, level ident.RulesLevel) (names []string) {
	for _, m := range members {
		if level < ruleset.Latest && r.supportedBy(m.ID) <= level {
			names = append(names, m.ID.Name())
		}
	}
	slices.Sort(names)
	return names
}
