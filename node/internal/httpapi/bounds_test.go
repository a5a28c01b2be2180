package httpapi

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

func mustTake(t *testing.T, release func(), err error) func() {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	return release
}

func TestFullRoomHoldsUpOnlyLargeBodies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRoom(limits.BodyBytes)
		take := func(size int) func() {
			release, err := r.take(t.Context(), size)
			return mustTake(t, release, err)
		}
		release := take(2 * limits.BodyBytes)
		take(limits.SmallBodyBytes)
		if _, err := r.take(t.Context(), limits.SmallBodyBytes+1); !errors.Is(err, errNoRoom) {
			t.Errorf("a large body in a full room gets %v", err)
		}
		release()
		take(limits.BodyBytes)
	})
}

func TestAnswerThatMustWaitIsReadAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 4 * limits.SmallBodyBytes
		a, reads := &API{answers: newRoom(size)}, 0
		read := func(size int) (int, func(), error) {
			return within(t.Context(), a, func() (int, int, error) { reads++; return reads, size, nil })
		}
		_, first, err := read(size)
		time.AfterFunc(time.Second, mustTake(t, first, err))
		if got, _, err := read(1); got != 2 || err != nil {
			t.Errorf("a small answer is that of read %d: %v", got, err)
		}
		got, second, err := read(size)
		if mustTake(t, second, err); got != 4 {
			t.Errorf("a large answer is that of read %d, want the one after its wait", got)
		}
		if _, _, err := read(size); err == nil || !strings.Contains(err.Error(), errNoRoom.Error()) {
			t.Errorf("with no room to come, got %v", err)
		}
		if second(); a.answers.used.Load() != 0 || a.answers.waits.Load() != 2 || !a.answers.tryTake(size) {
			t.Error("some room was never given back, or the two waits were not counted")
		}
	})
}

func TestTurnsAreByTopicAndLeaveNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lines turns
		take := func(name string) func() {
			done, err := lines.take(t.Context(), name)
			return mustTake(t, done, err)
		}
		done := take("a")
		take("b")()
		ctx, cancel := withPatience(t.Context())
		defer cancel()
		if _, err := lines.take(ctx, "a"); !errors.Is(err, errSlow) {
			t.Errorf("a second writer gets %v", err)
		}
		done()
		if take("a")(); len(lines.lines) > 0 {
			t.Errorf("left: %v", lines.lines)
		}
	})
}

func TestWatcherIsToldOnlyOfItsFirstMatch(t *testing.T) {
	var (
		ws   watchers
		head state.Head
	)
	commit := func(topics ...string) {
		var events []state.Event
		for _, name := range topics {
			head.Position++
			events = append(events, &state.Message{Publish: entry.Publish{Topic: name}, Position: head.Position})
		}
		head.Index++
		ws.applied(state.Applied{Head: head, Events: events})
	}
	w, remove := ws.add([]string{"a/#", "b"})
	expect := func(after, through ident.Position) {
		t.Helper()
		if got := ws.take(w); got != (state.Span{After: after, Through: through}) {
			t.Errorf("got %+v, want after %d through %d", got, after, through)
		}
	}
	_, removeOther := ws.add([]string{"b"})
	removeOther()

	commit("x", "y")
	expect(2, 2)
	commit("x", "b", "a/1")
	commit("b", "x")
	expect(3, 7)
	commit("a/2")
	expect(7, 8)
	if remove(); len(ws.byFilter.Filters()) > 0 {
		t.Errorf("left: %q", ws.byFilter.Filters())
	}
}

func TestInterruptEndsPresentRequestsAndStopAllOfThem(t *testing.T) {
	var s service
	s.begin()
	join := func() context.Context {
		ctx, release := s.join(t.Context(), context.Background())
		t.Cleanup(release)
		return ctx
	}
	interrupted, stopped := errors.New("interrupted"), errors.New("stopped")
	before := join()
	s.interrupt(interrupted)
	between := join()
	s.stop(stopped)
	s.interrupt(interrupted)
	for ctx, want := range map[context.Context]error{before: interrupted, between: stopped, join(): stopped} {
		if got := context.Cause(ctx); !errors.Is(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}
