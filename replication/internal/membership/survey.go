package membership

import (
	"context"
	"iter"
	"sync"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
)

// Answer is what a member says of its clock and its release.
type Answer struct {
	ID member.ID
	// Clock is its wall clock. It runs on from the answer's arrival, so a slow answer makes
	// a clock seem behind and never ahead.
	Clock *ident.CommitClock
	// Rules is the highest level that it can apply.
	Rules ident.RulesLevel
}

// Survey asks the other members at once, and yields their answers as they arrive.
func (a *Agent) Survey(ctx context.Context, seats []member.Seat) iter.Seq[Answer] {
	return func(yield func(Answer) bool) {
		var asking sync.WaitGroup
		defer asking.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		answers := make(chan *Answer, len(seats))
		for _, seat := range seats {
			asking.Go(func() { answers <- a.answerOf(ctx, seat.ID) })
		}
		for range seats {
			if answer := <-answers; answer != nil && !yield(*answer) {
				return
			}
		}
	}
}

// answerOf is nil for this node, and for one that does not answer.
func (a *Agent) answerOf(ctx context.Context, id member.ID) *Answer {
	addr := a.Directory.Addr(id)
	if addr == "" || id == a.Directory.Self().ID {
		return nil
	}
	d, err := a.describe(ctx, member.Peer{ID: id, Addr: addr})
	if err != nil {
		return nil
	}
	return &Answer{ID: id, Clock: ident.NewCommitClock(d.Clock), Rules: d.Rules}
}
