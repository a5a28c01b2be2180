package store_test

import (
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

const hourMillis = 3_600_000

// skip commits after a gap that the leader did not see pass.
func (f *fixture) skip(length ident.CommitTime, downtime bool) {
	from := f.now
	f.now += length
	f.commit(entry.Skip{From: from, Downtime: downtime})
}

func TestHistoryAgesOnlyWhileTheClusterRuns(t *testing.T) {
	policy := state.Policy{Age: 2 * time.Hour, Size: limits.GiB}
	for _, downtime := range []bool{false, true} {
		f := startScript(t)
		f.commit(entry.Upgrade{To: ruleset.Level2})
		f.ship(a1, publish("t", "old", 1))
		f.now += hourMillis
		f.skip(1000*hourMillis, downtime)
		f.ship(a1, publish("t", "new", 2))
		f.reopen()
		for after, want := range map[ident.CommitTime]ident.Position{0: 0, hourMillis - 1: 0, 1.5 * hourMillis: 1, 2.5 * hourMillis: 2} {
			floor, err := f.NextFloor(policy, f.now+after)
			check(t, err)
			same(t, "floor", want, floor.Position)
		}
	}
}

func TestMessageAgesByDowntimeButNotByAJump(t *testing.T) {
	f := startScript(t)
	f.commit(entry.Upgrade{To: ruleset.Level2})
	for version := range ident.Version(2) { // The second is logged after a jump.
		e := publish("t", "perishable", version+1)
		e.Op.(*entry.Publish).Expires, e.Op.(*entry.Publish).Expiry = true, 7200
		f.ship(a1, e)
		f.skip(1000*hourMillis, false)
	}
	for _, want := range []entry.Expiry{7200, 3600, 0} {
		f.reopen()
		for _, m := range f.history("t") {
			if now := f.Head().SteadyTime(); m.Expired(now) != (want == 0) || want != 0 && m.Remaining(now) != want {
				t.Errorf("message %d has %d s left, want %d", m.Position, m.Remaining(now), want)
			}
			same(t, "expired by the store's clock", want == 0, m.Expired(f.SteadyNow()))
		}
		f.skip(hourMillis, true)
	}
}

func TestSkipsAreBounded(t *testing.T) {
	f := startScript(t)
	f.commit(entry.Upgrade{To: ruleset.Level2})
	for range ruleset.Skips + 10 {
		f.skip(hourMillis, true)
	}
	f.reopen()
	same(t, "skips", ruleset.Skips, len(f.Skips()))
	same(t, "run time", 1000, f.Head().RunTime())
}

func TestLevelNeverFallsAndAnUnknownOneStopsTheStore(t *testing.T) {
	f := startScript(t)
	same(t, "level of a new store", 1, f.Rules())
	f.commit(entry.Upgrade{To: ruleset.Latest}, entry.Upgrade{To: 1})
	f.reopen()
	same(t, "level", ruleset.Latest, f.Rules())
	_, err := f.Apply(f.Head().Index+1, entry.Commit{Commands: []entry.Command{entry.Upgrade{To: ruleset.Latest + 1}}})
	failsWith(t, "a newer level", err, "run a newer braidmq")
}
