package worker

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
)

func TestNoJobWaitsForOneThatBlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pool Pool
		defer pool.Close()
		// Each round finds the idle workers that the rounds before it have left.
		for _, jobs := range []int32{1, jobsInARow, jobsInARow + 1, 1000, 3} {
			var started atomic.Int32
			unblock := make(chan struct{})
			for i := range jobs {
				pool.Go(func() {
					if started.Add(1); i%3 != 1 {
						<-unblock
					}
				})
			}
			if synctest.Wait(); started.Load() != jobs {
				t.Errorf("%d of %d jobs have started", started.Load(), jobs)
			}
			close(unblock)
			synctest.Wait()
		}
	})
}

func TestCloseWaitsForJobsThatOthersQueue(t *testing.T) {
	var pool Pool
	left := 1000
	var job func()
	job = func() {
		if left--; left > 0 {
			pool.Go(job)
		}
	}
	pool.Go(job)
	if pool.Close(); left != 0 {
		t.Errorf("%d jobs have not run", left)
	}
}
