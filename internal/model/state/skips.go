package state

import (
	"sort"

	"github.com/braidmq/braidmq/internal/model/ident"
)

// Skipped is how many milliseconds of commit time the cluster has not seen pass.
type Skipped struct {
	// Jumps is what the clocks gained while the cluster was running.
	Jumps uint64
	// Downtime is what they gained while it was not. That may have been a jump too.
	Downtime uint64
}

// Since is what has been skipped on top of an earlier total.
func (s Skipped) Since(earlier Skipped) Skipped {
	return Skipped{Jumps: s.Jumps - earlier.Jumps, Downtime: s.Downtime - earlier.Downtime}
}

// SteadyTime is the head's commit time without the clocks' jumps.
func (h Head) SteadyTime() ident.SteadyTime {
	return ident.SteadyTime(uint64(h.Time) - h.Skipped.Jumps)
}

// RunTime is the head's commit time without jumps and downtime.
func (h Head) RunTime() ident.RunTime { return Skip{To: h.Time, Total: h.Skipped}.runTime() }

// Skip is a stretch of commit time that ages no session and no history.
type Skip struct {
	From, To ident.CommitTime
	// Total adds up this skip and all earlier ones.
	Total Skipped
}

// runTime is the same throughout the skip.
func (s Skip) runTime() ident.RunTime {
	return ident.RunTime(uint64(s.To) - s.Total.Jumps - s.Total.Downtime)
}

// Skips is the cluster's latest skips, oldest first. It converts between commit time and run time.
// A Skips is never changed, so goroutines share it.
type Skips []Skip

// Total adds up every skip that there has been.
func (all Skips) Total() Skipped {
	if len(all) == 0 {
		return Skipped{}
	}
	return all[len(all)-1].Total
}

// RunTime converts a commit time. If skips before the first have been forgotten, an earlier time
// counts as that of the first, so that nothing seems older than it is.
func (all Skips) RunTime(t ident.CommitTime) ident.RunTime {
	begun := sort.Search(len(all), func(i int) bool { return all[i].From >= t })
	switch {
	case begun > 0:
		last := all[begun-1]
		return last.runTime() + ident.RunTime(max(t, last.To)-last.To)
	case len(all) > 0 && all[0].runTime() != ident.RunTime(all[0].From):
		return all[0].runTime()
	}
	return ident.RunTime(t)
}

// CommitTime converts a run time. For one in the future it assumes no further skip.
func (all Skips) CommitTime(t ident.RunTime) ident.CommitTime {
	ended := sort.Search(len(all), func(i int) bool { return all[i].runTime() > t })
	switch {
	case ended > 0:
		last := all[ended-1]
		return last.To + ident.CommitTime(t-last.runTime())
	case len(all) > 0:
		return all[0].From - ident.CommitTime(all[0].runTime()-t)
	}
	return ident.CommitTime(t)
}
