package membership

import (
	"context"
	"iter"
	"slices"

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
		others := slices.DeleteFunc(a.peersOf(seats), func(p member.Peer) bool { return p.ID == a.Directory.Self().ID })
		for id, d := range a.askAll(ctx, others, question{}) {
			if !yield(Answer{ID: id, Clock: ident.NewCommitClock(d.Clock), Rules: d.Rules}) {
				return
			}
		}
	}
}
