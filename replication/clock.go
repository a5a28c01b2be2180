package replication

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/consensus"
)

const (
	// How often a node compares clocks: while most agree with its own, and while they do not.
	compareEvery   = 10 * time.Second
	compareEagerly = time.Second
	compareTimeout = 2 * time.Second
	// agreementPatience is how long a new leader holds back its first commit for want of an agreed time.
	agreementPatience = 5 * time.Second
	agreementRetry    = 50 * time.Millisecond
)

// reckoning is the time that commits and versions are stamped with. The wall clock is checked
// at each reading against what was last agreed, which runs on the monotonic clock.
type reckoning struct {
	wall    func() time.Time
	carried func() ident.CommitTime
	agreed  atomic.Pointer[ident.CommitClock]
	// compare asks for a comparison now.
	compare wake.Signal
	// caughtUp means that carried has missed no downtime.
	caughtUp atomic.Bool
	// earlierLead is what the last run found, and lastStamp is about when it ended.
	earlierLead time.Duration
	lastStamp   ident.CommitTime
	// step is the step forward that is on probation. Only compareClocks uses it.
	step struct {
		size  time.Duration
		since time.Time
	}
}

func (r *reckoning) init(wall func() time.Time, carried func() ident.CommitTime) {
	r.wall, r.carried, r.compare = wall, carried, wake.NewSignal()
}

// doubtEarlierLead takes the clock to have been put right if the lead would turn time back.
func (r *reckoning) doubtEarlierLead(latest ident.Version) {
	if r.lastStamp = ident.CommitTimeOf(latest.Time()); latest.Time().Sub(r.wall().Add(-r.earlierLead)) > skewLimit {
		r.earlierLead = 0
	}
}

// own drops the monotonic reading, by which Go would otherwise compare.
func (r *reckoning) own() ident.CommitTime { return ident.CommitTimeOf(r.wall()) }

// ClusterTime is the cluster's time, as far as this node can vouch for it.
func (r *reckoning) ClusterTime() ident.CommitTime {
	carried := r.carried()
	if agreed := r.agreed.Load(); agreed != nil {
		return goBy(r.own(), agreed.Now(), carried)
	}
	return goBy(r.own(), carried, carried)
}

// Await lets a leader learn how long the cluster was down, before it delivers a message that expired meanwhile.
func (r *reckoning) Await(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, agreementPatience)
	defer cancel()
	for pause := time.Millisecond; r.agreed.Load() == nil && ctx.Err() == nil; pause = min(2*pause, agreementRetry) {
		r.compare.Raise()
		wake.Sleep(ctx, pause)
	}
}

// MayHaveMissedTime implements consensus.Clock.
func (r *reckoning) MayHaveMissedTime() bool { return !r.caughtUp.Load() }

// guess is the time after a restart, with nobody to ask how long that took.
func (r *reckoning) guess() ident.CommitTime {
	carried, wall := r.carried(), ident.CommitTimeOf(r.wall().Add(-r.earlierLead))
	if known := max(carried, r.lastStamp); probation(known, wall) == longProbation {
		return carried
	}
	return max(wall, carried)
}

// now is the time for versions. An island that has restarted guesses: by the commit time its writes
// would lose to all that the majority wrote while it was down.
func (r *reckoning) now() time.Time {
	if r.agreed.Load() == nil && !r.caughtUp.Load() {
		return r.guess().Time()
	}
	return r.ClusterTime().Time()
}

// offset is how far the wall clock is ahead or, if negative, behind. It is zero within skewLimit.
func (r *reckoning) offset() time.Duration {
	if off := ahead(r.own(), r.ClusterTime()); r.caughtUp.Load() && off.Abs() > skewLimit {
		return off
	}
	return 0
}

// agree takes in the peers' clocks, and keeps the earlier agreement if they are too few.
func (r *reckoning) agree(peers []ident.CommitTime, voters int) {
	clocks := append([]ident.CommitTime{r.own()}, peers...)
	t, known := reached(clocks, voters)
	if !known {
		return
	}
	if len(clocks) == 2 && !r.caughtUp.Load() {
		t = afterOutage(t, slices.Max(clocks), r.carried())
	}
	starting, outvoted := r.agreed.Load() == nil && !r.caughtUp.Load(), ahead(t, r.own()).Abs() > skewLimit
	if starting && outvoted && probation(r.carried(), t) != longProbation {
		r.agreed.Store(ident.NewCommitClock(t)) // The peers know the downtime better than this node's clock.
	}
	r.believe(t)
}

// agreeAlone is agree for the only voter, when no peer answers.
func (r *reckoning) agreeAlone() { r.believe(r.own()) }

// believe agrees on a time, unless it is a step forward that has not yet lasted. The commit time
// never goes back, so a mistake that was believed would stay in the times of all later messages.
func (r *reckoning) believe(to ident.CommitTime) {
	switch {
	case r.agreed.Load() != nil:
	case r.caughtUp.Load():
		r.agreed.Store(ident.NewCommitClock(r.carried()))
	default:
		r.agreed.Store(ident.NewCommitClock(r.guess()))
	}
	from := max(r.agreed.Load().Now(), r.carried())
	if size := ahead(to, from); (size-r.step.size).Abs() > skewLimit || r.step.size == 0 {
		r.step.size, r.step.since = size, time.Now()
	}
	if time.Since(r.step.since) >= probation(from, to) {
		r.agreed.Store(ident.NewCommitClock(to))
		r.step.size = 0
	}
}

// compareClocks runs on followers too: for their versions, and so that they can lead at once.
func (r *Replicator) compareClocks(ctx context.Context, group *consensus.Group) {
	self := r.directory.Self().ID
	for {
		seats := group.Seats()
		peers, confirmed := r.readClocks(ctx, seats)
		voters := slices.DeleteFunc(seats, func(s member.Seat) bool { return !s.Voter })
		if len(peers) == 0 && len(voters) == 1 && voters[0].ID == self {
			r.reckoning.agreeAlone()
		} else if len(voters) > 0 {
			r.reckoning.agree(peers, len(voters))
		}
		pause := compareEagerly
		if confirmed && r.reckoning.offset() == 0 {
			pause = compareEvery
		}
		select {
		case <-ctx.Done():
			return
		case <-r.reckoning.compare:
		case <-time.After(pause):
		}
	}
}

// readClocks does not wait for the rest once most members have confirmed this node's clock.
func (r *Replicator) readClocks(ctx context.Context, seats []member.Seat) (clocks []ident.CommitTime, confirmed bool) {
	ctx, cancel := context.WithTimeout(ctx, compareTimeout)
	defer cancel()
	var answers []*ident.CommitClock
	agreeing := 1
	for answer := range r.agent.Survey(ctx, seats) {
		answers = append(answers, answer.Clock)
		if ahead(answer.Clock.Now(), r.reckoning.own()).Abs() <= skewLimit {
			agreeing++
		}
		if agreeing > len(seats)/2 {
			break
		}
	}
	for _, clock := range answers {
		clocks = append(clocks, clock.Now())
	}
	return clocks, len(seats) > 0 && agreeing > len(seats)/2
}

// watchLead tells of a wrong clock, and keeps its lead for a restart, after which there may be
// no cluster to ask.
func (r *Replicator) watchLead(ctx context.Context) {
	var told time.Duration
	for wake.NextTick(ctx, healthEvery) {
		if !r.reckoning.caughtUp.Load() {
			continue
		}
		off := r.reckoning.offset()
		if (off - told).Abs() > skewLimit {
			r.reckoning.compare.Raise()
			if told = off; off == 0 {
				r.config.Logger.Info("this node's clock agrees with its cluster's time again")
			} else {
				r.config.Logger.Warn("this node's clock disagrees with its cluster's time, and is not used: set it right", "ahead_by", off.Round(time.Second))
			}
		}
		if lead := max(off, 0); (lead - r.directory.ClockLead()).Abs() > skewLimit {
			if err := r.directory.SetClockLead(lead); err != nil {
				r.config.Logger.Warn("cannot record how far this node's clock is ahead", "error", err)
			}
		}
	}
}

// logSkipped tells the operator why sessions and history last longer than the wall clock suggests.
func (r *Replicator) logSkipped(s state.Skipped) {
	length := func(millis uint64) time.Duration {
		return (time.Duration(millis) * time.Millisecond).Round(time.Second)
	}
	if s.Jumps != 0 {
		r.config.Logger.Warn("the cluster's time has followed a jump of the clocks, which ages nothing", "by", length(s.Jumps))
	}
	if s.Downtime != 0 {
		r.config.Logger.Info("the cluster was down, which ages no session and no history", "for", length(s.Downtime))
	}
}
