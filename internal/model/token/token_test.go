package token_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/testkit/proptest"
)

func TestMain(m *testing.M) { proptest.Main(m) }

type message struct {
	token.Key
	late bool
}

// drawTopic is one topic's messages in position order, with few stamps between them.
func drawTopic(t *rapid.T) (log []message) {
	var newest token.Key
	position := ident.Position(0)
	for range rapid.IntRange(1, 20).Draw(t, "messages") {
		position += rapid.SampledFrom([]ident.Position{1, 2}).Draw(t, "step")
		key := token.Key{Position: position, Stamp: ident.Stamp{
			Version: ident.Version(rapid.IntRange(1, 8).Draw(t, "version")),
			Origin:  ident.Incarnation(rapid.IntRange(1, 2).Draw(t, "origin")),
		}}
		late := key.Stamp.Compare(newest.Stamp) < 0
		if log = append(log, message{key, late}); !late {
			newest = key
		}
	}
	return log
}

func drawSpan(t *rapid.T) (after, live ident.Position) {
	after = ident.Position(rapid.IntRange(0, 20).Draw(t, "after"))
	return after, after + 40 - ident.Position(rapid.IntRange(0, 39).Draw(t, "short of the end"))
}

// checkCovers compares tok with what its reader has had.
func checkCovers(t *rapid.T, tok token.Token, log []message, had func(message) bool) {
	t.Helper()
	for _, m := range log {
		want := had(m)
		if tok.Covers(m.Key) != want {
			t.Fatalf("%+v covers %+v: %v", tok, m, !want)
		}
		if m.Position <= tok.LowerBound() && !want || m.Position > tok.UpperBound() && want {
			t.Fatalf("the bounds of %+v are wrong about %+v", tok, m)
		}
	}
}

func TestInVersionOrderATokenCoversExactlyWhatWasSent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		log := drawTopic(t)
		after, live := drawSpan(t)
		start := token.Token{After: after, ReplayEnd: live, ServedByIsland: served, Last: rapid.SampledFrom([]token.Count{0, 100}).Draw(t, "last")}
		tok, sent := start, map[message]bool{}
		for _, next := range slices.SortedStableFunc(slices.Values(log), func(a, b message) int { return a.Stamp.Compare(b.Stamp) }) {
			if next.Position <= after || next.Position > live {
				continue
			}
			tok, sent[next] = tok.AdvanceSorted(next.Key, next.late), true
			checkCovers(t, tok, log, func(m message) bool { return m.Position <= after || sent[m] })
			if tok.ByTopic() && tok.NextTopic() != start {
				t.Fatalf("%+v leaves %+v for the next topic", tok, tok.NextTopic())
			}
			if !tok.ByTopic() && !next.late && tok.LowerBound() != next.Position {
				t.Fatalf("%+v still needs the log below %+v", tok, next)
			}
		}
		if end := tok.Advance(live); end != token.Plain(live) {
			t.Fatalf("the replay ends with %+v", end)
		}
	})
}

func TestInPositionOrderATokenNeverGoesBackAndTurnsPlainAtLive(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		log := drawTopic(t)
		reached, live := drawSpan(t)
		tok := token.Token{After: reached, ReplayEnd: live, ServedByIsland: served}
		for _, step := range rapid.SliceOfN(rapid.IntRange(0, 60), 1, 8).Draw(t, "steps") {
			p := ident.Position(step)
			tok, reached = tok.Advance(p), max(reached, p)
			checkCovers(t, tok, log, func(m message) bool { return m.Position <= reached })
			if tok.IsPlain() != (reached >= live) || tok.IsPlain() == (tok.ServedByIsland == served) || tok.LowerBound() != reached || tok.UpperBound() != max(reached, live) {
				t.Fatalf("at %d of %d the token is %+v", reached, live, tok)
			}
		}
	})
}

func TestARunOfLateMessagesEndsWithTheNextInOrder(t *testing.T) {
	for _, last := range []token.Count{0, 5} {
		tok := token.Token{ReplayEnd: 9, LateUntil: 5, Last: last}.AdvanceSorted(token.Key{Position: 3}, true)
		if next := tok.AdvanceSorted(token.Key{Position: 6}, false); tok.LateUntil != 5 || next.LateUntil != 0 || tok.NextTopic().LateUntil != 0 {
			t.Errorf("after a late message %+v, and after one in order %+v", tok, next)
		}
	}
}
