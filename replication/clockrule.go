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
	// longestOutage is the most that a starting node believes at once that it was down.
	longestOutage = 365 * 24 * time.Hour
	// How long the clocks must keep to a step forward: one up to longestOutage, and one beyond.
	shortProbation = 10 * time.Minute
	longProbation  = 24 * time.Hour
	// everSet is the start of 2020. What is earlier comes from a clock that was never set.
	everSet ident.CommitTime = 1_577_836_800_000
)

// ahead is how far a is ahead of b.
func ahead(a, b ident.CommitTime) time.Duration { return a.Time().Sub(b.Time()) }

// reached is the time that most of the clocks have reached, and at least as many as make a
// quorum of voters. So a clock that is ahead moves nothing by itself, and of two that
// disagree the earlier counts.
func reached(clocks []ident.CommitTime, voters int) (_ ident.CommitTime, known bool) {
	needed := max(len(clocks)/2+1, voters/2+1, 2)
	if len(clocks) < needed {
		return 0, false
	}
	return slices.Sorted(slices.Values(clocks))[len(clocks)-needed], true
}

// afterOutage settles between the only two clocks of a cluster that is starting. The earlier
// is no witness if it is unset or before the last commit. To go by it would hide the
// downtime, and deliver messages that have expired.
func afterOutage(earlier, later, carried ident.CommitTime) ident.CommitTime {
	if (earlier < everSet || ahead(carried, earlier) > skewLimit) && probation(carried, later) != longProbation {
		return later
	}
	return earlier
}

// goBy is the time of a node: its wall clock's if that is near what was agreed, and never
// less than the commit time, carried forward.
func goBy(wall, agreed, carried ident.CommitTime) ident.CommitTime {
	if ahead(wall, agreed) > skewLimit {
		return max(agreed, carried)
	}
	return max(wall, agreed, carried)
}

// probation is how long the clocks must keep to a step before it is believed.
// A mistake cannot be told from a correction or from a machine's sleep, but that it is undone.
func probation(from, to ident.CommitTime) time.Duration {
	switch step := ahead(to, from); {
	case step <= skewLimit || from < everSet:
		return 0
	case step <= longestOutage:
		return shortProbation
	}
	return longProbation
}
