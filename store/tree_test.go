package store_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/store"
)

func (f *fixture) level(prefix string, limit int) (nodes []state.TreeNode) {
	for q := (state.NameQuery{Prefix: prefix, Limit: limit}); ; {
		page, err := f.ListTopics(q)
		if check(f.t, err); len(page.Nodes) > limit || page.Next != "" && len(page.Nodes) == 0 {
			f.t.Fatalf("%+v gives %+v", q, page)
		}
		for i := range page.Nodes {
			page.Nodes[i].Value = nil
		}
		if nodes, q.After = append(nodes, page.Nodes...), page.Next; q.After == "" {
			return nodes
		}
	}
}

func TestPagesOfALevelHaveEachTopicAndBranchOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const letters = "/!a\U0010ffff" // one sorts before the slash, and one after all others
		f := fresh(t)
		names := rapid.SliceOfN(rapid.StringOfN(rapid.RuneFrom([]rune(letters)), 1, 4, -1), 1, 30).Draw(t, "topics")
		for i, name := range names {
			if i == len(names)/2 {
				f.flush()
			}
			if version := ident.Version(i + 1); i%2 == 0 {
				f.ship(a1, put(name, "v", version))
			} else {
				f.ship(a1, publish(name, "m", version))
			}
		}
		prefix := rapid.StringOfN(rapid.RuneFrom([]rune(letters)), 0, 2, -1).Draw(t, "prefix")
		isBranch := map[string]bool{}
		for _, name := range names {
			if strings.HasPrefix(name, prefix) {
				if slash := strings.Index(name[len(prefix):], "/"); slash >= 0 {
					isBranch[name[:len(prefix)+slash+1]] = true
				} else {
					isBranch[name] = false
				}
			}
		}
		var want []state.TreeNode
		for _, name := range slices.Sorted(maps.Keys(isBranch)) {
			want = append(want, state.TreeNode{Name: name, IsBranch: isBranch[name]})
		}
		same(t, "level", want, f.level(prefix, rapid.IntRange(1, 4).Draw(t, "limit")))
		f.close()
	})
}

func TestBranchesOfEverySizeAreListedOnceAndValuesComeWithTheirTopics(t *testing.T) {
	f := fresh(t)
	var (
		entries []entry.Entry
		want    []state.TreeNode
	)
	for size := range 40 {
		name := fmt.Sprintf("%02d", size)
		entries, want = append(entries, put(name, name, 1)), append(want, state.TreeNode{Name: name}, state.TreeNode{Name: name + "/", IsBranch: true})
		for i := range size + 1 {
			entries = append(entries, put(fmt.Sprint(name, "/", i), "v", 1))
		}
	}
	f.ship(a1, entries...)
	for _, limit := range []int{1, 7, 1000} {
		same(t, "level", want, f.level("", limit))
	}
	page, err := f.ListTopics(state.NameQuery{Limit: 1000})
	check(t, err)
	for _, node := range page.Nodes {
		if node.IsBranch != (node.Value == nil) || !node.IsBranch && string(node.Value.Payload) != node.Name {
			t.Errorf("%s has the value %+v", node.Name, node.Value)
		}
	}
}

// A listing that started a scan for each name would allocate several times as much.
func TestPageOfTopicsCostsLittleForEachName(t *testing.T) {
	const names = 1000
	f := fresh(t)
	var entries []entry.Entry
	for i := range names {
		entries = append(entries, put(fmt.Sprint("fleet/", i, "/state"), "v", 1))
	}
	f.ship(a1, entries...)
	f.flush()
	each := testing.AllocsPerRun(3, func() { f.level("fleet/", names) }) / names
	if t.Log(each); each > 8 {
		t.Errorf("a listing allocates %.0f times for each name", each)
	}
}

func TestDigestPausesAndCanBeCalledOff(t *testing.T) {
	f := fresh(t)
	var entries []entry.Entry
	for i := range 2000 {
		entries = append(entries, put(fmt.Sprint(i), "v", 1))
	}
	f.ship(a1, entries...)
	pauses := 0
	_, err := f.DigestInPieces(func() error { pauses++; return nil })
	if check(t, err); pauses < 5 {
		t.Errorf("a digest of 6,000 keys paused %d times", pauses)
	}
	if _, err := f.DigestInPieces(func() error { return context.Canceled }); !errors.Is(err, context.Canceled) || f.Trouble() != nil {
		t.Errorf("a digest that was called off gives %v, and leaves the trouble %v", err, f.Trouble())
	}
}

func TestValueStaysInTheTreeWhenItsHistoryHasGone(t *testing.T) {
	f := fresh(t)
	f.ship(a1, put("a/kept", "v", 1), publish("a/gone", "m", 2), publish("b/gone", "m", 3))
	f.sweepAll(store.SweepTerms{Shipped: f.Head().Version})
	eventually.Check(t, func() error {
		f.FlushSoon()
		return f.reclaimed(1)
	})
	same(t, "top", []state.TreeNode{{Name: "a/", IsBranch: true}}, f.level("", 10))
	same(t, "under a", []state.TreeNode{{Name: "a/kept"}}, f.level("a/", 10))
}
