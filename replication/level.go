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

// watchLevels asks the members what they support, until the cluster is at this build's level.
// Followers ask too, so that any node's status can name the members that hold the level back.
func (r *Replicator) watchLevels(ctx context.Context, group *consensus.Group) {
	st := r.config.Store
	for pause := time.Duration(0); wake.Sleep(ctx, pause) && st.Rules() < ruleset.Latest; pause = askLevelsEvery {
		r.peerLevels.Store(new(r.askLevels(ctx, group.Seats())))
		if group.Leads() && r.supportedByAll(group) > st.Rules() {
			// Any commit raises the level now. If this one fails, the next round tries again.
			_ = group.Decide(ctx, entry.Barrier{})
		}
	}
}

func (r *Replicator) askLevels(ctx context.Context, seats []member.Seat) peerLevels {
	ctx, cancel := context.WithTimeout(ctx, askLevelsTimeout)
	defer cancel()
	levels := peerLevels{}
	for answer := range r.agent.Survey(ctx, seats) {
		levels[answer.ID] = answer.Rules
	}
	return levels
}

// supportedBy is the highest level that a member can apply, or zero if that is unknown.
func (r *Replicator) supportedBy(id member.ID) ident.RulesLevel {
	if id == r.directory.Self().ID {
		return ruleset.Latest
	}
	if levels := r.peerLevels.Load(); levels != nil {
		return (*levels)[id]
	}
	return 0
}

// supportedByAll is zero while a node is being seated. If that node replaces the last member of an
// older release, the level would otherwise rise between the removal of one and the addition of the other.
func (r *Replicator) supportedByAll(group *consensus.Group) ident.RulesLevel {
	if r.agent.IsAddingMember() {
		return 0
	}
	level := ident.RulesLevel(ruleset.Latest)
	for _, seat := range group.Seats() {
		level = min(level, r.supportedBy(seat.ID))
	}
	return level
}

// holdingLevel names the members that keep the cluster from rising above level.
func (r *Replicator) holdingLevel(seats []member.Seat, level ident.RulesLevel) (names []string) {
	for _, seat := range seats {
		if level < ruleset.Latest && r.supportedBy(seat.ID) <= level {
			names = append(names, seat.ID.Name())
		}
	}
	slices.Sort(names)
	return names
}
