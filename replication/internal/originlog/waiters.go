package originlog

import (
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/meter"
)

// cancelledWaiterGrace outlasts the time for which a connection that is ending still sends its last answers.
const cancelledWaiterGrace = 10 * time.Second

type waiter struct {
	seq         ident.Seq
	acknowledge func()
	// cancelled closes when nobody waits any more.
	cancelled <-chan struct{}
	// cancelledAt is when that was first seen.
	cancelledAt time.Time
	// appendedAt is zero unless it is the first of its batch.
	appendedAt time.Time
}

func (w waiter) answer(latency *meter.Latency) {
	if !w.appendedAt.IsZero() {
		latency.Since(w.appendedAt)
	}
	w.acknowledge()
}

func (w waiter) isCancelled() bool {
	select {
	case <-w.cancelled:
		return true
	default:
		return false
	}
}

type waiters []waiter

// add drops those that are gone before the list grows. Each holds on to its connection, and
// an island may see any number of those come and go before anything is applied.
// batch is the first seq of w's batch.
func (ws *waiters) add(w waiter, batch ident.Seq) {
	if n := len(*ws); n == 0 || (*ws)[n-1].seq < batch {
		w.appendedAt = time.Now()
	}
	if len(*ws) == cap(*ws) {
		now := time.Now()
		for i := range *ws {
			if w := &(*ws)[i]; w.cancelledAt.IsZero() && w.isCancelled() {
				w.cancelledAt = now
			}
		}
		*ws = slices.DeleteFunc(*ws, func(w waiter) bool { return !w.cancelledAt.IsZero() && now.Sub(w.cancelledAt) > cancelledWaiterGrace })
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
