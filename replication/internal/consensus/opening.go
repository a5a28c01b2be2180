package consensus

import (
	"context"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/limits"
)

// opener begins each commit that this node proposes: it chooses the time, and adds the commands
// that must come before all others. It adds those until it has seen them applied, since any one
// commit may fail, and apply ignores the repeats. Only the proposing goroutine uses it.
type opener struct {
	*Group
	carried carriedTime
	// caughtUpIn is the last leadership in which the store was seen to have every earlier commit.
	caughtUpIn context.Context
}

func (o *opener) begin(b []byte) []byte {
	st := o.config.Store
	_, leadership := o.leader.get()
	clock := o.config.Clock.ClusterTime()
	// A gap may only mean that the store has commits left to apply.
	caughtUp := !isGap(st.Now(), clock) || o.catchUp(leadership)

	var opening []entry.Command
	level, seen := st.Rules(), st.Now()
	if supported := o.supported(level); supported > level {
		level, opening = supported, append(opening, entry.Upgrade{To: supported})
	}
	// Until the members can skip a gap, the commit time does not follow the clock across it.
	stamp := o.carried.read(leadership, seen)
	if !isGap(seen, clock) || caughtUp && (level >= limits.Rules2 || st.Head().Time == 0) {
		stamp = o.carried.read(leadership, max(stamp, clock))
	}
	if isGap(seen, stamp) && level >= limits.Rules2 {
		opening = append(opening, entry.Skip{From: seen, Downtime: o.config.Clock.MayHaveMissedTime()})
	}

	b = entry.BeginCommit(b, stamp)
	for _, command := range opening {
		b = command.Append(b)
	}
	return b
}

func isGap(from, to ident.CommitTime) bool { return to > from+limits.SkipMillis }

// catchUp reports whether the store has applied the commits of all earlier leaders.
func (o *opener) catchUp(leadership context.Context) bool {
	if o.caughtUpIn != leadership && o.Confirm(o.ctx) == nil {
		o.caughtUpIn = leadership
	}
	return o.caughtUpIn == leadership
}

// supported asks only while the cluster is below this build's level.
func (o *opener) supported(level ident.RulesLevel) ident.RulesLevel {
	if level == limits.Rules || o.config.Supported == nil {
		return level
	}
	return o.config.Supported(o.Seats())
}

// Rules is the cluster's rules level, once all that this leader has proposed so far is applied.
func (g *Group) Rules(ctx context.Context) (ident.RulesLevel, error) {
	err := g.Decide(ctx, entry.Barrier{})
	return g.config.Store.Rules(), err
}
