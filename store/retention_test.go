package store_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store"
)

const (
	anyAge  = time.Duration(math.MaxInt64)
	anySize = entry.Size(math.MaxUint64)
)

func (f *fixture) nextFloor(age time.Duration, size entry.Size, now ident.CommitTime) ident.Position {
	f.t.Helper()
	floor, err := f.NextFloor(state.Policy{Age: age, Size: size}, now)
	check(f.t, err)
	return floor.Position
}

// fill logs count messages, in commits of a thousand.
func (f *fixture) fill(count int, next func(i int, version ident.Version) entry.Entry) {
	for i := 0; i < count; {
		var entries []entry.Entry
		for version := f.Head().Version + 1; i < count && len(entries) < 1000; i, version = i+1, version+1 {
			entries = append(entries, next(i, version))
		}
		f.ship(a1, entries...)
		f.log = nil
	}
}

func (f *fixture) offlineSession(client string, patterns ...string) {
	f.ship(b1, offlineSessionEntries(client, patterns...)...)
}

func offlineSessionEntries(client string, patterns ...string) []entry.Entry {
	device, subscribe := connection(client, 1), new(entry.Subscribe)
	for _, pattern := range patterns {
		subscribe.Filters = append(subscribe.Filters, entry.Filter{Pattern: pattern, QoS: 1})
	}
	return []entry.Entry{device(&entry.Connect{Expiry: entry.Never}), device(subscribe), device(&entry.Disconnect{Expiry: entry.Never})}
}

func TestFloorRisesByAgeInSteps(t *testing.T) {
	f := fresh(t)
	same(t, "floor of an empty log", 0, f.nextFloor(0, 0, 99_000))
	for i := range ident.Version(10) { // one a second
		f.ship(a1, publish("t", "x", i+1))
	}
	const age = 32 * time.Second
	same(t, "just short of a step over", 0, f.nextFloor(age, anySize, 34_999))
	same(t, "a step over", 3, f.nextFloor(age, anySize, 35_000))
	same(t, "all too old", 10, f.nextFloor(age, anySize, 42_000))
	same(t, "just short of the longest step", 0, f.nextFloor(24*time.Hour, anySize, 87_000_999))
	same(t, "the longest step", 10, f.nextFloor(24*time.Hour, anySize, 87_001_000))
	same(t, "no bounds", 0, f.nextFloor(anyAge, anySize, 1<<42))
	same(t, "a clock that is behind the log", 0, f.nextFloor(0, 0, 0))
	same(t, "all but the last second", 9, f.nextFloor(0, 0, 10_999))

	f.commit(entry.Floor{To: f.Retention().Tail})
	same(t, "nothing above the floor", 0, f.nextFloor(0, 0, 99_000))
	same(t, "sweep after a step", 13_000, store.SweepDue(f.Retention(), state.Policy{Age: age}))
	same(t, "sweep at the latest", 16_000, store.SweepDue(f.Retention(), state.Policy{Age: anyAge}))
}

func TestFloorRisesBySizeInSteps(t *testing.T) {
	f, sizes := fresh(t), []entry.Size{0}
	f.now = 5000
	for i := range ident.Version(20) { // Each gets a cut point for its size alone.
		f.ship(a1, publish("t", strings.Repeat("x", ruleset.CutPointBytes), i+1))
		sizes = append(sizes, f.Retention().Tail.Size)
	}
	all := sizes[20]
	least := all - all/17 // the least size that all is not more than a sixteenth over
	for least+least/16 >= all {
		least--
	}
	least++
	same(t, "a step over", 0, f.nextFloor(anyAge, least, 6000))
	same(t, "more than a step over", 2, f.nextFloor(anyAge, least-1, 6000))
	same(t, "a size that fits exactly", 15, f.nextFloor(anyAge, all-sizes[15], 6000))
	same(t, "a byte less", 16, f.nextFloor(anyAge, all-sizes[15]-1, 6000))
	same(t, "less than a message", 20, f.nextFloor(anyAge, 1, 6000))
	same(t, "younger than a second", 0, f.nextFloor(anyAge, 1, 5999))

	f.commit(entry.Floor{To: entry.CutPoint{Position: 15, Time: 5000, Size: sizes[15]}})
	same(t, "what is below the floor does not count", 0, f.nextFloor(anyAge, all-sizes[15], 6000))
}

func TestLongLogIsSweptInPartsAndCarriedIsPaged(t *testing.T) {
	t.Parallel()
	const count, commands = limits.PlanMessages + 5000, 2*limits.PageMessages + 1
	f := fresh(t)
	f.offlineSession("device", "command")
	f.fill(count, func(i int, version ident.Version) entry.Entry {
		if i >= count-commands || i == 0 {
			return publish("command", "", version)
		}
		return publish("t", "", version)
	})
	terms := store.SweepTerms{Policy: state.Policy{Size: limits.GiB}}
	f.commit(entry.Floor{To: f.Retention().Tail})
	f.sweep(terms)
	if gone := f.Retention().Trimmed.Position; gone < limits.PlanMessages || gone == count {
		t.Errorf("one plan went to position %d of %d", gone, count)
	}
	f.sweepAll(terms)
	same(t, "commands", commands+1, len(f.carried(ownerNamed("device"))))
	page, err := f.Carried(ownerNamed("device"), 0, count-commands)
	check(t, err)
	same(t, "a bounded page", []ident.Position{1, count - commands}, append(positionsOfMessages(page.Messages), page.Through))
}

func TestSweepReadsOwnersPastOneView(t *testing.T) {
	const owners = 300
	f := fresh(t)
	var entries []entry.Entry
	for i := range owners {
		entries = append(entries, offlineSessionEntries(fmt.Sprint("device", i), "t", fmt.Sprint("$share/g", i, "/t"))...)
	}
	f.ship(b1, entries...)
	f.ship(a1, publish("t", "x", 2))
	f.sweepAll(store.SweepTerms{})
	same(t, "holds", 2*owners, f.sessionKeys()["holds"])
}

// damaged returns a store with five messages that an offline session is owed, and a sixth in the next segment.
func damaged(t *testing.T, spoil func(segment []byte) []byte) *fixture {
	f := fresh(t)
	f.offlineSession("device", "t", "$share/g/t")
	f.ship(a1, publish("t", "first", 1), put("t", "second", 2), publish("t", "third", 3), publish("t", "fourth", 4))
	f.ship(a1, publish("u", strings.Repeat("x", limits.SegmentBytes), 5), publish("t", "sixth", 6))
	f.commit(entry.Floor{To: f.Retention().Tail})
	f.close()
	segment, err := fsutil.ReadFile(f.fs, firstSegment)
	check(t, err)
	check(t, fsutil.WriteFile(f.fs, firstSegment, spoil(segment)))
	f.open()
	return f
}

func TestSweepStopsAtDamageUnlessItIsToGiveUp(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spoil func([]byte) []byte
		kept  []ident.Position
		lost  uint64
	}{
		"a flipped bit": {func(b []byte) []byte { b[bytes.Index(b, []byte("third"))] ^= 1; return b }, []ident.Position{1, 2, 4, 6}, 1},
		"a cut file":    {func(b []byte) []byte { return bytes.Split(b, []byte("third"))[0] }, []ident.Position{1, 2, 6}, 3},
	} {
		f := damaged(t, c.spoil)
		err := f.Sweep(store.SweepTerms{Commit: func(entry.Command) error { return errDeposed }})
		if _, ok := errors.AsType[*state.UnreadableError](err); !ok {
			t.Fatalf("%s: a sweep gave error %v", name, err)
		}
		f.sweepAll(store.SweepTerms{GiveUp: true})
		for _, owner := range []entry.Owner{ownerNamed("device"), ownerNamed("$share/g/t")} {
			same(t, name+": kept", c.kept, positionsOfMessages(f.carried(owner)))
			same(t, name+": lost", c.lost, f.carry(owner).Lost)
		}
		f.checkValues([]string{"t"})
		f.checkAccounts()
	}
}

func TestDamagedValueIsAnErrorUntilItIsReplaced(t *testing.T) {
	t.Parallel()
	f := damaged(t, func(b []byte) []byte { return bytes.Replace(b, []byte("second"), []byte("SECOND"), 1) })
	f.sweepAll(store.SweepTerms{GiveUp: true})
	_, _, err := f.Value("t")
	failsWith(t, "Value", err, "too damaged to carry over")
	if damage, ok := errors.AsType[*state.UnreadableError](err); !ok || damage.Topic != "t" {
		t.Errorf("%v does not tell a client which topic to write again", err)
	}
	f.ship(a1, put("t", "new", 7))
	f.checkValues([]string{"t"})
	f.checkAccounts()
}

// The leader's copy is sound, so its sweep keeps what this replica cannot.
func TestReplicaThatCannotCarryAMessageStopsInsteadOfForking(t *testing.T) {
	t.Parallel()
	f := damaged(t, func(b []byte) []byte { return bytes.Replace(b, []byte("second"), []byte("SECOND"), 1) })
	_, err := f.Apply(f.Head().Index+1, entry.Commit{Commands: []entry.Command{entry.Sweep{Values: []ident.Position{2}}}})
	failsWith(t, "Apply", err, "carry over a message: cannot read position 2")
}
