package lanes_test

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/testkit/proptest"
	"github.com/braidmq/braidmq/store/internal/lanes"
)

func TestMain(m *testing.M) { proptest.Main(m) }

// model is a group, and what each member believes from what it has been told.
type model struct {
	t       rapid.TB
	group   state.Group
	members []state.Member
	head    state.Head
	beliefs map[ident.Epoch][]state.Lane
	epochs  ident.Version
	grants  int
}

func newModel(t rapid.TB) *model {
	w := &model{t: t, beliefs: map[ident.Epoch][]state.Lane{}}
	lanes.Reset(&w.group, 0)
	return w
}

func (w *model) join(n int) {
	for range n {
		w.epochs++
		w.members = append(w.members, state.Member{Client: fmt.Sprint(w.epochs), Epoch: ident.Epoch{Version: w.epochs}})
	}
}

func (w *model) crash(i int) {
	epoch := w.members[i].Epoch
	for _, lane := range w.beliefs[epoch] {
		lanes.Revoke(&w.group.Lanes[lane.Number], w.head.Position)
	}
	w.members = slices.Delete(w.members, i, i+1)
	delete(w.beliefs, epoch)
}

// release hands over up to n of the lanes that a member was asked to stop.
func (w *model) release(epoch ident.Epoch, n int) {
	var points []entry.LaneProgress
	w.beliefs[epoch] = slices.DeleteFunc(w.beliefs[epoch], func(l state.Lane) bool {
		if l.Deadline == 0 || len(points) == n {
			return false
		}
		points = append(points, entry.LaneProgress{Lane: l.Number, Grant: l.Grant, Released: true})
		return true
	})
	if freed := lanes.Report(&w.group, epoch, entry.GroupProgress{Lanes: points}, w.head.RunTime()); freed != (len(points) > 0) {
		w.t.Fatalf("releasing %d lanes reported %t", len(points), freed)
	}
}

// commit balances, tells only those whom Balance names, and checks what must always hold.
func (w *model) commit() {
	w.head.Index++
	w.head.Time++
	before, told := w.group, map[ident.Epoch]bool{}
	lanes.Balance(&w.group, w.members, w.head, func(holder ident.Epoch) { told[holder] = true })
	for epoch := range told {
		w.beliefs[epoch] = nil
	}
	workers := w.workers()
	for i, lane := range &w.group.Lanes {
		switch was := before.Lanes[i]; {
		case !was.Holder.IsZero() && (lane.Holder != was.Holder || lane.Grant != was.Grant):
			w.t.Fatalf("lane %d was taken from a holder that had not let go", i)
		case was.Deadline != 0 && lane.Deadline != was.Deadline:
			w.t.Fatalf("balancing moved the deadline of lane %d", i)
		case lane.Holder.IsZero() && len(workers) > 0:
			w.t.Fatalf("lane %d is free while a member can work", i)
		case !lane.Holder.IsZero() && lane.Deadline == 0 && !workers[lane.Holder]:
			w.t.Fatalf("lane %d stays with a member that should not work", i)
		case was.Holder != lane.Holder:
			if w.grants++; lane.Grant != ident.Grant(w.head.Index) {
				w.t.Fatalf("lane %d has grant %d in commit %d", i, lane.Grant, w.head.Index)
			}
		}
		if told[lane.Holder] {
			w.beliefs[lane.Holder] = append(w.beliefs[lane.Holder], lane)
		}
	}
	w.checkBeliefs()
}

func (w *model) checkBeliefs() {
	var believers [ruleset.Lanes]ident.Epoch
	for epoch, held := range w.beliefs {
		for _, lane := range held {
			if !believers[lane.Number].IsZero() {
				w.t.Fatalf("two members serve lane %d", lane.Number)
			}
			if stopping := w.group.Lanes[lane.Number].Deadline != 0; stopping != (lane.Deadline != 0) {
				w.t.Fatalf("the holder of lane %d was not told to stop", lane.Number)
			}
			believers[lane.Number] = epoch
		}
	}
	for i, lane := range &w.group.Lanes {
		if lane.Holder != believers[i] {
			w.t.Fatalf("lane %d is held by %v and served by %v", i, lane.Holder, believers[i])
		}
	}
}

// workers are those who neither leave nor stall or, if there are none, those who only stall.
func (w *model) workers() map[ident.Epoch]bool {
	anyWorks := slices.ContainsFunc(w.members, func(m state.Member) bool { return !m.Leaving && !m.Stalled })
	workers := map[ident.Epoch]bool{}
	for _, m := range w.members {
		if !m.Leaving && (!m.Stalled || !anyWorks) {
			workers[m.Epoch] = true
		}
	}
	return workers
}

// settle has every stopped lane handed over, which must be all that an even share
// takes. It returns how many lanes were granted meanwhile.
func (w *model) settle() (moves int) {
	before := w.grants
	w.commit()
	for _, m := range w.members {
		w.release(m.Epoch, ruleset.Lanes)
	}
	if w.commit(); w.group.Due() != 0 {
		w.t.Fatalf("lanes still move after one hand-over")
	}
	workers := w.workers()
	for epoch := range workers {
		if n, even := len(w.beliefs[epoch]), ruleset.Lanes/len(workers); n != even && n != even+1 {
			w.t.Fatalf("one of %d members has %d lanes", len(workers), n)
		}
	}
	return w.grants - before
}

var groupSizes = rapid.OneOf(rapid.IntRange(1, 9), rapid.IntRange(100, 2*ruleset.Lanes))

func TestLanesHaveOneHolderAndSettleEvenlyAfterAnything(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newModel(t)
		w.join(groupSizes.Draw(t, "members"))
		w.commit()
		someone := func(t *rapid.T) int {
			if len(w.members) == 0 {
				t.Skip()
			}
			return rapid.IntRange(0, len(w.members)-1).Draw(t, "member")
		}
		t.Repeat(map[string]func(*rapid.T){
			"join":  func(t *rapid.T) { w.join(rapid.IntRange(1, 3).Draw(t, "members")) },
			"crash": func(t *rapid.T) { w.crash(someone(t)) },
			"stall or recover": func(t *rapid.T) {
				m := &w.members[someone(t)]
				m.Stalled = !m.Stalled
			},
			"unsubscribe or return": func(t *rapid.T) {
				m := &w.members[someone(t)]
				m.Leaving = !m.Leaving
			},
			"release": func(t *rapid.T) {
				w.release(w.members[someone(t)].Epoch, rapid.IntRange(1, ruleset.Lanes).Draw(t, "lanes"))
			},
			"": func(*rapid.T) { w.commit() },
		})
		w.settle()
	})
}

// A lane that moves stands still for a while, so only those that must may move.
func TestOnlyTheShareOfWhoComesOrGoesMoves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newModel(t)
		w.join(groupSizes.Draw(t, "members"))
		w.settle()
		for range 8 {
			var want int
			if i := rapid.IntRange(-len(w.members), len(w.members)-1).Draw(t, "who goes"); i >= 0 && len(w.members) > 1 {
				want = len(w.beliefs[w.members[i].Epoch])
				w.crash(i)
			} else {
				w.join(1)
				w.members = rapid.Permutation(w.members).Draw(t, "order")
				want = ruleset.Lanes / len(w.members)
			}
			if got := w.settle(); got != want {
				t.Fatalf("%d lanes moved among %d members, want %d", got, len(w.members), want)
			}
		}
	})
}

func TestReleaseRenewsOnlyItsHoldersDeadlines(t *testing.T) {
	w := newModel(t)
	w.join(2)
	w.settle()
	w.join(2)
	w.commit()
	first, slow := w.head.RunTime()+ruleset.HandoverMillis, w.members[0].Epoch
	w.head.Time += 700
	w.release(slow, 1)

	type term struct {
		holder   ident.Epoch
		deadline ident.RunTime
	}
	counts := map[term]int{}
	for _, lane := range &w.group.Lanes {
		counts[term{lane.Holder, lane.Deadline}]++
	}
	if counts[term{slow, first + 700}] != 63 || counts[term{slow, 0}] != 64 || counts[term{w.members[1].Epoch, first}] != 64 {
		t.Errorf("lanes by holder and deadline: %v", counts)
	}
}

// Idle lanes are released at once and busy ones later, here after a third member has come.
func TestMembersThatJoinDuringAHandOverAllGetBusyLanes(t *testing.T) {
	w := newModel(t)
	w.join(1)
	w.settle()
	busy := func(l state.Lane) bool { return l.Number%4 == 0 }
	first := w.members[0].Epoch
	for range 2 {
		w.join(1)
		w.commit()
		held := slices.Clone(w.beliefs[first])
		w.beliefs[first] = slices.DeleteFunc(w.beliefs[first], busy)
		w.release(first, ruleset.Lanes)
		w.beliefs[first] = append(w.beliefs[first], slices.DeleteFunc(held, func(l state.Lane) bool { return !busy(l) })...)
		w.commit()
	}
	w.settle()
	for i, m := range w.members {
		if idle := slices.DeleteFunc(slices.Clone(w.beliefs[m.Epoch]), busy); len(w.beliefs[m.Epoch])-len(idle) < 20 {
			t.Errorf("member %d has %d of 64 busy lanes", i, len(w.beliefs[m.Epoch])-len(idle))
		}
	}
}
