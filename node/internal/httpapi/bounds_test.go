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

func mustAcquire(t *testing.T, release func(), err error) func() {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	return release
}

func TestFullBudgetHoldsUpOnlyLargeBodies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newMemoryBudget(limits.BodyBytes)
		take := func(size int) func() {
			release, err := r.acquire(t.Context(), size)
			return mustAcquire(t, release, err)
		}
		release := take(2 * limits.BodyBytes)
		take(limits.SmallBodyBytes)
		if _, err := r.acquire(t.Context(), limits.SmallBodyBytes+1); !errors.Is(err, errBudgetFull) {
			t.Errorf("a large body in a full budget gets %v", err)
		}
		release()
		take(limits.BodyBytes)
	})
}

func TestAnswerThatMustWaitIsReadAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 4 * limits.SmallBodyBytes
		a, reads := &API{answerMemory: newMemoryBudget(size)}, 0
		read := func(size int) (int, func(), error) {
			return readWithinBudget(t.Context(), a, func() (int, int, error) { reads++; return reads, size, nil })
		}
		_, first, err := read(size)
		time.AfterFunc(time.Second, mustAcquire(t, first, err))
		if got, _, err := read(1); got != 2 || err != nil {
			t.Errorf("a small answer is that of read %d: %v", got, err)
		}
		got, second, err := read(size)
		if mustAcquire(t, second, err); got != 4 {
			t.Errorf("a large answer is that of read %d, want the one after its wait", got)
		}
		if _, _, err := read(size); err == nil || !strings.Contains(err.Error(), errBudgetFull.Error()) {
			t.Errorf("with no memory to come, got %v", err)
		}
		if second(); a.answerMemory.used.Load() != 0 || a.answerMemory.waits.Load() != 2 || !a.answerMemory.tryAcquire(size) {
			t.Error("some memory was never given back, or the two waits were not counted")
		}
	})
}

func TestTopicLocksAreIndependentAndLeaveNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var locks topicLocks
		take := func(name string) func() {
			done, err := locks.lock(t.Context(), name)
			return mustAcquire(t, done, err)
		}
		done := take("a")
		take("b")()
		ctx, cancel := withClusterTimeout(t.Context())
		defer cancel()
		if _, err := locks.lock(ctx, "a"); !errors.Is(err, errClusterTimeout) {
			t.Errorf("a second writer gets %v", err)
		}
		done()
		if take("a")(); len(locks.byTopic) > 0 {
			t.Errorf("left: %v", locks.byTopic)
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
	var s interrupter
	s.renew()
	join := func() context.Context {
		ctx, release := s.requestContext(t.Context(), context.Background())
		t.Cleanup(release)
		return ctx
	}
	interrupted, stopped := errors.New("interrupted"), errors.New("stopped")
	before := join()
	s.Interrupted(interrupted)
	between := join()
	s.Stop(stopped)
	s.Interrupted(interrupted)
	for ctx, want := range map[context.Context]error{before: interrupted, between: stopped, join(): stopped} {
		if got := context.Cause(ctx); !errors.Is(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}
