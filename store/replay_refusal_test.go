package store_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
)

func TestReplayBesideRetentionIsCompleteOrPruned(t *testing.T) {
	f, j := fresh(t), newLateWriter(1, replayTopics...)
	var marks []entry.CutPoint
	for round := range 4 {
		if round == 2 {
			f.commit(entry.Upgrade{To: ruleset.Latest})
		}
		j.write(f, 40)
		marks = append(marks, f.endOfSecond())
	}
	var swept []*fixture
	for _, mark := range marks {
		node := fresh(t)
		node.install(f.export())
		node.now = f.now
		node.trimThrough(mark)
		swept = append(swept, node)
	}
	outcomes := map[bool]int{}
	rapid.Check(t, func(t *rapid.T) {
		a := drawReplayRequest(t, f)
		scan, want := a.begin(t, f), a.answer(f)
		items := a.expect(t, "in time", f, scan, want)
		if sent := rapid.IntRange(0, len(items)).Draw(t, "sent"); sent > 0 {
			scan, want = scanAfter(t, scan, items[sent-1]), want[sent:]
		}
		for _, node := range swept {
			gone := node.Retention().Trimmed
			got, err := a.read(t, node, scan)
			// The index of what is gone may be deleted at any time, so it can vouch for nothing.
			overtaken := scan.Token.LowerBound() < gone.Position && scan.Since <= gone.Time
			if outcomes[overtaken]++; !overtaken && err == nil {
				sameMessages(t, fmt.Sprint(a, " behind ", gone.Position), want, messagesOf(got))
			} else if !overtaken || !errors.Is(err, state.ErrPruned) {
				t.Fatalf("%v from %+v, with the log gone through %+v: %v", a, scan, gone, err)
			}
		}
	})
	if outcomes[true] == 0 || outcomes[false] == 0 {
		t.Errorf("only one outcome was tried: %v", outcomes)
	}
}

func TestReplayFromTheTimeOfWhatIsTrimmedIsPruned(t *testing.T) {
	f := fresh(t)
	f.ship(a1, publish("t", "gone", 1))
	mark := f.endOfSecond()
	f.ship(a1, publish("t", "kept", 2))
	at, later := replayRequest{filters: []string{"t"}, since: mark.Time}, replayRequest{filters: []string{"t"}, since: mark.Time + 1}
	overtaken, inTime := at.begin(t, f), later.begin(t, f)
	f.trimThrough(mark)
	_, err := at.read(t, f, overtaken)
	failsWith(t, "Replay", err, state.ErrPruned.Error())
	later.expect(t, "a moment later", f, inTime, f.log[1:])
}

func TestTokenAmongCarriedValuesResumes(t *testing.T) {
	f := fresh(t)
	f.ship(a1, put("c", "x", 1), put("b", "x", 2), put("a", "x", 3))
	f.trimThrough(f.Retention().Tail)
	replayRequest{filters: []string{"#"}, values: true}.follow(t, []*fixture{f, f}, everyStop)
}

func TestTokenOfACarriedValueThatIsReplacedMissesNothing(t *testing.T) {
	f := fresh(t)
	f.ship(a1, put("a", "x", 1), put("b", "x", 2), put("c", "x", 3))
	f.trimThrough(f.Retention().Tail)
	a := replayRequest{filters: []string{"#"}, values: true}
	items := a.expect(t, "carried", f, a.begin(t, f), f.log)
	f.ship(a1, put("b", "replaced", 4))
	scan, err := a.resume(f, items[1].Token)
	check(t, err)
	a.expect(t, "from the first topic again", f, scan, []*state.Message{f.log[0], f.log[2], f.log[3]})
}

func TestValueThatWasTooDamagedToCarryNamesItsTopic(t *testing.T) {
	f := fresh(t)
	f.ship(a1, put("d/t", "precious", 1), put("e", "sound", 2))
	f.flipBitOf("precious")
	f.trimThrough(f.Retention().Tail)
	a := replayRequest{filters: []string{"#"}, values: true}
	_, err := a.read(t, f, a.begin(t, f))
	failsWith(t, "Replay", err, `value of "d/t", at position 1`)
	_, err = f.Retained("#", "", 2)
	failsWith(t, "Retained", err, `value of "d/t", at position 1`)
	f.ship(a1, put("d/t", "", 3))
	a.expect(t, "once it is deleted", f, a.begin(t, f), f.log[1:2])
}

func TestUnreadableMessageFailsEveryReplayThatNeedsIt(t *testing.T) {
	// The last run is too many late messages to be read for their versions.
	for name, versions := range map[string][]ident.Version{
		"in order":        {10, 20, 30},
		"late":            {10, 30, 20},
		"among many late": slices.Concat([]ident.Version{10, 30, 20}, slices.Repeat([]ident.Version{5}, 40)),
	} {
		t.Run(name, func(t *testing.T) {
			f := fresh(t)
			f.steps("noise", 200, 1, 1) // enough for a narrow filter to go by the index
			start := f.endOfSecond().Time + 1
			var damaged ident.Position
			for _, version := range versions {
				if version != 20 {
					f.ship(a1, publish("d/t", "sound", version))
					continue
				}
				f.ship(a1, put("d/t", "precious", version))
				damaged = f.Head().Position
			}
			f.steps("noise", 1, 201, 1) // Open checks the last message
			f.flipBitOf("precious")

			for _, filters := range [][]string{{"d/t"}, {"d/#"}, {"#"}, {"d/t", "absent"}} {
				for _, a := range []replayRequest{{}, {after: 200}, {since: start}, {last: 2}, {last: 100}, {values: true}} {
					a.filters = filters
					got, err := a.read(t, f, a.begin(t, f))
					if unreadable, ok := errors.AsType[*state.UnreadableError](err); !ok || unreadable.Position != damaged {
						t.Errorf("%v gives %d messages and %v, want position %d unreadable", a, len(got.Items), err, damaged)
					}
				}
			}
			replayRequest{filters: []string{"noise"}, last: 3}.follow(t, []*fixture{f}, nil)
		})
	}
}
