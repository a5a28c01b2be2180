package originlog

import (
	"slices"

	"github.com/braidmq/braidmq/internal/ident"
)

type waiter struct {
	seq         ident.Seq
	acknowledge func()
	// gone closes when nobody waits any more.
	gone <-chan struct{}
}

func (w waiter) isGone() bool {
	select {
	case <-w.gone:
		return true
	default:
		return false
	}
}

type waiters []waiter

// add drops those that are gone before the list grows. Each holds on to its connection, and
// an island may see any number of those come and go before anything is applied.
func (ws *waiters) add(w waiter) {
	if len(*ws) == cap(*ws) {
		*ws = slices.DeleteFunc(*ws, waiter.isGone)
		*ws = slices.Grow(*ws, len(*ws))
	}
	*ws = append(*ws, w)
}

func (ws *waiters) take(through ident.Seq) waiters {
	n := 0
	for n < len(*ws) && (*ws)[n].seq <= through {
		n++
	}
	due := (*ws)[:n]
	if *ws = (*ws)[n:]; len(*ws) == 0 {
		*ws = nil // let go of the callbacks
	}
	return due
}
