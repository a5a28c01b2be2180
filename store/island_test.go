package store_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store"
)

func servedBy(node string, through ident.Version) token.ServedByIsland {
	return token.ServedByIsland{Site: ident.SiteOf(node), Through: through}
}

// hadFromA is the model of SiteLookup.Served.
func hadFromA(m *state.Message, through ident.Version) bool {
	return (m.Stamp.Origin == a1.Incarnation || m.Stamp.Origin == a2.Incarnation) && m.Stamp.Version <= through && !m.AwaitsQuorum
}

func (f *fixture) rejudged(served token.ServedByIsland, positions ...ident.Position) []*state.Message {
	messages, err := f.Messages(positions)
	check(f.t, err)
	check(f.t, f.Rejudge(messages, served))
	return messages
}

// The reader has had what node a acknowledged up to version 50, and now reads the first message.
func TestRejudgeMarksWhatAnIslandHasOutranked(t *testing.T) {
	const majority, lost, late = "b1 put t M@20", "1 M@20 late superseded", "1 M@20 late"
	for name, c := range map[string]struct{ log, want string }{
		"by a value":                      {majority + "; a1 put t I@30", lost},
		"by the last that it served":      {majority + "; a2 put t I@50", lost},
		"by a delete":                     {majority + "; a1 delete t @30", lost},
		"by a plain publish":              {majority + "; a1 publish t I@30", late},
		"by both":                         {majority + "; a1 put t I@30; a1 publish t J@31", lost},
		"a plain publish by a value":      {"b1 publish t M@20; a1 put t I@30", late},
		"though the majority wrote last":  {majority + "; b1 put t N@40; a1 put t I@30; a1 publish t J@31; a1 put t K@35 awaits; b1 put t O@60; a1 put t L@55", lost},
		"though the site has gone on":     {majority + "; a1 put t I@30; a1 publish t J@31; a1 put t K@51; a1 put t L@52; a1 put t N@53", lost},
		"though the majority has gone on": {majority + "; a1 put t I@30; b1 put t N@51; b1 put t O@52", lost},
		"its own that waited":             {"a1 put t M@20 awaits; a1 put t I@30", lost},

		"not by an older one":          {majority + "; a1 put t I@10", "1 M@20"},
		"not on another topic":         {majority + "; a1 put u I@30", "1 M@20"},
		"not by another node":          {majority + "; b1 put t N@30", "1 M@20"},
		"not by what it did not serve": {majority + "; a1 put t I@10; a1 put t J@30 awaits; a1 put t K@51", "1 M@20"},
		"not what it has served":       {"a1 put t M@20; a1 put t I@30", "1 M@20"},
	} {
		f := fresh(t)
		for text := range strings.SplitSeq(c.log, "; ") {
			origin, text, _ := strings.Cut(text, " ")
			f.ship(parseWords(t, origin).origin(), parseEntry(t, text))
		}
		same(t, name, c.want, showMessage(f.rejudged(servedBy("a", 50), 1)[0]))
		same(t, name+", for another reader", "1 M@20", showMessage(f.rejudged(token.ServedByIsland{}, 1)[0]))
	}
}

func TestRejudgeFindsTheLastServedBehindAnyNumberOfLaterMessages(t *testing.T) {
	f := fresh(t)
	f.ship(b1, publish("t", "M", 20))
	f.steps("t", 1, 30, 1)
	for later := range ident.Version(70) {
		f.ship(b1, publish("t", "N", 51+later))
		same(t, fmt.Sprint("late, before ", uint64(later), " more"), true, f.rejudged(servedBy("a", 50), 1)[0].Late)
	}
}

func TestRejudgeOutlivesTheIslandsMessages(t *testing.T) {
	f := fresh(t)
	f.offlineSession("device", "t")
	f.ship(b1, put("t", "M", 20))
	f.ship(a2, put("t", "", 30))
	f.commit(entry.Floor{To: f.Retention().Tail})
	f.commit(entry.Sweep{ID: 1, Trimmed: f.Retention().Floor, Owed: []entry.OwedMessages{{Owner: ownerNamed("device"), Keep: []ident.Position{1}}}})
	same(t, "verdict", "1 M@20 late superseded", showMessage(f.rejudged(servedBy("a", 50), 1)[0]))
}

// healed is a log in which each side has written the same topics during a cut. It ends
// with what both write while the island's backlog arrives.
func healed(t tester, seed, each int) *fixture {
	f, j := fresh(t), newLateWriter(seed, "a", "a", "a/1", "b/1")
	write := func(origin ident.Origin, from, count int) {
		var entries []entry.Entry
		for i := range count {
			name, version := j.topics[j.IntN(len(j.topics))], ident.Version(from+3*i+j.IntN(3))
			e := []entry.Entry{publish(name, "x", version), put(name, "x", version), put(name, "", version)}[j.IntN(5)/2]
			e.Op.(*entry.Publish).AwaitsQuorum = j.IntN(8) == 0
			entries = append(entries, e)
		}
		f.ship(origin, entries...)
	}
	write(b1, 1, each-j.IntN(each/2))
	write(a1, 1, each/2)
	write(b1, 3*each, seed%2*each/4)
	write(a2, 1+3*each/2, each)
	return f
}

func TestRejudgeIsNeverWrongAndLeavesNoReaderOnAStaleValue(t *testing.T) {
	for seed := range replaySize(60, 10) {
		f := healed(t, seed, 20)
		for through := ident.Version(1); through < 100; through += 7 {
			// These are each topic's newest from the island.
			latest, value := map[string]ident.Stamp{}, map[string]ident.Stamp{}
			for _, m := range inVersionOrder(f.log) {
				if hadFromA(m, through) {
					if latest[m.Topic] = m.Stamp; m.Retain {
						value[m.Topic] = m.Stamp
					}
				}
			}
			shown := maps.Clone(value)
			for i, m := range f.rejudged(servedBy("a", through), positionsOfMessages(f.log)...) {
				logged := f.log[i]
				switch {
				case m.Late && !logged.Late && m.Stamp.Compare(latest[m.Topic]) >= 0, m.Superseded && !logged.Superseded && m.Stamp.Compare(value[m.Topic]) >= 0:
					t.Fatalf("seed %d, through %d: %s on %s is wrongly marked", seed, through, showMessage(m), m.Topic)
				case m.Retain && !m.Superseded && !hadFromA(m, through):
					shown[m.Topic] = m.Stamp
				}
			}
			for _, name := range []string{"a", "a/1", "b/1"} {
				same(t, fmt.Sprint("seed ", seed, ", through ", uint64(through), ": last value heard on ", name), f.record(name).Value.Stamp, shown[name])
			}
		}
	}
}

func TestReplayLeavesOutWhatAnIslandHasServedAndNothingElse(t *testing.T) {
	for seed := range replaySize(4, 2) {
		f := healed(t, seed, replaySize(40, 16))
		next := fresh(t)
		next.install(f.export())
		next.log = slices.Clone(f.log)
		next.ship(b1, put("a", "later", 900), put("a/1", "later and late", 2))
		nodes := []*fixture{f, next}
		for _, filters := range [][]string{{"a"}, {"#"}, {"a", "+/1"}} {
			for _, a := range []replayRequest{{after: 3}, {after: 3, last: 9}, {last: 1}} {
				for _, through := range []ident.Version{1, 40, 500} {
					a.filters = filters
					scan, err := a.beginFrom(f, token.Token{After: a.after, ServedByIsland: servedBy("a", through)}.Text(replayGeneration), a.last)
					check(t, err)
					a.followFrom(t, nodes, scan, slices.DeleteFunc(a.answer(f), func(m *state.Message) bool { return hadFromA(m, through) }), everyStop)
				}
			}
		}
	}
}

func TestReaderIsSparedTheClustersCopyOfAWillThatItHasHadFromAnIsland(t *testing.T) {
	f := startScript(t)
	f.run("batch a1 1: connect survives-cut-off epoch=10 will=both; connect client=alive survives-cut-off epoch=11 will=majority")
	f.run("lose a1")
	expect := func(served token.ServedByIsland, want ...string) {
		t.Helper()
		payloads := func(messages []*state.Message) []string {
			return showEach(messages, func(m *state.Message) string { return string(m.Payload) })
		}
		unheard, err := f.Unheard(f.backlog(t, []string{"#"}, 0, f.Head().Position), served)
		check(t, err)
		same(t, "unheard", want, payloads(unheard))
		replayed, err := replayRequest{filters: []string{"#"}}.read(t, f, entry.Scan{At: 2, Pending: true, Replays: true, Token: token.Token{ReplayEnd: 2, ServedByIsland: served}})
		check(t, err)
		same(t, "replayed", want, payloads(messagesOf(replayed)))
	}
	expect(servedBy("a", 20), "majority", "both")
	f.run("batch a2 1: put status both@20 will-of=a1.10; put status both@30 will-of=a1.10")
	expect(servedBy("a", 20), "majority")
	expect(servedBy("a", 19), "majority", "both")
	expect(servedBy("b", 20), "majority", "both")
	expect(token.ServedByIsland{}, "majority", "both")

	f.sweepAll(store.SweepTerms{})
	want := f.digest()
	check(t, f.Reclaim())
	same(t, "records of published wills that outlive their messages", 0, stored(f, countKeys, nil)["published-wills"])
	same(t, "digest", want, f.digest())
}

func TestReplayPassesWholePagesThatWereServed(t *testing.T) {
	const long = 2*limits.PageMessages + 10
	f := fresh(t)
	f.ship(b1, put("t", "outranked", 5), put("u", "the majority's alone", 6))
	f.steps("t", long, 10, 1)
	f.ship(b1, publish("t", "newest", 2*long))
	from := token.Token{ServedByIsland: servedBy("a", 10+long-2)}.Text(replayGeneration)
	for ask, want := range map[*replayRequest][]ident.Position{
		{filters: []string{"t"}}:                 {1, long + 2, long + 3},
		{filters: []string{"#"}}:                 {1, 2, long + 2, long + 3},
		{filters: []string{"#"}, last: 2 * long}: {1, long + 2, long + 3, 2},
		{filters: []string{"t"}, skipLate: true}: {long + 2, long + 3},
		{filters: []string{"#"}, skipLate: true}: {2, long + 2, long + 3},
	} {
		scan, err := ask.beginFrom(f, from, ask.last)
		check(t, err)
		all, err := ask.read(t, f, scan)
		check(t, err)
		same(t, ask.String(), want, positionsOfMessages(messagesOf(all)))
	}
}
