package replication

import (
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
)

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

// ahead is how far a is ahead of b.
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
func afterOutage(earlier, later, carried ident.CommitTime) ident.CommitTime {
	if (earlier < plausibleTime || ahead(carried, earlier) > skewLimit) && probation(carried, later) != longProbation {
		return later
	}
	return earlier
}

// chooseTime is the latest of the three times, but ignores a wall clock that is far ahead of the agreed time.
func chooseTime(wall, agreed, carried ident.CommitTime) ident.CommitTime {
	if ahead(wall, agreed) > skewLimit {
		return max(agreed, carried)
	}
	return max(wall, agreed, carried)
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
