package store_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store"
)

// owe logs count messages at QoS 1, each of which is a place to cut the log.
func (f *fixture) owe(topic string, count int) {
	f.fill(count, func(_ int, version ident.Version) entry.Entry {
		return entry.Entry{Version: version, Op: &entry.Publish{Topic: topic, QoS: 1, Payload: []byte(strings.Repeat("x", ruleset.CutPointBytes))}}
	})
}

// ageAll raises the floor to the end of the log and sweeps once, losslessly. It returns who blocks that.
func (f *fixture) ageAll() (blocker string) {
	f.t.Helper()
	if r := f.Retention(); r.Floor != r.Tail {
		f.commit(entry.Floor{To: r.Tail})
	}
	err := f.Sweep(store.SweepTerms{Lossless: true, Commit: func(command entry.Command) error {
		f.commit(command)
		return nil
	}})
	f.checkAccounts()
	same(f.t, "lost", 0, f.Retention().Lost)
	if blocked, ok := errors.AsType[*store.BlockedError](err); ok {
		return blocked.Owner.Name
	}
	check(f.t, err)
	return ""
}

func (f *fixture) expectReadable(owner, filter string, count int) {
	f.t.Helper()
	inLog := f.backlog(f.t, []string{filter}, f.Retention().Trimmed.Position, f.Head().Position)
	same(f.t, "messages for "+owner, count, len(f.carried(ownerNamed(owner)))+len(inLog))
}

func TestAgeCarriesOverMoreThanAQuotaSoThatOtherHistoryCanGo(t *testing.T) {
	t.Parallel()
	f := fresh(t)
	f.offlineSession("backend", "owed")
	f.offlineSession("idle", "silent")
	f.owe("owed", 4*leastQuota/ruleset.CutPointBytes)
	f.owe("other", 10)
	same(t, "blocker", "", f.ageAll())
	same(t, "the log's start", f.Head().Position, f.Retention().Trimmed.Position)
	f.expectReadable("backend", "owed", 4*leastQuota/ruleset.CutPointBytes)
}

func TestAgeKeepsInTheLogWhatCannotBeCarriedOver(t *testing.T) {
	t.Parallel()
	const before, count = 5, 50
	for owner, filter := range map[string]string{"backend": "owed", "$share/g/owed": "$share/g/owed"} {
		f := fresh(t)
		f.offlineSession("backend", filter)
		f.offlineSession("device", "command")
		f.owe("other", before)
		f.owe("owed", count)
		f.ship(a1, put("value", "kept", f.Head().Version+1))
		f.owe("command", 1)
		same(t, "blocker", owner, f.ageAll())
		same(t, "the log's start", ident.Position(before+len(f.carried(ownerNamed(owner)))), f.Retention().Trimmed.Position)
		f.expectReadable(owner, "owed", count)
		f.expectReadable("device", "command", 1)

		index := f.Head().Index
		same(t, "blocker at the next try", owner, f.ageAll())
		same(t, "commits of a try that gets no further", index, f.Head().Index)

		f.commit(entry.Delete{Client: "backend", FirstEpoch: f.session("backend").FirstEpoch})
		same(t, "blocker once it has ended", "", f.ageAll())
		same(t, "the log's start at the end", f.Head().Position, f.Retention().Trimmed.Position)
		f.expectReadable("device", "command", 1)
	}
}

func TestLogThatIsKeptPastItsAgeCountsTowardTheSize(t *testing.T) {
	t.Parallel()
	const count = 100
	f := fresh(t)
	f.offlineSession("backend", "owed")
	f.owe("owed", count)
	same(t, "blocker", "backend", f.ageAll())
	r := f.Retention()
	kept := r.Tail.Size - r.Trimmed.Size
	excess := func(size entry.Size) ident.Position {
		through, err := f.Excess(state.Policy{Size: size})
		check(t, err)
		return through
	}
	same(t, "excess within a step of the size", 0, excess(kept-kept/20))
	through := excess(kept / 2)
	f.sweep(store.SweepTerms{Through: through})
	r = f.Retention()
	if left := r.Tail.Size - r.Trimmed.Size; left > kept/2 || left < kept/2-2*ruleset.CutPointBytes || r.Lost == 0 {
		t.Errorf("%d of %d bytes are left, and %d messages lost", left, kept, r.Lost)
	}
	f.expectReadable("backend", "owed", count-int(r.Lost))
}

func TestWhatIsCarriedOverBeyondTheQuotasLeavesLessOfTheSizeToTheLog(t *testing.T) {
	t.Parallel()
	const size = 16 * limits.MiB
	f, policy := fresh(t), state.Policy{Age: anyAge, Size: size}
	f.offlineSession("backend", "owed")
	f.owe("owed", 12*limits.MiB/ruleset.CutPointBytes)
	f.sweepAll(store.SweepTerms{Policy: policy, Room: size})
	same(t, "lost", 0, f.Retention().Lost)
	f.owe("other", 12*limits.MiB/ruleset.CutPointBytes)
	floor, err := f.NextFloor(policy, f.Head().Time+2000)
	check(t, err)
	if r := f.Retention(); floor.Position == 0 || r.Owed+r.Tail.Size-floor.Size > size+4*limits.MiB {
		t.Errorf("the floor is to be %+v, with %+v", floor, r)
	}
}

func TestAgeWaitsForAReplayAndForASessionThatCannotBeResumed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		expiry entry.Expiry
		replay *entry.Replay
	}{
		"a persistent session's replay": {entry.Never, &entry.Replay{}},
		"the newest of each topic":      {entry.Never, &entry.Replay{Last: 2}},
		"a clean session's replay":      {entry.WithConnection, &entry.Replay{}},
		"a clean session's backlog":     {entry.WithConnection, nil},
	} {
		t.Run(name, func(t *testing.T) {
			f, reader := fresh(t), connection("reader", 1)
			f.owe("other", 3)
			f.commit(entry.Floor{To: f.Retention().Tail})
			subscribe := func() {
				f.ship(b1, reader(&entry.Connect{Expiry: c.expiry}),
					reader(&entry.Subscribe{Filters: []entry.Filter{{Pattern: "owed/#", QoS: 1, Replay: c.replay}}}))
			}
			if c.replay == nil {
				subscribe()
			}
			if f.owe("owed/1", 3); c.replay != nil {
				subscribe()
			}
			same(t, "blocker", "reader", f.ageAll())
			same(t, "the log's start", 3, f.Retention().Trimmed.Position)

			f.ship(b1, reader(&entry.Unsubscribe{Patterns: []string{"owed/#"}}))
			same(t, "blocker once it is owed nothing", "", f.ageAll())
		})
	}
}
