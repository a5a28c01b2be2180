package store_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/store"
)

// withLevelLists is an empty store that indexes messages by their levels.
func withLevelLists(t tester) *fixture {
	f := fresh(t)
	f.commit(entry.Upgrade{To: ruleset.Level2})
	return f
}

// upgradeMostly takes the stores to the newest rules level in most cases, and leaves them at the first in the others.
func upgradeMostly(t *rapid.T, stores ...*fixture) {
	if rapid.IntRange(0, 2).Draw(t, "level") < 2 {
		for _, f := range stores {
			f.commit(entry.Upgrade{To: ruleset.Latest})
		}
	}
}

// logTopics logs count messages, with the topics that name gives.
func (f *fixture) logTopics(count int, write func(string, string, ident.Version) entry.Entry, name func(i int) string) {
	entries := make([]entry.Entry, count)
	for i := range entries {
		entries[i] = write(name(i), "x", ident.Version(len(f.log)+i+1))
	}
	f.ship(a1, entries...)
}

func (f *fixture) matching(filters ...string) []*state.Message {
	return slices.DeleteFunc(slices.Clone(f.log), func(m *state.Message) bool {
		return !slices.ContainsFunc(filters, func(filter string) bool { return topic.Match(filter, m.Topic) })
	})
}

func TestBacklogOfManyTopicsCostsWhatIsOwed(t *testing.T) {
	f := withLevelLists(t)
	for round := range 4 {
		f.logTopics(5000, publish, func(i int) string {
			return fmt.Sprint([]string{"fleet/", "depot/"}[i%2], i/2, []string{"/state", "/alarm"}[i%2])
		})
		f.logTopics(20, publish, func(i int) string { return fmt.Sprint("fleet/", 20*round+i, "/alarm") })
		f.logTopics(20, publish, func(i int) string { return fmt.Sprint("site/7/", 20*round+i) })
		f.logTopics(20, publish, func(i int) string { return fmt.Sprint("fleet/", 20*round+i) })
		f.flush()
	}
	for _, filter := range []string{"fleet/+/alarm", "site/7/#", "site/+/+", "fleet/+", "+/+", "+/+/absent"} {
		want := f.matching(filter)
		got := f.coldCost(func() { sameMessages(t, filter, want, f.backlog(t, []string{filter}, 0, f.Head().Position)) })
		if got.LogBytes > 100*len(want) {
			t.Errorf("the %d messages of %s cost %+v", len(want), filter, got)
		}
	}
}

func TestBacklogOfManyFiltersIsWholeWhetherTheyAreDenseOrSparse(t *testing.T) {
	f := busy(t)
	for _, count := range []int{40, 1500} {
		var many []string
		for i := range count {
			many = append(many, fmt.Sprint("fleet/", i), fmt.Sprint("+/", i, "/t"))
		}
		var wanted topic.Index[bool]
		for _, filter := range many {
			wanted.Set(filter, true)
		}
		want := slices.DeleteFunc(slices.Clone(f.log), func(m *state.Message) (unwanted bool) {
			unwanted = true
			wanted.Match(m.Topic, func(bool) { unwanted = false })
			return unwanted
		})
		sameMessages(t, fmt.Sprint(count, " filters"), want, f.backlog(t, many, 0, f.Head().Position))
	}
}

func TestMemberOfAGroupReadsOnlyItsOwnLanes(t *testing.T) {
	f := withLevelLists(t)
	f.logTopics(5000, publish, func(i int) string { return fmt.Sprint("jobs/", i) })
	for _, routing := range []state.Routing{{}, {Ordered: true}, {Ordered: true, After: 2500}} {
		share := &state.Share{Routing: routing}
		share.Lanes[3], share.Lanes[200] = true, true
		want := slices.DeleteFunc(slices.Clone(f.log), func(m *state.Message) bool { return !share.Lanes[routing.Lane(m)] })
		var got []*state.Message
		cost := f.coldCost(func() {
			for page := (state.LogPage{}); page.Through < 5000; got = append(got, page.Messages...) {
				var err error
				page, err = store.Reader{Store: f.Store, Share: share}.Backlog([]string{"jobs/#"}, page.Through, 5000)
				check(t, err)
			}
		})
		if sameMessages(t, fmt.Sprint("backlog under ", routing), want, got); cost.LogBytes > 100*len(want) {
			t.Errorf("%d messages cost %+v under %+v", len(want), cost, routing)
		}
	}
}

func TestFilterIsFoundAtAnyDepth(t *testing.T) {
	f := withLevelLists(t)
	const deepest = 12
	f.logTopics(40*deepest, publish, func(i int) string { return strings.Repeat("a/", i%deepest) + fmt.Sprint(i) })
	for depth := range deepest {
		for _, filter := range []string{strings.Repeat("a/", depth) + "+", strings.Repeat("+/", depth) + "#", strings.Repeat("+/", depth) + "a/+"} {
			sameMessages(t, filter, f.matching(filter), f.backlog(t, []string{filter}, 0, f.Head().Position))
		}
	}
}

// pagesOfValues counts the pages, each of which looks at a bounded number of names.
func (f *fixture) pagesOfValues(filter string) (pages int) {
	for page := (state.RetainedPage{}); !page.Done; pages++ {
		var err error
		page, err = f.Retained(filter, page.Last, f.Head().Position)
		check(f.t, err)
	}
	return pages
}

func TestRetainedValuesCostWhatMatches(t *testing.T) {
	f := fresh(t)
	f.logTopics(20_000, put, func(i int) string { return fmt.Sprint("fleet/", i, "/state") })
	f.logTopics(10, put, func(i int) string { return fmt.Sprint("fleet/", 1999*i, "/alarm") })
	same(t, "pages under a + of one name", 1, f.pagesOfValues("+/7/state"))
	if first := f.pagesOfValues("fleet/+/alarm"); first < 5 {
		t.Fatalf("the first walk took only %d pages, so this test would not notice a second", first)
	}
	f.logTopics(100, put, func(i int) string { return fmt.Sprint("fleet/", i, "/other") })
	same(t, "pages of the second walk", 1, f.pagesOfValues("fleet/+/alarm"))
}

// Topics come into being between reads, in the ranges where earlier reads have found none.
func TestNewTopicsAreFoundWhereNoneMatchedBefore(t *testing.T) {
	sparse := []string{"fleet/+/alarm", "+/+/alarm/#", "+/7/+"}
	rapid.Check(t, func(t *rapid.T) {
		f := fresh(t)
		upgradeMostly(t, f)
		f.logTopics(300, put, func(i int) string { return fmt.Sprint("fleet/", i, "/state") })
		for range 6 {
			name := fmt.Sprint(rapid.SampledFrom([]string{"fleet/", "a/", "z/"}).Draw(t, "root"), rapid.IntRange(0, 299).Draw(t, "device"), "/alarm")
			write := publish
			if rapid.Bool().Draw(t, "retain") {
				write = put
			}
			f.logTopics(1, write, func(int) string { return name })
			for _, filter := range sparse {
				want, values := f.matching(filter), map[string]*state.Message{}
				sameMessages(t, "backlog of "+filter, want, f.backlog(t, []string{filter}, 0, f.Head().Position))
				for _, m := range want {
					if m.Retain {
						values[m.Topic] = m
					}
				}
				same(t, "values of "+filter, len(values), len(f.retained(t, filter, f.Head().Position)))
			}
		}
	})
}

// BenchmarkScatteredValues reads retained values that lie all over a log of several segments.
func BenchmarkScatteredValues(b *testing.B) {
	const values = 100_000
	f := onDisk(b)
	payload := strings.Repeat("x", 256)
	f.logTopics(values, func(topic, _ string, version ident.Version) entry.Entry { return put(topic, payload, version) },
		func(i int) string { return fmt.Sprint("fleet/", i*7919%values, "/state") })
	f.reopen()
	for b.Loop() {
		f.pagesOfValues("#")
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/values/float64(b.N), "ns/value")
}

// contendedTurn is a turn that another client is waiting behind.
func contendedTurn(t *testing.T) *fair.Turn {
	s := fair.NewScheduler(1)
	turn, _ := s.Try(new(fair.Account))
	ctx, stop := context.WithCancel(t.Context())
	var other sync.WaitGroup
	other.Go(func() {
		for ctx.Err() == nil {
			_, _ = fair.Do(ctx, s, new(fair.Account), func() (bool, error) { return true, nil })
		}
	})
	t.Cleanup(func() {
		stop()
		other.Wait()
	})
	eventually.Check(t, func() error {
		if s.Waiting() == 0 {
			return errors.New("nobody is waiting")
		}
		return nil
	})
	return &turn
}

func TestPagesThatEndWithTheirTurnMissNothing(t *testing.T) {
	f := busy(t)
	r, head := store.Reader{Store: f.Store, Turn: contendedTurn(t)}, f.Head().Position
	for _, filter := range []string{"#", "fleet/+", "room/+/t", "hot"} {
		var backlog, values []*state.Message
		for page := (state.LogPage{}); page.Through < head; backlog = append(backlog, page.Messages...) {
			var err error
			page, err = r.Backlog([]string{filter}, page.Through, head)
			check(t, err)
		}
		sameMessages(t, "backlog of "+filter, f.matching(filter), backlog)
		for page := (state.RetainedPage{}); !page.Done; values = append(values, page.Messages...) {
			var err error
			page, err = r.Retained(filter, page.Last, head)
			check(t, err)
		}
		sameMessages(t, "values of "+filter, f.retained(t, filter, head), values)
		for _, a := range []replayRequest{{}, {last: 3}, {values: true}} {
			a.filters = []string{filter}
			var replayed []*state.Message
			for page := (state.ReplayPage{Next: a.begin(t, f)}); page.Next.Pending; replayed = append(replayed, messagesOf(page)...) {
				var err error
				page, err = r.Replay(a.filters, page.Next, false)
				check(t, err)
			}
			sameMessages(t, a.String(), a.answer(f), replayed)
		}
	}
}

// Reads that began before a topic was made record their ranges after it, and flushes move the lists under them.
func TestSparseFilterMissesNothingBesideApplyAndFlush(t *testing.T) {
	const filter, alarms = "fleet/+/alarm", 100
	f := withLevelLists(t)
	f.logTopics(1000, put, func(i int) string { return fmt.Sprint("fleet/", i, "/state") })
	base, heads := f.Head().Position, make(chan ident.Position)
	var others errgroup.Group
	for _, count := range []func(head ident.Position) (int, error){
		func(head ident.Position) (int, error) { return int(head - base), f.Flush() },
		func(head ident.Position) (int, error) {
			page, err := f.Backlog([]string{filter}, 0, head)
			return len(page.Messages), err
		},
		func(head ident.Position) (int, error) {
			page, err := f.Retained(filter, "", head)
			return len(page.Messages), err
		},
	} {
		others.Go(func() (failure error) {
			for head := range heads {
				got, err := count(head)
				if err == nil && got != int(head-base) {
					err = fmt.Errorf("a read through %d has %d of %d alarms", head, got, head-base)
				}
				failure = errors.Join(failure, err)
			}
			return failure
		})
	}
	for i := range alarms {
		f.logTopics(1, put, func(int) string { return fmt.Sprint("fleet/", i*337%1000, "/alarm") })
		heads <- f.Head().Position
	}
	close(heads)
	check(t, others.Wait())
}
