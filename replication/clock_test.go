package replication

import (
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/ident"
)

func TestVersionsFollowTheWallClockOnlyWhileItIsBelievable(t *testing.T) {
	noon := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	// All are offsets from noon, the last commit time. The origin log ends at logged.
	for name, c := range map[string]struct {
		caughtUp                        bool
		wall, earlierLead, logged, want time.Duration
	}{
		"a little ahead":               {caughtUp: true, wall: leadLimit, want: leadLimit},
		"far ahead":                    {caughtUp: true, wall: time.Hour},
		"behind":                       {caughtUp: true, wall: -time.Hour},
		"right again":                  {caughtUp: true, wall: time.Second, earlierLead: time.Hour, want: time.Second},
		"after downtime":               {wall: 5 * time.Hour, want: 5 * time.Hour},
		"ahead after downtime":         {wall: 5 * time.Hour, earlierLead: time.Hour, logged: 3 * time.Hour, want: 4 * time.Hour},
		"put right while it was down":  {wall: 200 * time.Minute, earlierLead: time.Hour, logged: 3 * time.Hour, want: 200 * time.Minute},
		"far behind after its restart": {wall: -1000 * time.Hour, earlierLead: time.Hour},
	} {
		r := reckoning{
			wall:        func() time.Time { return noon.Add(c.wall) },
			carried:     func() ident.CommitTime { return ident.CommitTimeOf(noon) },
			earlierLead: c.earlierLead,
		}
		r.doubtEarlierLead(ident.CommitTimeOf(noon.Add(c.logged)).Version())
		r.caughtUp.Store(c.caughtUp)
		if got := r.now().Sub(noon); got != c.want {
			t.Errorf("%s: stamps at %s, want %s", name, got, c.want)
		}
	}
}
