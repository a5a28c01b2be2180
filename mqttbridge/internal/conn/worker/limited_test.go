package worker

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
)

func TestLimitedKeepsItsLimitAndOrderButForAnEndedContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pool Pool
		defer pool.Close()
		limited := NewLimited(&pool, 1)
		var (
			started []int
			dones   [5]func()
			cancels [5]context.CancelFunc
		)
		add := func(i int) {
			var ctx context.Context
			ctx, cancels[i] = context.WithCancel(t.Context())
			limited.Go(ctx, func(done func()) { started, dones[i] = append(started, i), done })
		}
		expect := func(want ...int) {
			t.Helper()
			if synctest.Wait(); !slices.Equal(started, want) {
				t.Fatalf("%v have started, want %v", started, want)
			}
		}
		for i := range 4 {
			add(i)
		}
		expect(0)
		cancels[2]()
		expect(0, 2)
		dones[2]() // It had no turn to pass on.
		expect(0, 2)
		dones[0]()
		cancels[1]()
		expect(0, 2, 1)
		dones[1]()
		expect(0, 2, 1, 3)
		dones[3]()
		add(4)
		expect(0, 2, 1, 3, 4)
	})
}
