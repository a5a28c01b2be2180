package consensus

import (
	"context"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// How long, and how often, a cluster that starts below rules level 2 checks whether all its members support that.
const (
	upgradeWait = 5 * time.Second
	upgradePoll = 50 * time.Millisecond
)

// stamper writes the start of each commit that this node proposes: the time, an Upgrade once all members support a
// higher rules level, and a Skip for a gap in time, which must age nothing. It repeats those until it sees them
// applied, since any one commit may fail. Only the proposing goroutine uses it.
type stamper struct {
	*Group
	// level is the store's rules level when nextLevel last read it.
	level ident.RulesLevel
	// preparedIn is the last leadership in which prepareForGap succeeded.
	preparedIn *leadership
	// last is the time that steady carries forward. It was set at lastAt, in the leadership lastIn.
	last   ident.CommitTime
	lastAt time.Time
	lastIn *leadership
}

func (s *stamper) beginCommit(b []byte) []byte {
	st, clock, current := s.config.Store, s.config.Clock, s.leadership.Load()
	if isGap(st.Now(), clock.ClusterTime()) {
		s.prepareForGap(current)
	}

	level, storeTime, now, afterDowntime := s.nextLevel(), st.Now(), clock.ClusterTime(), clock.MayHaveMissedTime()
	// Below level 2 there is no Skip. The commit time then waits for the upgrade before it follows a
	// jump of the clocks. It does follow downtime, or messages that expired meanwhile would be delivered.
	canSkip := level >= ruleset.Level2
	mayCrossGap := s.preparedIn == current && (canSkip || afterDowntime)
	stamp := s.steady(current, storeTime)
	if !isGap(storeTime, now) || mayCrossGap {
		stamp = s.steady(current, max(stamp, now))
	}

	b = entry.BeginCommit(b, stamp)
	if level > s.level {
		b = entry.Upgrade{To: level}.Append(b)
	}
	if isGap(storeTime, stamp) && canSkip {
		b = entry.Skip{From: storeTime, Downtime: afterDowntime}.Append(b)
	}
	return b
}

func isGap(from, to ident.CommitTime) bool { return to > from+ruleset.SkipMillis }

// prepareForGap waits until the store has applied the commits of all earlier leaders, which may close
// the gap or raise the level. After downtime it also gives members that start together the time to
// say which level they support, so that the gap can be skipped. A new cluster has no state that could age.
func (s *stamper) prepareForGap(current *leadership) {
	if s.preparedIn == current || s.ConfirmLeadership(s.ctx) != nil {
		return
	}
	s.preparedIn = current
	st, clock := s.config.Store, s.config.Clock
	if !clock.MayHaveMissedTime() || st.Head().Time == 0 || !isGap(st.Now(), clock.ClusterTime()) {
		return
	}
	ctx, cancel := context.WithTimeout(s.ctx, upgradeWait)
	defer cancel()
	for s.nextLevel() < ruleset.Level2 && ctx.Err() == nil {
		wake.Sleep(ctx, upgradePoll)
	}
}

// nextLevel is the rules level that a commit can have now. The level never falls, so once it is
// this build's, commits no longer wait for the store's lock to read it.
func (s *stamper) nextLevel() ident.RulesLevel {
	if s.level < ruleset.Latest {
		s.level = s.config.Store.Rules()
	}
	if s.level == ruleset.Latest {
		return s.level
	}
	return max(s.level, s.config.Supported(s.Group))
}

// steady returns t or, if that is later, an earlier result carried forward on the monotonic clock.
// It forgets earlier results with each leadership, so that this node's drift as a follower never counts.
//
// The store sets its time back to that of a commit which was slow to arrive. A leader whose wall
// clock is behind stamps from the store's time, and so would lose each such delay for good. The
// next leader would make up their sum at once, and fire timers early.
func (s *stamper) steady(current *leadership, t ident.CommitTime) ident.CommitTime {
	carried := s.last + ident.CommitTime(time.Since(s.lastAt).Milliseconds())
	if current == s.lastIn && carried >= t {
		return carried
	}
	s.last, s.lastAt, s.lastIn = t, time.Now(), current
	return t
}

// RulesLevel returns the cluster's rules level, once all that this leader has proposed so far is applied.
func (g *Group) RulesLevel(ctx context.Context) (ident.RulesLevel, error) {
	err := g.CommitAsLeader(ctx, entry.Barrier{})
	return g.config.Store.Rules(), err
}
