package throttle

import (
	"slices"
	"testing"
	"testing/synctest"
)

func TestConnectsOfOneClientRunInOrderAndLeaveNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var locks ClientLocks
		var order []int
		unlockFirst := locks.Lock(t.Context(), "a")
		for i := range 3 {
			go func() {
				unlock := locks.Lock(t.Context(), "a")
				defer unlock()
				order = append(order, i)
			}()
			synctest.Wait()
		}
		locks.Lock(t.Context(), "b")()
		if len(order) > 0 {
			t.Fatalf("%v ran beside the first", order)
		}
		unlockFirst()
		if synctest.Wait(); !slices.Equal(order, []int{0, 1, 2}) || len(locks.last) > 0 {
			t.Errorf("the order was %v, and %d clients are left", order, len(locks.last))
		}
	})
}
