package replication

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
)

const (
	week    = 7 * 24 * time.Hour
	decades = 73 * 365 * 24 * time.Hour
	// unset takes a clock from noon to 1970.
	unset = -56 * 365 * 24 * time.Hour
)

// noon is the last commit time. The tests give all other times as offsets from it.
var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func at(offset time.Duration) ident.CommitTime { return ident.CommitTimeOf(noon.Add(offset)) }

func TestTimeThatANodeGoesBy(t *testing.T) {
	type clocks = []time.Duration
	for name, c := range map[string]struct {
		voters    int
		own       time.Duration
		peers     clocks
		want, off time.Duration
	}{
		"all agree":                          {voters: 3, own: time.Second, peers: clocks{0, 2 * time.Second}, want: time.Second},
		"a little ahead":                     {voters: 3, own: skewLimit, peers: clocks{0, 0}, want: skewLimit},
		"just too far ahead":                 {voters: 3, own: skewLimit + time.Millisecond, peers: clocks{0, 0}, off: skewLimit + time.Millisecond},
		"far ahead":                          {voters: 3, own: decades, peers: clocks{0, 0}, off: decades},
		"far behind":                         {voters: 3, own: unset, peers: clocks{0, 0}, off: unset},
		"a peer far ahead":                   {voters: 3, peers: clocks{decades, 0}},
		"ahead, with a node down":            {voters: 3, own: decades, peers: clocks{0}, off: decades},
		"behind, with a node down":           {voters: 3, own: unset, peers: clocks{0}, off: unset},
		"the only peer ahead":                {voters: 3, peers: clocks{decades}},
		"the only peer behind":               {voters: 3, peers: clocks{unset}},
		"one ahead and one behind":           {voters: 3, own: decades, peers: clocks{unset}, off: decades},
		"ahead and cut off":                  {voters: 3, own: time.Hour, off: time.Hour},
		"all behind":                         {voters: 3, own: unset, peers: clocks{unset, unset}, off: unset},
		"off for a week":                     {voters: 3, own: week, peers: clocks{week, week}, want: week},
		"off for a week, a node still down":  {voters: 3, own: week, peers: clocks{week}, want: week},
		"off for a week, and ahead":          {voters: 3, own: decades, peers: clocks{week}, want: week, off: decades - week},
		"off for a week, and behind":         {voters: 3, own: unset, peers: clocks{week, week}, want: week, off: unset - week},
		"all ahead":                          {voters: 3, own: week, peers: clocks{week, week}, off: week},
		"the others ahead":                   {voters: 3, peers: clocks{week, week}},
		"off for decades, say all":           {voters: 3, own: decades, peers: clocks{decades, decades}, off: decades},
		"off for decades, say the others":    {voters: 3, peers: clocks{decades, decades}},
		"two of five ahead":                  {voters: 5, own: decades, peers: clocks{decades, 0}, off: decades},
		"two of five ahead and cut off":      {voters: 5, own: decades, peers: clocks{decades}, off: decades},
		"one of three and a non-voter ahead": {voters: 3, own: decades, peers: clocks{decades, 0, 0}, off: decades},
		"the only voter ahead of its peer":   {voters: 1, own: decades, peers: clocks{0}, off: decades},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newClusterClock(at(c.own).Time, func() ident.CommitTime { return at(0) })
			starting := strings.HasPrefix(name, "off for")
			r.caughtUp.Store(!starting)
			var peers []ident.CommitTime
			for _, p := range c.peers {
				peers = append(peers, at(p))
			}
			r.agree(peers, c.voters)
			r.caughtUp.Store(true)
			if got, off := ahead(r.ClusterTime(), at(0)), r.offset(); got != c.want || off != c.off {
				t.Errorf("%s: goes by %s and is off by %s, want %s and %s", name, got, off, c.want, c.off)
			}
		})
	}
}

func TestTwoClocksAfterAnOutage(t *testing.T) {
	for name, c := range map[string]struct{ earlier, later, want time.Duration }{
		"one goes on from the last commit": {time.Second, week, time.Second},
		"one is in 2099":                   {week, decades, week},
		"one is before the last commit":    {-time.Hour, week, week},
		"one is unset":                     {unset, week, week},
		"neither can be right":             {unset, decades, unset},
	} {
		if got := ahead(afterOutage(at(c.earlier), at(c.later), at(0)), at(0)); got != c.want {
			t.Errorf("%s: goes by %s, want %s", name, got, c.want)
		}
	}
}

// running is a node in a bubble, whose clock is off by skew, and which started downtime after noon.
func running(skew *time.Duration, downtime time.Duration) (r *clusterClock, wrongBy func() time.Duration) {
	truth := ident.NewCommitClock(at(downtime))
	r = newClusterClock(func() time.Time { return truth.Now().Time().Add(*skew) }, ident.NewCommitClock(at(0)).Now)
	return r, func() time.Duration { return ahead(r.ClusterTime(), truth.Now()) }
}

func TestJumpIsSeenBeforeAnyPeerIsAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var skew time.Duration
		r, wrongBy := running(&skew, week)
		r.agree([]ident.CommitTime{at(week)}, 3)
		for _, skew = range []time.Duration{decades, unset, time.Minute, 0} {
			if time.Sleep(time.Hour); wrongBy() != 0 {
				t.Errorf("a jump of %s moved the time by %s", skew, wrongBy())
			}
		}
	})
}

func TestNodeAloneBelievesAStepThatLasts(t *testing.T) {
	for name, c := range map[string]struct {
		atStart     bool
		step, after time.Duration
	}{
		"asleep for a week":  {step: week, after: shortProbation},
		"set to 2099":        {step: decades, after: longProbation},
		"off for a week":     {step: week, atStart: true},
		"started in 2099":    {step: decades, atStart: true, after: longProbation},
		"corrected a little": {step: skewLimit},
	} {
		synctest.Test(t, func(t *testing.T) {
			var skew time.Duration
			r, wrongBy := running(&skew, 0)
			if !c.atStart {
				r.agreeAlone()
			}
			if c.after > 0 { // a step that is undone earns no credit for the next
				for _, skew = range []time.Duration{c.step, 0} {
					r.agreeAlone()
					time.Sleep(c.after - time.Second)
				}
			}
			skew = c.step
			began := time.Now()
			for r.agreeAlone(); wrongBy() == 0 && time.Since(began) <= c.after; r.agreeAlone() {
				time.Sleep(time.Minute)
			}
			if took := time.Since(began); wrongBy() != c.step || took != c.after {
				t.Errorf("%s: moved by %s after %s, want %s after %s", name, wrongBy(), took, c.step, c.after)
			}
		})
	}
}

func TestNodeAloneBelievesAClockThatIsSetForTheFirstTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wall := at(unset)
		r := newClusterClock(func() time.Time { return wall.Time() }, func() ident.CommitTime { return at(unset) })
		r.agreeAlone()
		wall = at(0)
		if r.agreeAlone(); r.ClusterTime() != wall {
			t.Errorf("it goes by %s", r.ClusterTime().Time())
		}
	})
}

func TestVersionsFollowTheWallClockOnlyWhileItIsBelievable(t *testing.T) {
	// The origin log ends at logged.
	for name, c := range map[string]struct {
		caughtUp                        bool
		wall, earlierLead, logged, want time.Duration
	}{
		"a little ahead":               {caughtUp: true, wall: skewLimit, want: skewLimit},
		"far ahead":                    {caughtUp: true, wall: time.Hour},
		"behind":                       {caughtUp: true, wall: -time.Hour},
		"right again":                  {caughtUp: true, wall: time.Second, earlierLead: time.Hour, want: time.Second},
		"after downtime":               {wall: 5 * time.Hour, want: 5 * time.Hour},
		"ahead after downtime":         {wall: 5 * time.Hour, earlierLead: time.Hour, logged: 3 * time.Hour, want: 4 * time.Hour},
		"put right while it was down":  {wall: 200 * time.Minute, earlierLead: time.Hour, logged: 3 * time.Hour, want: 200 * time.Minute},
		"far behind after its restart": {wall: -1000 * time.Hour, earlierLead: time.Hour},
		"in 2099 after its restart":    {wall: decades},
		"after years as an island":     {wall: 200 * week, logged: 199 * week, want: 200 * week},
	} {
		r := newClusterClock(at(c.wall).Time, func() ident.CommitTime { return at(0) })
		r.aheadInLastRun = c.earlierLead
		r.checkAheadInLastRun(at(c.logged).Version())
		r.caughtUp.Store(c.caughtUp)
		if got := r.versionTime().Sub(noon); got != c.want {
			t.Errorf("%s: stamps at %s, want %s", name, got, c.want)
		}
	}
}
