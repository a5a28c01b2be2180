package originlog

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/meter"
)

const (
	// cancelledWaiterGrace is how long a waiter is kept after its context has ended. It is longer than
	// the time for which a connection that is ending still sends acknowledgements.
	cancelledWaiterGrace = 10 * time.Second
	// waitersAtOnce is the least by which the list grows.
	waitersAtOnce = 256
)

// waiter is the acknowledgement of one entry. Few waiters have times, so those are pointers.
type waiter struct {
	seq         ident.Seq
	acknowledge func()
	// ctx is the append's context, and cancelledAt is when prune first saw that it had ended.
	ctx         context.Context
	cancelledAt *time.Time
	// appendedAt is set only for the first waiter of each batch, whose latency is measured.
	appendedAt *time.Time
}

// waiters is a queue of acknowledgements, in the order of their seqs.
type waiters struct {
	list []waiter
	// pruneAt is the length above which add next looks for cancelled waiters.
	pruneAt int
}

// add appends the waiter of an entry whose batch starts at batchFirst.
func (ws *waiters) add(w waiter, batchFirst ident.Seq) {
	if n := len(ws.list); n == 0 || ws.list[n-1].seq < batchFirst {
		w.appendedAt = new(time.Now())
	}
	if len(ws.list) > ws.pruneAt {
		ws.prune()
	}
	if len(ws.list) == cap(ws.list) {
		ws.list = slices.Grow(ws.list, max(len(ws.list), waitersAtOnce))
	}
	ws.list = append(ws.list, w)
}

// prune drops the waiters that were cancelled a while ago. Each keeps its connection in memory, and
// on an island any number of connections may come and go before anything is applied.
func (ws *waiters) prune() {
	now := time.Now()
	for i := range ws.list {
		if ws.list[i].ctx.Err() != nil {
			ws.list[i].cancelledAt = cmp.Or(ws.list[i].cancelledAt, &now)
		}
	}
	ws.list = slices.DeleteFunc(ws.list, func(w waiter) bool {
		return w.cancelledAt != nil && now.Sub(*w.cancelledAt) > cancelledWaiterGrace
	})
	ws.pruneAt = 2 * len(ws.list)
}

// take removes the waiters up to a seq. Later ones go on using the rest of the same array, so the
// caller clears the result to release the callbacks.
func (ws *waiters) take(through ident.Seq) (due []waiter) {
	n := 0
	for n < len(ws.list) && ws.list[n].seq <= through {
		n++
	}
	ws.pruneAt = min(ws.pruneAt, 2*len(ws.list))
	due, ws.list = ws.list[:n], ws.list[n:]
	if len(ws.list) == 0 && cap(ws.list) > 16*waitersAtOnce { // A backlog must not keep its memory.
		ws.list = nil
	}
	return due
}

// acknowledgeAll calls the waiters whose entries were not fenced, and then clears them all.
func acknowledgeAll(due []waiter, fenced []ident.Seq, latency *meter.Latency) {
	for _, w := range due {
		if _, isFenced := slices.BinarySearch(fenced, w.seq); isFenced {
			continue
		}
		if w.appendedAt != nil {
			latency.Since(*w.appendedAt)
		}
		w.acknowledge()
	}
	clear(due)
}
