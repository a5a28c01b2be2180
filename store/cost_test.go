package store_test

import (
	"bytes"
	"fmt"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
)

// cost is what was read from files.
type cost struct{ TableReads, LogReads, LogBytes int }

// meter counts the reads of the test's own goroutine. Pebble's background work
// is left out, since it comes when it likes.
type meter struct {
	vfs.FS
	cost cost
}

func (m *meter) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := m.FS.Open(name, options...)
	if err != nil {
		return nil, err
	}
	return meteredFile{file, m, strings.HasPrefix(name, logDir)}, nil
}

type meteredFile struct {
	vfs.File
	meter *meter
	isLog bool
}

func (f meteredFile) ReadAt(p []byte, offset int64) (int, error) {
	if f.isLog {
		f.meter.cost.LogReads++
		f.meter.cost.LogBytes += len(p)
	} else if bytes.Contains(debug.Stack(), []byte("testing.tRunner")) {
		f.meter.cost.TableReads++
	}
	return f.File.ReadAt(p, offset)
}

// coldCost reopens the store, so that no cache hides a read, and measures read.
func (f *fixture) coldCost(read func()) cost {
	f.close()
	m := &meter{FS: f.fs}
	f.fs = m
	f.open()
	m.cost = cost{}
	read()
	f.fs = m.FS
	return m.cost
}

const burst = 3000

// lateBurst logs a value, and then this many older ones from two origins.
func lateBurst(t tester, late int) *fixture {
	f := fresh(t)
	f.ship(a1, put("t", "newest", 1<<60))
	for half, origin := range []ident.Origin{a2, b1} {
		entries := make([]entry.Entry, late/2)
		for i := range entries {
			// Uneven steps keep the refs from compressing into a block or two.
			entries[i] = put("t", fmt.Sprint(half, i), ident.Version((2*i+half+1)<<40+i*i*i*251))
		}
		f.ship(origin, entries...)
	}
	return f
}

func (f *fixture) head(topic string) string {
	return string(f.message(f.record(topic).Value.Position).Payload)
}

func TestLateBurstStaysReachableInVersionOrder(t *testing.T) {
	f := lateBurst(t, burst)
	want := byVersion(f.log, "t")
	same(t, "messages", burst+1, len(want))
	for _, interrupt := range interruptions {
		interrupt.do(f)
		sameMessages(t, "history after "+interrupt.name, want, f.history("t"))
		same(t, "value", "newest", f.head("t"))
	}
}

func TestHistoryPagesIgnoreWhatArrivesBetweenThem(t *testing.T) {
	f := lateBurst(t, burst)
	want := byVersion(f.log, "t")
	page, err := f.Replay([]string{"t"}, wholeHistory(f.Head().Position), false)
	check(t, err)
	same(t, "more after one page", true, page.Next.Pending)
	f.ship(a1, put("t", "oldest", 1), put("t", "late but ahead of the reader", 1<<59), put("t", "newer", 1<<61))
	f.move() // The token is valid on any node.
	sameMessages(t, "history", want, append(messagesOf(page), f.historyFrom("t", page.Next)...))
}

func TestLateBurstDoesNotSlowReadingTheHead(t *testing.T) {
	headCost := func(f *fixture) cost {
		return f.coldCost(func() {
			same(t, "value", "newest", f.head("t"))
			same(t, "retained values", 1, len(f.retained(t, "t", f.Head().Position)))
		})
	}
	f := lateBurst(t, burst)
	without, with := headCost(lateBurst(t, 0)), headCost(f)
	// In a larger table the record's two keys lie in blocks of their own.
	allowed := cost{TableReads: without.TableReads + 3, LogReads: without.LogReads, LogBytes: without.LogBytes}
	if with.TableReads > allowed.TableReads || with.LogReads > allowed.LogReads || with.LogBytes > allowed.LogBytes {
		t.Errorf("the head costs %+v after the burst and %+v without it", with, without)
	}
	if walk := f.coldCost(func() { f.history("t") }); walk.TableReads <= allowed.TableReads {
		t.Errorf("walking the refs costs only %+v, so this test would not notice it", walk)
	}
}

func BenchmarkHeadAfterLateBurst(b *testing.B) {
	for _, late := range []int{0, burst, 100 * burst} {
		b.Run(fmt.Sprint("late=", late), func(b *testing.B) {
			f := lateBurst(b, late)
			f.reopen()
			for b.Loop() {
				f.head("t")
			}
		})
	}
}

const owed = 10

// flood logs a few commands for device 1 among the traffic of devices 10 to 1999,
// many of whose topics start with the same text.
func flood(t tester, noise int) *fixture {
	f := fresh(t)
	for round := range owed {
		entries := []entry.Entry{publish("device/1/command", "wake", ident.Version(round+1))}
		for i := range noise / owed {
			entries = append(entries, publish(fmt.Sprint("device/", 10+i%1990, "/reading"), "21.5", ident.Version(round+1)))
		}
		f.ship(a1, entries...)
	}
	return f
}

func TestNarrowBacklogCostsWhatIsOwed(t *testing.T) {
	f := flood(t, 20_000)
	commands := byVersion(f.log, "device/1/command")
	direct := f.coldCost(func() {
		for _, m := range commands {
			f.message(m.Position)
		}
	})
	for _, filter := range []string{"device/1/command", "device/1/+", "device/1/#"} {
		got := f.coldCost(func() { sameMessages(t, filter, commands, f.backlog(t, []string{filter}, 0, f.Head().Position)) })
		if got.LogReads > direct.LogReads || got.LogBytes > direct.LogBytes || got.TableReads > owed {
			t.Errorf("the backlog of %s costs %+v, and its %d messages alone %+v", filter, got, owed, direct)
		}
	}
}

func TestBroadBacklogReadsTheLogByThePage(t *testing.T) {
	f := flood(t, 20_000)
	got := f.coldCost(func() { sameMessages(t, "backlog", f.log, f.backlog(t, []string{"#"}, 0, f.Head().Position)) })
	if reads := got.LogReads + got.TableReads; reads > len(f.log)/100 {
		t.Errorf("%d messages cost %+v", len(f.log), got)
	}
}

func BenchmarkNarrowBacklog(b *testing.B) {
	for _, noise := range []int{2_000, 200_000} {
		b.Run(fmt.Sprint("noise=", noise), func(b *testing.B) {
			f := flood(b, noise)
			f.reopen()
			for b.Loop() {
				f.backlog(b, []string{"device/1/#"}, 0, f.Head().Position)
			}
		})
	}
}
