package replication

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/consensus"
)

const (
	// How often a node compares clocks: while most agree with its own, and while they do not.
	compareEvery   = 10 * time.Second
	compareEagerly = time.Second
	compareTimeout = 2 * time.Second
	// agreementWait is how long a new leader holds back its first commit while no time is agreed.
	agreementWait  = 5 * time.Second
	agreementRetry = 50 * time.Millisecond
)

// clusterClock gives the time for commits and versions. The members agree on a time now and then, which runs on from
// there on the monotonic clock. A wall clock that is behind gives way to that time, or to the last commit's. One that
// is far ahead of it is ignored. So a leader with a wrong clock can go on leading.
type clusterClock struct {
	wall func() time.Time
	// fromLastCommit is the time of the last commit, carried forward on the monotonic clock.
	fromLastCommit func() ident.CommitTime
	// agreed is nil until the first agreement of this run.
	agreed atomic.Pointer[ident.CommitClock]
	// compare wakes compareClocks.
	compare wake.Signal
	// caughtUp means that the node has caught up with its cluster, so fromLastCommit has missed no downtime.
	caughtUp atomic.Bool
	// aheadInLastRun is how far the wall clock was ahead in the last run, and lastStamp is about when that run ended.
	aheadInLastRun time.Duration
	lastStamp      ident.CommitTime
	// step is the jump forward that is not yet accepted. Only compareClocks uses it.
	step struct {
		size  time.Duration
		since time.Time
	}
}

func newClusterClock(wall func() time.Time, fromCommit func() ident.CommitTime) *clusterClock {
	return &clusterClock{wall: wall, fromLastCommit: fromCommit, compare: wake.NewSignal()}
}

// checkAheadInLastRun takes the last run's latest version. If correcting the wall clock by aheadInLastRun
// gives a time before that, then the clock has been set right since, and the lead is dropped.
func (c *clusterClock) checkAheadInLastRun(latest ident.Version) {
	c.lastStamp = ident.CommitTimeOf(latest.Time())
	if latest.Time().Sub(c.wall().Add(-c.aheadInLastRun)) > skewLimit {
		c.aheadInLastRun = 0
	}
}

// own is the wall clock's time. It has no monotonic reading, which would hide a jump from comparisons.
func (c *clusterClock) own() ident.CommitTime { return ident.CommitTimeOf(c.wall()) }

func (c *clusterClock) ClusterTime() ident.CommitTime {
	fromCommit, wall := c.fromLastCommit(), c.own()
	agreed := fromCommit
	if clock := c.agreed.Load(); clock != nil {
		agreed = clock.Now()
	}
	if ahead(wall, agreed) > skewLimit {
		return max(agreed, fromCommit)
	}
	return max(wall, agreed, fromCommit)
}

// Await waits for the first agreement. A leader thus learns how long the cluster was down, before it
// delivers a message that expired meanwhile.
func (c *clusterClock) Await(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, agreementWait)
	defer cancel()
	for pause := time.Millisecond; c.agreed.Load() == nil && ctx.Err() == nil; pause = min(2*pause, agreementRetry) {
		c.compare.Raise()
		wake.Sleep(ctx, pause)
	}
}

func (c *clusterClock) MayHaveMissedTime() bool { return !c.caughtUp.Load() }

// versionTime is the time for versions. A node that has restarted and reached no peer uses a guess.
// If it used the last commit's time, an island's writes would lose to all that the majority wrote while it was down.
func (c *clusterClock) versionTime() time.Time {
	if c.isStarting() {
		return c.guess().Time()
	}
	return c.ClusterTime().Time()
}

// isStarting reports whether this node has yet to learn how long it was down.
func (c *clusterClock) isStarting() bool { return c.agreed.Load() == nil && !c.caughtUp.Load() }

// guess is the wall clock less its earlier lead, unless that would mean an outage of over longestOutage.
func (c *clusterClock) guess() ident.CommitTime {
	fromCommit, wall := c.fromLastCommit(), ident.CommitTimeOf(c.wall().Add(-c.aheadInLastRun))
	if probation(max(fromCommit, c.lastStamp), wall) == longProbation {
		return fromCommit
	}
	return max(wall, fromCommit)
}

// offset is how far the wall clock is ahead or, if negative, behind. It is zero within skewLimit.
func (c *clusterClock) offset() time.Duration {
	if off := ahead(c.own(), c.ClusterTime()); c.caughtUp.Load() && off.Abs() > skewLimit {
		return off
	}
	return 0
}

// agree makes a new agreement from the peers' clocks. It keeps the earlier one if they are too few.
func (c *clusterClock) agree(peers []ident.CommitTime, voters int) {
	clocks := append([]ident.CommitTime{c.own()}, peers...)
	t, known := majorityTime(clocks, voters)
	if !known {
		return
	}
	if len(clocks) == 2 && !c.caughtUp.Load() {
		t = afterOutage(t, slices.Max(clocks), c.fromLastCommit())
	}
	outvoted := ahead(t, c.own()).Abs() > skewLimit
	if c.isStarting() && outvoted && probation(c.fromLastCommit(), t) != longProbation {
		c.agreed.Store(ident.NewCommitClock(t)) // This skips the wait for a jump: the peers know the downtime better.
	}
	c.accept(t)
}

// agreeAlone is agree for the only voter, when no peer answers.
func (c *clusterClock) agreeAlone() { c.accept(c.own()) }

// accept makes a time the agreed one, unless it is a jump forward that has not yet lasted for its probation.
// The commit time never goes back, so a mistake that was accepted would stay in the times of all later messages.
func (c *clusterClock) accept(to ident.CommitTime) {
	if c.isStarting() {
		c.agreed.Store(ident.NewCommitClock(c.guess()))
	} else if c.agreed.Load() == nil {
		c.agreed.Store(ident.NewCommitClock(c.fromLastCommit()))
	}
	from := max(c.agreed.Load().Now(), c.fromLastCommit())
	if size := ahead(to, from); (size-c.step.size).Abs() > skewLimit || c.step.size == 0 {
		c.step.size, c.step.since = size, time.Now()
	}
	if time.Since(c.step.since) >= probation(from, to) {
		c.agreed.Store(ident.NewCommitClock(to))
		c.step.size = 0
	}
}

// compareClocks runs on followers too: for their versions, and so that they can lead at once.
func (r *Replicator) compareClocks(ctx context.Context, group *consensus.Group) {
	for {
		members := group.Members()
		peers, confirmed := r.readClocks(ctx, members)
		voters := slices.DeleteFunc(members, func(m member.Membership) bool { return !m.Voter })
		if len(peers) == 0 && len(voters) == 1 && voters[0].ID == r.self() {
			r.clock.agreeAlone()
		} else if len(voters) > 0 {
			r.clock.agree(peers, len(voters))
		}
		pause := compareEagerly
		if confirmed && r.clock.offset() == 0 {
			pause = compareEvery
		}
		select {
		case <-ctx.Done():
			return
		case <-r.clock.compare:
		case <-time.After(pause):
		}
	}
}

// readClocks does not wait for the other members once most have confirmed this node's clock.
func (r *Replicator) readClocks(ctx context.Context, members []member.Membership) (clocks []ident.CommitTime, confirmed bool) {
	ctx, cancel := context.WithTimeout(ctx, compareTimeout)
	defer cancel()
	var answers []*ident.CommitClock
	agreeing := 1
	for answer := range r.manager.PollMembers(ctx, members) {
		answers = append(answers, answer.Clock)
		if ahead(answer.Clock.Now(), r.clock.own()).Abs() <= skewLimit {
			agreeing++
		}
		if agreeing > len(members)/2 {
			break
		}
	}
	for _, clock := range answers {
		clocks = append(clocks, clock.Now())
	}
	return clocks, len(members) > 0 && agreeing > len(members)/2
}

// watchClockOffset logs when the wall clock is wrong. It also saves how far that clock is ahead,
// because after a restart there may be no cluster to ask.
func (r *Replicator) watchClockOffset(ctx context.Context) {
	var logged time.Duration
	for wake.NextTick(ctx, healthEvery) {
		if !r.clock.caughtUp.Load() {
			continue
		}
		off := r.clock.offset()
		if (off - logged).Abs() > skewLimit {
			r.clock.compare.Raise()
			logged = off
			if off == 0 {
				r.logger.Info("this node's clock agrees with its cluster's time again")
			} else {
				r.logger.Warn("this node's clock disagrees with its cluster's time, and is not used: set it right", "ahead_by", off.Round(time.Second))
			}
		}
		if lead := max(off, 0); (lead - r.nodeFile.ClockLead()).Abs() > skewLimit {
			if err := r.nodeFile.SetClockLead(lead); err != nil {
				r.logger.Warn("cannot record how far this node's clock is ahead", "error", err)
			}
		}
	}
}

// logSkipped tells the operator why sessions and history last longer than the wall clock suggests.
func logSkipped(logger *slog.Logger, s state.Skipped) {
	length := func(millis uint64) time.Duration {
		return (time.Duration(millis) * time.Millisecond).Round(time.Second)
	}
	if s.Jumps != 0 {
		logger.Warn("the cluster's time has followed a jump of the clocks, which ages nothing", "by", length(s.Jumps))
	}
	if s.Downtime != 0 {
		logger.Info("the cluster was down, which ages no session and no history", "for", length(s.Downtime))
	}
}

const (
	// skewLimit is how far two clocks may differ and still agree.
	skewLimit = ruleset.SkipMillis * time.Millisecond
	// longestOutage is the longest downtime that a starting node accepts at once.
	longestOutage = 365 * 24 * time.Hour
	// How long a jump forward must last before it is accepted: a jump of up to longestOutage, and a larger one.
	shortProbation = 10 * time.Minute
	longProbation  = 24 * time.Hour
	// plausibleTime is the start of 2020. Any earlier time comes from a clock that was never set.
	plausibleTime ident.CommitTime = 1_577_836_800_000
)

func ahead(a, b ident.CommitTime) time.Duration { return a.Time().Sub(b.Time()) }

// majorityTime is the latest time that most of the clocks have reached, and at least as many as make
// a quorum of voters. So one clock that is ahead moves nothing, and of two that disagree the earlier counts.
func majorityTime(clocks []ident.CommitTime, voters int) (_ ident.CommitTime, known bool) {
	needed := max(len(clocks)/2+1, voters/2+1, 2)
	if len(clocks) < needed {
		return 0, false
	}
	return slices.Sorted(slices.Values(clocks))[len(clocks)-needed], true
}

// afterOutage chooses between the only two clocks of a cluster that is starting. The earlier one is
// wrong if it was never set, or is before the last commit. Using it would hide the downtime, and
// deliver messages that have expired.
func afterOutage(earlier, later, fromCommit ident.CommitTime) ident.CommitTime {
	if (earlier < plausibleTime || ahead(fromCommit, earlier) > skewLimit) && probation(fromCommit, later) != longProbation {
		return later
	}
	return earlier
}

// probation is how long a jump of the clocks must last before it is accepted. A mistake differs from a
// correction, or from a machine's sleep, only in that someone soon undoes it.
func probation(from, to ident.CommitTime) time.Duration {
	switch step := ahead(to, from); {
	case step <= skewLimit || from < plausibleTime:
		return 0
	case step <= longestOutage:
		return shortProbation
	}
	return longProbation
}
