package originlog

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/ident"
)

func TestTimelineStaysShortAndClose(t *testing.T) {
	const seconds = 30 * 24 * 3600
	var line timeline
	began := time.Now()
	at := func(seq ident.Seq) time.Time { return began.Add(time.Duration(seq) * time.Second) }
	for seq := ident.Seq(1); seq <= seconds; seq += 3 {
		line.add(seq, at(seq))
	}
	if len(line) > 10_000 {
		t.Errorf("a month takes %d samples", len(line))
	}
	for applied := ident.Seq(0); applied < seconds; applied += 997 {
		if early := at(applied + 1).Sub(line.above(applied).start()); early < 0 || early > 3*time.Second+at(applied).Sub(began)/1000 {
			t.Fatalf("seq %d is dated %s early", applied+1, early)
		}
	}
}

func TestAgeIsThatOfTheOldestUnappliedEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := start(t, Config{}).create(t)
		for range 3 {
			write(t, l, "x")
			time.Sleep(time.Hour)
		}
		for applied, want := range []time.Duration{3 * time.Hour, 2 * time.Hour, time.Hour} {
			if l.Applied(ident.Seq(applied), nil); time.Since(l.OldestUnapplied()) != want {
				t.Errorf("applied through %d, the age is %s, want %s", applied, time.Since(l.OldestUnapplied()), want)
			}
		}
		if l.Applied(3, nil); !l.OldestUnapplied().IsZero() {
			t.Errorf("with all applied, the oldest is from %s", l.OldestUnapplied())
		}
		if write(t, l, "x"); time.Since(l.OldestUnapplied()) != 0 {
			t.Errorf("a new entry is %s old", time.Since(l.OldestUnapplied()))
		}
	})
}

// Two entries are written an hour apart, and the node is down for two hours after the second.
func TestAgeOutlastsARestart(t *testing.T) {
	const to1970 = -30 * 366 * 24 * time.Hour // a bubble begins in 2000
	for name, c := range map[string]struct{ before, after, want time.Duration }{
		"right clock":                         {0, 0, 3 * time.Hour},
		"always an hour ahead":                {time.Hour, time.Hour, 3 * time.Hour},
		"set to 1970 counts what the log has": {0, to1970, time.Hour},
		"a day ahead, then put right":         {24 * time.Hour, 0, time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fsys := vfs.NewMem()
				with := func(skew time.Duration) nodeRun {
					return start(t, Config{FS: fsys, Clock: ident.NewClock(func() time.Time { return time.Now().Add(skew) })})
				}
				l := with(c.before).create(t)
				write(t, l, "one")
				time.Sleep(time.Hour)
				write(t, l, "two")
				l.EndShipping()
				time.Sleep(2 * time.Hour)

				ended := with(c.after).ended[0]
				time.Sleep(time.Minute)
				first, second := time.Since(ended.OldestAbove(0)), time.Since(ended.OldestAbove(1))
				if first != c.want+time.Minute || second != first-time.Hour || !ended.OldestAbove(2).IsZero() {
					t.Errorf("the ages are %s and %s, want a minute more than %s and an hour less", first, second, c.want)
				}
			})
		})
	}
}
