package membership

import (
	"context"
	"iter"
	"sync"

	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/member"
)

// Clocks asks the other members at once, and yields their wall clocks as they answer. Each
// runs on from its arrival, so a slow answer makes a clock seem behind and never ahead.
func (a *Agent) Clocks(ctx context.Context, seats []member.Seat) iter.Seq[*ident.CommitClock] {
	return func(yield func(*ident.CommitClock) bool) {
		var asking sync.WaitGroup
		defer asking.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		answers := make(chan *ident.CommitClock, len(seats))
		for _, seat := range seats {
			asking.Go(func() { answers <- a.clockOf(ctx, seat.ID) })
		}
		for range seats {
			if clock := <-answers; clock != nil && !yield(clock) {
				return
			}
		}
	}
}

// clockOf is nil for this node, and for one that does not answer.
func (a *Agent) clockOf(ctx context.Context, id member.ID) *ident.CommitClock {
	addr := a.Directory.Addr(id)
	if addr == "" || id == a.Directory.Self().ID {
		return nil
	}
	d, err := a.describe(ctx, member.Peer{ID: id, Addr: addr})
	if err != nil {
		return nil
	}
	return ident.NewCommitClock(d.Clock)
}
