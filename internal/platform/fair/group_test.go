package fair_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/platform/fair"
)

func TestGroupHasOneShareHoweverManyMembersItHas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const piece, pieces = time.Millisecond, 1000
		ctx, cancel := context.WithTimeout(t.Context(), pieces*piece)
		defer cancel()
		parent := fair.NewScheduler(1)
		group := fair.NewGroup(parent, 1)
		var (
			clients sync.WaitGroup
			alone   [3]int
			members [50]int
		)
		for i := range alone {
			clients.Go(func() {
				for account := new(fair.Account); ctx.Err() == nil; alone[i]++ {
					_, _ = fair.Do(ctx, parent, account, func() (int, error) { time.Sleep(piece); return 0, nil })
				}
			})
		}
		for i := range members {
			clients.Go(func() {
				for account := new(fair.Account); ctx.Err() == nil; members[i]++ {
					if turn, err := group.Wait(ctx, account); err == nil {
						time.Sleep(piece)
						turn.End()
					}
				}
			})
		}
		clients.Wait()
		for _, turns := range alone {
			if turns < pieces/5 {
				t.Errorf("a client beside the group had %d turns of %d, want about a quarter", turns, pieces)
			}
		}
		for _, turns := range members {
			if turns < 4 {
				t.Errorf("a member had %d turns, want its part of the group's %d", turns, pieces/4)
			}
		}
		if _, ok := parent.Try(new(fair.Account)); !ok || group.Waiting() != 0 {
			t.Error("the members that gave up have left a slot taken")
		}
	})
}
