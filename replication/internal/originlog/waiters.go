package originlog

import (
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/meter"
)

// goodbye outlasts the time for which a connection that is ending still sends its last answers.
const goodbye = 10 * time.Second

type waiter struct {
	seq         ident.Seq
	acknowledge func()
	// gone closes when nobody waits any more.
	gone <-chan struct{}
	// goneAt is when that was first seen.
	goneAt time.Time
	// taken is zero unless it is the first of its batch.
	taken time.Time
}

func (w waiter) answer(latency *meter.Latency) {
	if !w.taken.IsZero() {
		latency.Since(w.taken)
	}
	w.acknowledge()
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
// batch is the first seq of w's batch.
func (ws *waiters) add(w waiter, batch ident.Seq) {
	if n := len(*ws); n == 0 || (*ws)[n-1].seq < batch {
		w.taken = time.Now()
	}
	if len(*ws) == cap(*ws) {
		now := time.Now()
		for i := range *ws {
			if w := &(*ws)[i]; w.goneAt.IsZero() && w.isGone() {
				w.goneAt = now
			}
		}
		*ws = slices.DeleteFunc(*ws, func(w waiter) bool { return !w.goneAt.IsZero() && now.Sub(w.goneAt) > goodbye })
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
