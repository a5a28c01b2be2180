package ident_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
)

// The bubble's wall clock says 2000, so a reading that depended on it would show.
func TestCommitClock(t *testing.T) {
	const start = 5000
	for name, c := range map[string]struct{ seen, want ident.CommitTime }{
		"follows a commit that is ahead":        {start + 1001, start + 1001},
		"takes a small lag for travel time":     {start + 750, start + 1000},
		"goes back to a leader that is behind":  {start + 749, start + 749},
		"goes back as far as the start of time": {0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				clock := ident.NewCommitClock(start)
				reads := func(when string, want ident.CommitTime) {
					if got := clock.Now(); got != want {
						t.Errorf("%s it reads %d, want %d", when, got, want)
					}
				}
				time.Sleep(time.Second)
				reads("before the commit", start+1000)
				clock.Observe(c.seen)
				reads("at the commit", c.want)
				time.Sleep(time.Hour)
				reads("an hour later", c.want+3_600_000)
			})
		})
	}
}

func TestCommitClockStaysNearALeaderWhoseClockRunsSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clock := ident.NewCommitClock(0)
		for leader := ident.CommitTime(99); leader < 100_000; leader += 99 {
			time.Sleep(100 * time.Millisecond)
			clock.Observe(leader)
			if now := clock.Now(); now < leader || now > leader+250 {
				t.Fatalf("it reads %d after a commit at %d", now, leader)
			}
		}
	})
}
