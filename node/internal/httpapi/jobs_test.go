package httpapi

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestCallersShareARunThatBeganAfterTheyAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j, runs := newSharedJob[time.Time](), 0
		work := func() (time.Time, error) {
			runs++
			defer time.Sleep(time.Second)
			return time.Now(), nil
		}
		var callers sync.WaitGroup
		for i := range 1000 {
			callers.Go(func() {
				time.Sleep(time.Duration(i) * time.Millisecond)
				asked := time.Now()
				if began, err := j.result(t.Context(), work); err != nil || began.Before(asked) {
					t.Errorf("a caller at %v has the result of a run that began at %v: %v", asked, began, err)
				}
			})
		}
		if callers.Wait(); runs != 2 {
			t.Errorf("there were %d runs, want that of the first caller and one for all others", runs)
		}
	})
}

func TestRunWhoseCallerHasGoneIsNotShared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := newSharedJob[bool]()
		var callers sync.WaitGroup
		for _, timeout := range []time.Duration{time.Hour, 2 * time.Second, time.Hour} {
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), timeout)
				defer cancel()
				_, err := j.result(ctx, func() (bool, error) { time.Sleep(time.Second); return true, ctx.Err() })
				if (err == nil) != (timeout == time.Hour) {
					t.Errorf("a caller that waits %v gets %v", timeout, err)
				}
			})
			time.Sleep(time.Millisecond)
		}
		callers.Wait()
	})
}

func TestJobThatIsAlwaysWantedWorksATenthOfTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 995*time.Millisecond)
		defer cancel()
		j, runs := newJob(), 0
		for j.run(ctx, func() { time.Sleep(time.Millisecond) }) == nil {
			runs++
		}
		if runs != 100 {
			t.Errorf("%d runs of a millisecond in a second", runs)
		}
	})
}

func TestPacedJobRestsAsLongAsItWorksButNotForItsWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, began := newPacer(t.Context()), time.Now()
		for range 1000 {
			time.Sleep(time.Millisecond)
			if err := p.Pause(); err != nil {
				t.Fatal(err)
			}
			time.Sleep(5 * time.Millisecond)
			p.Resume()
		}
		if took := time.Since(began); took != 7*time.Second {
			t.Errorf("a second of work and five of waiting took %v", took)
		}
	})
}
