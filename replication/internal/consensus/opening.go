package consensus

import (
	"context"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// How long, and how often, a cluster that starts below rules level 2 looks for all its members to support that.
const (
	upgradePatience = 5 * time.Second
	upgradePoll     = 50 * time.Millisecond
)

// opener begins each commit that this node proposes: it chooses the time, and adds the commands
// that must come before all others. It adds those until it has seen them applied, since any one
// commit may fail, and apply ignores the repeats. Only the proposing goroutine uses it.
type opener struct {
	*Group
	carried carriedTime
	// applied is the store's rules level when nextLevel last read it.
	applied ident.RulesLevel
	// preparedIn is the last leadership in which prepareForGap succeeded.
	preparedIn context.Context
}

func (o *opener) begin(b []byte) []byte {
	st, clock := o.config.Store, o.config.Clock
	_, leadership := o.leader.get()
	if isGap(st.Now(), clock.ClusterTime()) {
		o.prepareForGap(leadership)
	}

	var opening []entry.Command
	level, seen, now, afterDowntime := o.nextLevel(), st.Now(), clock.ClusterTime(), clock.MayHaveMissedTime()
	if level > o.applied {
		opening = append(opening, entry.Upgrade{To: level})
	}
	// Below level 2 no gap can be skipped. The commit time then waits for the upgrade before it follows
	// a jump. It does follow downtime, or messages that expired meanwhile would be delivered.
	canSkip := level >= ruleset.Level2
	mayCrossGap := o.preparedIn == leadership && (canSkip || afterDowntime)
	stamp := o.carried.read(leadership, seen)
	if !isGap(seen, now) || mayCrossGap {
		stamp = o.carried.read(leadership, max(stamp, now))
	}
	if isGap(seen, stamp) && canSkip {
		opening = append(opening, entry.Skip{From: seen, Downtime: afterDowntime})
	}

	b = entry.BeginCommit(b, stamp)
	for _, command := range opening {
		b = command.Append(b)
	}
	return b
}

func isGap(from, to ident.CommitTime) bool { return to > from+ruleset.SkipMillis }

// prepareForGap waits until the store has applied the commits of all earlier leaders, which may close
// the gap or raise the level. After downtime it also gives members that start together the time to
// say what they support, so that the gap can be skipped. A new cluster has nothing to protect.
func (o *opener) prepareForGap(leadership context.Context) {
	if o.preparedIn == leadership || o.Confirm(o.ctx) != nil {
		return
	}
	o.preparedIn = leadership
	st, clock := o.config.Store, o.config.Clock
	if !clock.MayHaveMissedTime() || st.Head().Time == 0 || !isGap(st.Now(), clock.ClusterTime()) {
		return
	}
	ctx, cancel := context.WithTimeout(o.ctx, upgradePatience)
	defer cancel()
	for o.nextLevel() < ruleset.Level2 && ctx.Err() == nil {
		wake.Sleep(ctx, upgradePoll)
	}
}

// nextLevel is the rules level that a commit can have now. The level never falls, so once it is
// this build's, commits no longer wait for the store's lock to read it.
func (o *opener) nextLevel() ident.RulesLevel {
	if o.applied < ruleset.Latest {
		o.applied = o.config.Store.Rules()
	}
	if o.applied == ruleset.Latest || o.config.Supported == nil {
		return o.applied
	}
	return max(o.applied, o.config.Supported(o.Group))
}

// Rules is the cluster's rules level, once all that this leader has proposed so far is applied.
func (g *Group) Rules(ctx context.Context) (ident.RulesLevel, error) {
	err := g.Decide(ctx, entry.Barrier{})
	return g.config.Store.Rules(), err
}
