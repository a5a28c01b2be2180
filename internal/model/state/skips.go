package state

import (
	"sort"

	"github.com/braidmq/braidmq/internal/model/ident"
)

// Skipped totals the milliseconds of commit time that the cluster has not seen pass.
type Skipped struct {
	// Jumps is what the clocks gained while the cluster was running.
	Jumps uint64
	// Downtime is what they gained while the cluster was down, whether that time really passed or not.
	Downtime uint64
}

// Since returns what has been skipped since an earlier total.
func (s Skipped) Since(earlier Skipped) Skipped {
	return Skipped{Jumps: s.Jumps - earlier.Jumps, Downtime: s.Downtime - earlier.Downtime}
}

// SteadyTime returns the head's commit time minus jumps.
func (h Head) SteadyTime() ident.SteadyTime {
	return ident.SteadyTime(uint64(h.Time) - h.Skipped.Jumps)
}

// RunTime returns the head's commit time minus jumps and downtime.
func (h Head) RunTime() ident.RunTime { return Skip{To: h.Time, Total: h.Skipped}.runTime() }

// Skip is an interval of commit time during which the run time stands still.
type Skip struct {
	From, To ident.CommitTime
	// Total adds up this skip and all earlier ones.
	Total Skipped
}

// runTime returns the run time during the skip.
func (s Skip) runTime() ident.RunTime {
	return ident.RunTime(uint64(s.To) - s.Total.Jumps - s.Total.Downtime)
}

// Skips is the cluster's latest skips, oldest first. It never changes, so goroutines share it.
type Skips []Skip

// Total adds up all skips so far, including those that are forgotten.
func (all Skips) Total() Skipped {
	if len(all) == 0 {
		return Skipped{}
	}
	return all[len(all)-1].Total
}

// RunTime converts a commit time. If older skips have been forgotten, a time before the first remembered skip counts as
// the time of that skip, so that nothing seems older than it is.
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

// CommitTime converts a run time. For a time in the future it assumes that there is no further skip.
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
