package store_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// These span one topic, a few, some dozen and too many for the index, with names
// that sort between a parent and its children.
var (
	oddTopics = []string{"a", "a/", "a/1", "a/1!", "a/10", "a/1/x", "a!", "/", "/a", "$SYS/a"}
	filters   = []string{
		"hot", "a", "a/1", "absent", "a/#", "a/1/#", "a/+", "a//#", "/#", "+", "+/a", "$SYS/#",
		"room/#", "room/+/t", "fleet/7", "fleet/+", "fleet/+/absent", "+/+/t", "+/1/#", "+/+", "#",
	}
)

// busy returns a store of several pages, with messages on disk, in the last flush
// and in memory. Its first part has no lists of levels.
func busy(t tester) *fixture {
	f, random := fresh(t), rand.New(rand.NewPCG(1, 2))
	for round := range 4 {
		if f.flush(); round == 1 {
			f.commit(entry.Upgrade{To: ruleset.Level2})
		}
		entries := make([]entry.Entry, 2000)
		for i := range entries {
			name := []string{
				"hot", "hot", "hot",
				fmt.Sprint("fleet/", random.IntN(1500)), fmt.Sprint("fleet/", random.IntN(1500)), fmt.Sprint("fleet/", random.IntN(1500)),
				fmt.Sprint("room/", random.IntN(30), "/t"), oddTopics[random.IntN(len(oddTopics))],
			}[random.IntN(8)]
			version := ident.Version(1000 + round*len(entries) + i)
			if random.IntN(4) == 0 {
				version -= ident.Version(random.IntN(1000))
			}
			payload := fmt.Sprint(round, i)
			if random.IntN(1500) == 0 {
				payload = strings.Repeat("x", limits.PageBytes+1)
			}
			switch kind := random.IntN(8); {
			case kind == 0 || name == "hot":
				entries[i] = publish(name, payload, version)
			case kind == 1 || name[0] != 'f' && kind > 3:
				entries[i] = put(name, "", version)
			default:
				entries[i] = put(name, payload, version)
			}
		}
		f.ship([]ident.Origin{a1, b1}[round%2], entries...)
	}
	return f
}

func (f *fixture) drawPosition(t *rapid.T, label string) int {
	// Counted from either end, because rapid favours small numbers.
	n := rapid.IntRange(0, len(f.log)).Draw(t, label)
	if rapid.Bool().Draw(t, "from the head") {
		return len(f.log) - n
	}
	return n
}

// checkPage allows for the last read of a page, which may overshoot.
func checkPage(t tester, messages []*state.Message) {
	t.Helper()
	payload := 0
	for _, m := range messages[:max(len(messages)-1, 0)] {
		payload += len(m.Payload)
	}
	if len(messages) > limits.PageMessages || payload > limits.PageBytes {
		t.Fatalf("a page has %d messages, with %d bytes before the last", len(messages), payload)
	}
}

func (f *fixture) backlog(t tester, filters []string, after, through ident.Position) (messages []*state.Message) {
	t.Helper()
	for after < through {
		page, err := f.Backlog(filters, after, through)
		check(t, err)
		checkPage(t, page.Messages)
		if page.Through <= after || page.Through > through {
			t.Fatalf("a page from %d to %d ends at %d", after, through, page.Through)
		}
		messages, after = append(messages, page.Messages...), page.Through
	}
	return messages
}

func TestBacklogIsTheMatchingPartOfTheLog(t *testing.T) {
	f := busy(t)
	compare := func(t tester, wanted []string, after, through int) {
		want := slices.DeleteFunc(slices.Clone(f.log[after:through]), func(m *state.Message) bool {
			return !slices.ContainsFunc(wanted, func(filter string) bool { return topic.Match(filter, m.Topic) })
		})
		sameMessages(t, fmt.Sprint("backlog of ", wanted), want, f.backlog(t, wanted, ident.Position(after), ident.Position(through)))
	}
	for _, filter := range filters {
		compare(t, []string{filter}, 0, len(f.log))
	}
	rapid.Check(t, func(t *rapid.T) {
		p, q := f.drawPosition(t, "one end"), f.drawPosition(t, "other end")
		compare(t, rapid.SliceOfN(rapid.SampledFrom(filters), 0, 4).Draw(t, "filters"), min(p, q), max(p, q))
	})
}

func (f *fixture) retained(t tester, filter string, at ident.Position) (messages []*state.Message) {
	t.Helper()
	for after := ""; ; {
		page, err := f.Retained(filter, after, at)
		check(t, err)
		checkPage(t, page.Messages)
		if messages = append(messages, page.Messages...); page.Done {
			return messages
		}
		if page.Last <= after {
			t.Fatalf("the values of %q are stuck at %q", filter, after)
		}
		after = page.Last
	}
}

func TestRetainedIsTheValuesAsOfAPosition(t *testing.T) {
	f := busy(t)
	compare := func(t tester, filter string, at int) {
		values, replaced := map[string]*state.Message{}, map[string]int{}
		for i, m := range f.log {
			switch old := values[m.Topic]; {
			case !m.Retain || !topic.Match(filter, m.Topic):
			case i >= at && !m.Superseded:
				replaced[m.Topic]++
			case i < at && (old == nil || old.Stamp.Compare(m.Stamp) <= 0):
				values[m.Topic] = m
			}
		}
		var want []*state.Message
		for _, name := range slices.Sorted(maps.Keys(values)) {
			if m := values[name]; len(m.Payload) > 0 && replaced[name] <= 64 {
				want = append(want, m)
			}
		}
		sameMessages(t, "values of "+filter, want, f.retained(t, filter, ident.Position(at)))
	}
	for _, filter := range filters {
		compare(t, filter, len(f.log))
	}
	rapid.Check(t, func(t *rapid.T) {
		compare(t, rapid.SampledFrom(filters).Draw(t, "filter"), f.drawPosition(t, "at"))
	})
}

func TestRetainedRewindsABoundedWay(t *testing.T) {
	f := fresh(t)
	for version := range ident.Version(66) {
		f.ship(a1, put("t", "v", version+1))
	}
	sameMessages(t, "replaced 64 times", f.log[1:2], f.retained(t, "t", 2))
	sameMessages(t, "replaced 65 times", nil, f.retained(t, "t", 1))
}

func byVersion(log []*state.Message, name string) []*state.Message {
	sorted := slices.DeleteFunc(slices.Clone(log), func(m *state.Message) bool { return m.Topic != name })
	slices.SortStableFunc(sorted, func(a, b *state.Message) int { return a.Stamp.Compare(b.Stamp) })
	return sorted
}

func TestHistoryIsPinnedAtAPosition(t *testing.T) {
	f := busy(t)
	rapid.Check(t, func(t *rapid.T) {
		name, through := rapid.SampledFrom([]string{"hot", "a/1", "absent"}).Draw(t, "topic"), f.drawPosition(t, "through")
		reader := &fixture{Store: f.Store, t: t}
		got := reader.historyFrom(name, wholeHistory(ident.Position(through)))
		sameMessages(t, "history", byVersion(f.log[:through], name), got)
	})
}

// A reader that is told "nothing up to there" moves its cursor, and would never
// see what is logged in between.
func TestReadingPastTheHeadIsAnErrorNotACompleteRead(t *testing.T) {
	f := fresh(t)
	f.ship(a1, put("t", "x", 1))
	const beyond = 1000
	for _, filter := range []string{"t", "#", "absent"} {
		if page, err := f.Backlog([]string{filter}, 0, beyond); err == nil {
			t.Errorf("the backlog of %q claims to be complete through %d", filter, page.Through)
		}
	}
	if _, err := f.Replay([]string{"t"}, wholeHistory(beyond), false); err == nil {
		t.Error("History reads through a position that is not logged")
	}
	if _, err := f.Retained("t", "", beyond); err == nil {
		t.Error("Retained knows the values at a position that is not logged")
	}
	for _, p := range []ident.Position{0, 2} {
		if _, err := f.Messages([]ident.Position{p}); err == nil {
			t.Errorf("Messages reads position %d", p)
		}
	}
}

// A flush moves positions from memory to disk under the reader, which must see
// each of them once.
func TestReadersSeeEverythingBesideApplyAndFlush(t *testing.T) {
	const total = 400
	f := fresh(t)
	heads := make(chan ident.Position)
	var others errgroup.Group
	for _, step := range []func(head ident.Position) error{
		func(ident.Position) error { return f.Flush() },
		func(head ident.Position) error {
			page, err := f.Backlog([]string{"t"}, 0, head)
			if err == nil && len(page.Messages) != int(head) {
				err = fmt.Errorf("the backlog through %d has %d messages", head, len(page.Messages))
			}
			return err
		},
		func(head ident.Position) error {
			page, err := f.Replay([]string{"t"}, wholeHistory(head), false)
			if err == nil && len(page.Items) != int(head) {
				err = fmt.Errorf("the history through %d has %d messages", head, len(page.Items))
			}
			return err
		},
	} {
		others.Go(func() (err error) {
			for head := range heads {
				if err == nil {
					err = step(head)
				}
			}
			return err
		})
	}
	for i := range ident.Version(total) {
		f.ship(a1, publish("t", "x", 1+i*7%total))
		heads <- f.Head().Position
	}
	close(heads)
	check(t, others.Wait())
}
