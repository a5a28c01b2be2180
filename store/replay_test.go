package store_test

import (
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store"
)

// replaySize is reduced under the race detector and with -short.
func replaySize(full, reduced int) int {
	info, ok := debug.ReadBuildInfo()
	if testing.Short() || ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return reduced
	}
	return full
}

// lateWriter writes logs that are full of late messages and equal stamps.
type lateWriter struct {
	*rand.Rand
	topics []string
	// padding is the most that is added to a payload.
	padding int
	clock   int
}

func newLateWriter(seed int, topics ...string) *lateWriter {
	return &lateWriter{Rand: rand.New(rand.NewPCG(uint64(seed), 1)), topics: topics, clock: 100}
}

func (j *lateWriter) write(f *fixture, messages int) {
	for perCommit := 3 + messages/20; messages > 0; {
		entries := make([]entry.Entry, min(1+j.IntN(perCommit), messages))
		for i := range entries {
			j.clock += j.IntN(2)
			version := ident.Version(j.clock - j.IntN([]int{1, 1, 4, j.clock}[j.IntN(4)]))
			name, payload := j.topics[j.IntN(len(j.topics))], strings.Repeat("x", 1+j.IntN(j.padding+1))
			entries[i] = []entry.Entry{publish(name, payload, version), put(name, payload, version), put(name, "", version)}[j.IntN(5)/2]
		}
		f.now = max(f.Head().Time, 1) + []ident.CommitTime{0, 1, 400, ruleset.CutPointMillis}[j.IntN(4)]
		f.ship([]ident.Origin{a1, b1}[j.IntN(2)], entries...)
		if messages -= len(entries); j.IntN(6) == 0 {
			f.flush()
		}
	}
}

// successors returns f and n more nodes. Each has the snapshot of the one before, and then more.
func (j *lateWriter) successors(f *fixture, n int) []*fixture {
	nodes := []*fixture{f}
	for range n {
		next := fresh(f.t)
		next.install(f.export())
		next.log = slices.Clone(f.log)
		if j.write(next, 25); j.IntN(3) == 0 {
			next.reopen()
		}
		f, nodes = next, append(nodes, next)
	}
	return nodes
}

// trimThrough has retention trim the log up to a cut point.
func (f *fixture) trimThrough(mark entry.CutPoint) {
	f.commit(entry.Floor{To: mark})
	check(f.t, f.Sweep(store.SweepTerms{GiveUp: true, Commit: func(c entry.Command) error {
		f.commit(c)
		return nil
	}}))
	same(f.t, "position that is gone", mark.Position, f.Retention().Trimmed.Position)
}

// endOfSecond returns the end of the log, and makes it a place where the log can be cut.
func (f *fixture) endOfSecond() entry.CutPoint {
	f.now = f.Head().Time + ruleset.CutPointMillis
	f.commit(entry.Barrier{})
	return f.Retention().Tail
}

var (
	// There are enough for # and +/1 to be read from the lists of levels.
	replayTopics  = slices.Concat(slices.Repeat([]string{"a", "a", "a", "a/1", "a/1", "a!", "b/1", "$SYS/1"}, 3), strings.Fields("c/1 d/1 e/1 f/1 g/1 h/1 i/1"))
	replayFilters = []string{"a", "a/1", "a/#", "#", "+/1", "a!", "+", "$SYS/#", "absent"}
)

func drawReplayRequest(t *rapid.T, f *fixture) replayRequest {
	a := replayRequest{
		filters:  rapid.SliceOfN(rapid.SampledFrom(replayFilters), 1, rapid.SampledFrom([]int{1, 3}).Draw(t, "most")).Draw(t, "filters"),
		last:     rapid.OneOf(rapid.Just(0), rapid.IntRange(1, 8), rapid.IntRange(1, 100)).Draw(t, "last"),
		skipLate: rapid.IntRange(0, 4).Draw(t, "late") == 3,
	}
	floor := f.Retention().Floor
	m := f.log[min(max(f.drawPosition(t, "start"), int(floor.Position)), len(f.log)-1)]
	switch from := rapid.SampledFrom([]string{"token", "earliest", "time", "ago", "values"}).Draw(t, "from"); from {
	case "token":
		a.after = m.Position
	case "time", "ago":
		a.since, a.asAgo = max(m.Time+rapid.SampledFrom([]ident.CommitTime{1, 2, 0}).Draw(t, "offset")-1, floor.Time+1), from == "ago"
	case "values":
		// A carried value does not outlive its replacement, so there the answer may shrink.
		a.values, a.last = floor.Position == 0, 0
	}
	return a
}

func TestReplayStoppedAnywhereResumesAnywhere(t *testing.T) {
	shapes := []struct{ gone, messages, padding int }{
		{0, 20, 0}, {150, 60, 0}, {0, 40, limits.PageBytes / 4}, {0, 250, 0}, {10, 8, 0}, {100, 300, 0},
	}
	for seed := range replaySize(3*len(shapes), 3) {
		shape := shapes[seed%len(shapes)]
		t.Run(fmt.Sprintf("%d:%+v", seed, shape), func(t *testing.T) {
			f, j := fresh(t), newLateWriter(seed, replayTopics...)
			j.padding = shape.padding
			j.write(f, shape.gone)
			if seed%3 != 1 {
				f.commit(entry.Upgrade{To: ruleset.Latest})
			}
			mark := f.endOfSecond()
			if j.write(f, shape.messages); shape.gone > 0 {
				f.trimThrough(mark)
			}
			nodes := j.successors(f, 2)
			rapid.Check(t, func(t *rapid.T) {
				drawReplayRequest(t, f).follow(t, nodes, func(n int) []int { return []int{rapid.IntRange(0, n-1).Draw(t, "stop")} })
			})
		})
	}
}

func everyStop(n int) (stops []int) {
	for i := range n {
		stops = append(stops, i)
	}
	return stops
}

func TestEveryTokenOfAReplayResumesIt(t *testing.T) {
	f, j := fresh(t), newLateWriter(1, replayTopics...)
	j.write(f, replaySize(200, 40))
	nodes := j.successors(f, 1)
	for _, filters := range [][]string{{"a"}, {"a", "a"}, {"#"}, {"a", "+/1"}} {
		for _, a := range []replayRequest{{}, {after: 9}, {last: 1}, {last: 7}, {last: 50, after: 9}, {last: 3, skipLate: true}, {values: true}} {
			a.filters = filters
			a.follow(t, nodes, everyStop)
		}
	}
}

// steps logs count messages whose versions start at from.
func (f *fixture) steps(name string, count, from, step int) {
	for done := 0; done < count; {
		entries := make([]entry.Entry, min(count-done, 10_000))
		for i := range entries {
			entries[i] = publish(name, "x", ident.Version(from+(done+i)*step))
		}
		f.ship(a1, entries...)
		done += len(entries)
	}
}

func TestLongRunsReplayAcrossPages(t *testing.T) {
	const long = 4*limits.PageMessages + 200
	f, j := fresh(t), newLateWriter(1, "t", "u")
	f.steps("t", 2, 100_000, 1)
	f.steps("t", long, 95_000, 1)
	f.steps("t", 1, 200_000, 1)
	f.flush()
	f.steps("t", long, 199_999, -23) // some are older than the first run
	f.steps("u", 3, 1, 1)
	f.steps("t", limits.PageMessages+1, 300_000, 2)
	f.flush()
	f.steps("t", 32, 300_001, 64)
	nodes := j.successors(f, 1)
	asks := []replayRequest{
		{after: 2}, {last: long + 1500, filters: []string{"+"}, after: long + 3}, {skipLate: true},
		{}, {after: long + 3}, {after: 2*long + 3}, {after: 2*long + 7}, {after: 2, filters: []string{"#"}},
		{last: 1}, {last: limits.PageMessages}, {last: limits.PageMessages + 34}, {last: 2 * long, after: 2, filters: []string{"+"}},
	}
	for _, a := range asks[:replaySize(len(asks), 3)] {
		if a.filters == nil {
			a.filters = []string{"t"}
		}
		a.follow(t, nodes, func(n int) []int {
			return []int{j.IntN(n), min(limits.PageMessages, n) - 1, 0, min(limits.PageMessages, n-1), j.IntN(n), n - 1}[:replaySize(6, 2)]
		})
	}
}

func TestReplayThatStartsInARunOfLateMessages(t *testing.T) {
	f := fresh(t)
	f.steps("t", 1, 100_000, 1)
	f.steps("t", 4*limits.PageMessages+200, 90_000, -1)
	for range 2 { // with nothing after the run, and with a message that is in order
		for _, last := range []int{0, 1, 40} {
			replayRequest{filters: []string{"t"}, after: 1, last: last}.follow(t, []*fixture{f}, nil)
		}
		f.steps("t", 1, 200_000, 1)
	}
}

func TestManyTopicsReplayAcrossLists(t *testing.T) {
	f, j := fresh(t), newLateWriter(1, "dev/7/x", "dev/999/x", "dev/3/y", "dev/new/x", "zone/7/x")
	var entries []entry.Entry
	for i := range 4500 {
		entries = append(entries, put(fmt.Sprint("dev/", i, "/x"), "v", 200))
		if i%15 == 0 {
			entries = append(entries, put(fmt.Sprint("dev/", i, "/y"), "v", 200), publish(fmt.Sprint("dev/", i, "/y"), "late", 150))
		}
	}
	f.ship(a1, entries...)
	j.write(f, 30)
	nodes := j.successors(f, 1)
	sets := [][]string{{"+/+/y", "dev/999/#", "+/7/x"}, {"dev/+/x"}, {"+/+/+/none", "zone/#"}, {"dev/+/y"}, {"#", "dev/+/y"}}
	for _, filters := range sets[:replaySize(len(sets), 1)] {
		for _, a := range []replayRequest{{}, {last: 2}, {values: true}} {
			a.filters = filters
			a.follow(t, nodes, func(n int) []int { return []int{min(255, n-1), j.IntN(n)}[:replaySize(2, 1)] })
		}
	}
}

// The levels sort on either side of each other and of the slash.
func TestSeekingPastTopicsMissesNone(t *testing.T) {
	levels := []string{"7", "", "6", "6~", "7!", "70", "8", "é", "!"}
	f := fresh(t)
	var entries []entry.Entry
	for _, first := range levels[:4] {
		for _, second := range levels {
			entries = append(entries, publish(first+"/"+second, "x", 1))
			for _, third := range levels {
				entries = append(entries, publish(first+"/"+second+"/"+third, "x", 1))
			}
		}
	}
	f.ship(a1, entries...)
	for _, level := range append(levels, "5", "7 ") {
		for _, shape := range []string{"+/%s", "+/%s/#", "+/%s/7", "+/+/%s", "7/+/%s", "+/7!/%s"} {
			a := replayRequest{filters: []string{fmt.Sprintf(shape, level)}, last: 1}
			a.follow(t, []*fixture{f}, nil)
		}
	}
}

func TestReplaySaysHowItCameToEachMessage(t *testing.T) {
	f := fresh(t)
	f.ship(a1, put("t", "x", 2), put("t", "late", 1))
	orders := func(a replayRequest, more ...entry.Entry) (got []state.Order) {
		scan := a.begin(t, f)
		f.ship(a1, more...)
		scan.At = f.Head().Position
		all, err := a.read(t, f, scan)
		check(t, err)
		for _, item := range all.Items {
			got = append(got, item.Order)
		}
		return got
	}
	one, all := []string{"t"}, []string{"#"}
	same(t, "a wildcard", []state.Order{state.ByPosition, state.ByPosition}, orders(replayRequest{filters: all}))
	same(t, "the last", []state.Order{state.ByVersion}, orders(replayRequest{filters: all, last: 1}))
	same(t, "the values", []state.Order{state.AsValue}, orders(replayRequest{filters: all, values: true}))
	same(t, "one topic, and what came since", []state.Order{state.ByVersion, state.ByVersion, state.ByPosition},
		orders(replayRequest{filters: one}, put("t", "since", 1)))
}

// Anyone can make up a token, and the filters are what access is checked against.
func TestTokenCannotLeadOutsideTheFilters(t *testing.T) {
	f := fresh(t)
	f.ship(a1, publish("closed", "1", 1), publish("closed", "2", 2), publish("open/1", "3", 3))
	a := replayRequest{filters: []string{"open/#"}}
	scan, err := a.resume(f, token.Token{ReplayEnd: 3, Last: 5, Key: f.log[0].Ref(), Scope: token.ScopeOf(a.filters)})
	check(t, err)
	a.expect(t, "with a key in another topic", f, scan, f.log[2:])
}
