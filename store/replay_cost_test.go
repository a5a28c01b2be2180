package store_test

import (
	"flag"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

var otherMessages = flag.Int("others", 1_000_000, "how many messages one device's ten are replayed from among; a multiple of 100,000")

// handful is how many table blocks a cold replay may read, whatever the size of the log.
// It leaves room for the files that Pebble has yet to compact.
const handful = 32

// replayCost checks the answer, and what it costs with nothing cached. The store is
// allowed this many reads of the log beside the two that each message takes.
func (f *fixture) replayCost(t *testing.T, a replayRequest, want []*state.Message, spareLogReads int) {
	t.Helper()
	got := f.coldCost(func() { a.expect(t, "cold", f, a.begin(t, f), want) })
	t.Logf("%d of %d messages, %v: %+v", len(want), f.Head().Position, a, got)
	if got.TableReads > handful || got.LogReads > 2*len(want)+spareLogReads || got.LogBytes > 3*ruleset.CutPointBytes {
		t.Errorf("%v costs %+v for %d messages of %d", a, got, len(want), f.Head().Position)
	}
}

// bulk is steps on topic t, but keeps only the last few messages in memory.
func (f *fixture) bulk(count, from int) {
	const part = 10_000
	for done := 0; done < count; done += part {
		f.log = nil
		f.steps("t", min(part, count-done), from+done, 1)
	}
}

func TestNewestOfAMillionTakesAHandfulOfReads(t *testing.T) {
	million := replaySize(1_000_000, 20_000)
	newest := func(t *testing.T, f *fixture, a replayRequest, want ...*state.Message) {
		t.Helper()
		for _, filter := range []string{"t", "#"} {
			a.filters = []string{filter}
			f.replayCost(t, a, want, 8)
		}
	}
	t.Run("in order", func(t *testing.T) {
		f := fresh(t)
		f.bulk(million, 1)
		newest(t, f, replayRequest{last: 1}, f.log[len(f.log)-1])
		newest(t, f, replayRequest{last: 5}, f.log[len(f.log)-5:]...)
	})
	t.Run("late", func(t *testing.T) {
		f := fresh(t)
		f.steps("t", 1, 1<<40, 1)
		first := f.log[0]
		f.bulk(million, 1)
		newest(t, f, replayRequest{last: 1}, first)
		newest(t, f, replayRequest{last: 2}, f.log[len(f.log)-1], first)
		newest(t, f, replayRequest{last: 5, skipLate: true}, first)

		before := f.Head().Position
		f.log = nil
		f.steps("t", 2, 1<<41, -1)
		newest(t, f, replayRequest{last: 1}, f.log[0])
		newest(t, f, replayRequest{last: 5, after: before}, f.log[1], f.log[0])
	})
}

func TestOneDevicesMessagesTakeAHandfulOfReads(t *testing.T) {
	const perCommit, devices = 1000, 20_000
	most := replaySize(*otherMessages, 20_000)
	for _, others := range []int{most / 10, most}[replaySize(0, 1):] {
		f := fresh(t)
		var mine []*state.Message
		entries := make([]entry.Entry, perCommit)
		for n := 0; n < others; n += perCommit {
			if n%(others/10) == 0 {
				f.steps("dev/7/x", 1, n+1, 1)
				mine = append(mine, f.log[len(f.log)-1])
			}
			for i := range entries {
				entries[i] = publish(fmt.Sprint("dev/", 10+(n+i)%min(devices, others/10), "/x"), "1", ident.Version(n+1))
			}
			f.ship(b1, entries...)
			f.log = nil
		}
		for _, filter := range []string{"dev/7/x", "dev/7/#", "+/7/x"} {
			filters := []string{filter}
			f.replayCost(t, replayRequest{filters: filters}, mine, 0)
			f.replayCost(t, replayRequest{filters: filters, after: mine[4].Position}, mine[5:], 0)
			f.replayCost(t, replayRequest{filters: filters, since: mine[5].Time}, mine[5:], 6)
			f.replayCost(t, replayRequest{filters: filters, last: 3}, mine[7:], 0)
		}
		f.close()
	}
}

// Work that no file read shows, because its blocks are cached, still shows in what is
// allocated to decode them.
func TestWholeReplayTakesLinearWorkAndAPageOfMemory(t *testing.T) {
	run := replaySize(150_000, 30_000)
	f := fresh(t)
	for round := 1; round <= 2; round++ {
		f.steps("t", 1, round<<30, 1)
		f.bulk(run, round<<29)
	}
	f.bulk(run, 1<<40)
	f.log = nil
	f.reopen()
	asks := []replayRequest{
		{filters: []string{"t"}, after: 1}, {filters: []string{"t"}}, {filters: []string{"#"}},
		{filters: []string{"t", "u"}}, {filters: []string{"#"}, after: 1, last: 4 * run},
	}
	// Without cgo Pebble's block cache is on the heap, and would count as the first replay's.
	check(t, asks[0].eachPage(t, f, asks[0].begin(t, f), func(state.ReplayPage) {}))
	for _, a := range asks[:replaySize(len(asks), 1)] {
		var before, during, after runtime.MemStats
		// Pools take two collections to empty, and what they let go later would hide growth.
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&before)
		sent := 0
		check(t, a.eachPage(t, f, a.begin(t, f), func(page state.ReplayPage) {
			if sent += len(page.Items); sent > 2*run && during.HeapAlloc == 0 {
				runtime.GC()
				runtime.ReadMemStats(&during)
			}
		}))
		runtime.ReadMemStats(&after)
		same(t, "messages", 3*run+2-int(a.after), sent)
		each, held := int(after.TotalAlloc-before.TotalAlloc)/sent, int64(during.HeapAlloc)-int64(before.HeapAlloc)
		t.Logf("%v allocates %d bytes a message and holds %d", a, each, held)
		if each > 1500 || held > 2*limits.MiB {
			t.Errorf("%v allocates %d bytes a message, and holds %d after two thirds", a, each, held)
		}
	}
}

func TestReplayThatWaitsForTheDiskDoesNotHoldUpApply(t *testing.T) {
	var stall atomic.Bool
	reading, release := make(chan struct{}), make(chan struct{})
	f := open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileReadAt && strings.HasPrefix(op.Path, logDir) && stall.Swap(false) {
			reading <- struct{}{}
			<-release
		}
		return nil
	})))
	f.ship(a1, put("t", "x", 100), put("t", "late", 99))
	for _, filter := range []string{"t", "#"} {
		for _, a := range []replayRequest{{}, {last: 2}, {since: 1}, {values: true}} {
			a.filters = []string{filter}
			scan, want := a.begin(t, f), a.answer(f)
			stall.Store(true)
			var got state.ReplayPage
			done := make(chan error)
			go func() {
				var err error
				got, err = f.Replay(a.filters, scan, false)
				done <- err
			}()
			<-reading
			f.ship(a1, publish("t", "meanwhile", 1))
			f.flush()
			release <- struct{}{}
			check(t, <-done)
			sameMessages(t, a.String(), want, messagesOf(got))
		}
	}
}
