package originlog

import (
	"context"
	"time"

	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/meter"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// A log on disk holds its writers to the cluster's pace only while the cluster keeps up, so that an
// island or a node on a slow uplink acknowledges at the pace of its disk. Each batch that is shipped
// extends the pacing by the time that it would take at keepingUpRate, up to maxPacedTime from now.
const (
	keepingUpRate = 8 * limits.MiB // This is in units of entry.Cost a second.
	maxPacedTime  = 250 * time.Millisecond
	// firstPacedTime is how long the pacing lasts after an append that finds all earlier entries applied.
	firstPacedTime = 50 * time.Millisecond
)

// admission keeps the log's queue short, and shares it fairly by cost. Once the next batch has gathered,
// the log is busy: writers wait outside it, and the one that has used least goes first. A writer that has
// used little need not wait, as long as the batch has some spare capacity. The Log's lock guards all this.
type admission struct {
	// gathered is the cost of what has been appended for the next batch.
	gathered int
	waiting  fair.Queue[turn]
	// woken is a writer that has yet to take its turn. It wakes the next, so no more are woken than fit.
	woken *fair.Waiter[turn]
	// These are for the entries that no client waits for, and for those that set up new connections.
	backgroundAccounts, connectAccounts sharedAccounts
	// pacedUntil is when a log on disk stops pacing its writers, and pacedTimer wakes them then.
	pacedUntil time.Time
	pacedTimer *time.Timer
}

// turn is what a writer waits for. ready is closed once it has come.
type turn struct {
	ready chan struct{}
	cost  fair.Cost
}

// sharedAccounts is a few accounts that any number of writers use in rotation. If each had its own, ten
// thousand of them would leave any other writer a ten-thousandth of the log.
type sharedAccounts struct {
	accounts [limits.BackgroundWriters]fair.Account
	last     int
}

func (s *sharedAccounts) next() *fair.Account {
	s.last = (s.last + 1) % len(s.accounts)
	return &s.accounts[s.last]
}

// admit returns once it is the writer's turn and the log has capacity. If it waited, it released the lock.
func (l *Log) admit(ctx context.Context, writer *fair.Account, cost int, p policy) (waited bool, _ error) {
	if hasTurn := l.tryTurn(writer, cost); !hasTurn {
		if err := l.awaitTurn(ctx, writer, cost); err != nil && !p.neverResent {
			return true, err
		}
	} else if !l.isFull(p) {
		return false, nil
	}
	err := l.awaitCapacity(ctx, p)
	if p.neverResent && p.midPayload && ctx.Err() != nil { // Nobody would send the rest of this payload again.
		return true, nil
	}
	return true, err
}

// tryTurn reports whether a writer may append without waiting. A writer that overtakes others is charged for it.
func (l *Log) tryTurn(writer *fair.Account, cost int) bool {
	if l.waiting.Len() == 0 && l.woken == nil && !l.isBusy() {
		return true
	}
	// The less of its turn a writer has used, the more of the spare capacity is open to it.
	left := limits.TurnCost - int(l.waiting.Used(writer)) - cost
	if left < 0 || l.gathered >= l.window.BatchCost()+left*(limits.SpareCost/limits.TurnCost) {
		return false
	}
	l.waiting.Serve(writer, fair.Cost(cost))
	return true
}

// isBusy reports whether writers must take turns, and forgets what has gathered once pacing ends. Whatever exceeds the
// shipper's window counts towards the next batch, so that a writer of costly entries waits until its last is applied.
func (l *Log) isBusy() bool {
	if l.gathered+max(l.window.Used()-l.window.Size(), 0) < l.window.BatchCost() {
		return false
	}
	if l.disk != nil && (l.closed || !time.Now().Before(l.pacedUntil)) {
		l.gathered = 0 // What has gathered is now a backlog on disk, and holds no writer back.
		return false
	}
	return !l.closed
}

// awaitTurn releases the lock while it waits. Its caller must call wakeNextWriter before it releases the lock again.
func (l *Log) awaitTurn(ctx context.Context, writer *fair.Account, cost int) error {
	l.meters.Waits.Add(1)
	w := l.waiting.Push(writer, fair.Cost(cost), turn{make(chan struct{}), fair.Cost(cost)})
	l.wakeNextWriter()
	l.mu.Unlock()
	wake.Await(ctx, w.Value.ready)
	l.mu.Lock()
	if wasWaiting := l.waiting.Remove(w); wasWaiting {
		return context.Cause(ctx)
	}
	l.woken = nil
	return nil
}

// wakeNextWriter must follow anything that may have made the log less busy.
func (l *Log) wakeNextWriter() {
	switch {
	case l.woken != nil || l.waiting.Len() == 0:
	case !l.isBusy():
		l.woken = l.waiting.First()
		close(l.waiting.Pop(l.woken.Value.cost).ready)
	case l.disk == nil:
	case l.pacedTimer != nil:
		l.pacedTimer.Reset(time.Until(l.pacedUntil))
	default:
		l.pacedTimer = time.AfterFunc(time.Until(l.pacedUntil), func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.wakeNextWriter()
		})
	}
}

// extendPacing adds to the time for which a log on disk paces its writers, up to limit from now.
func (l *Log) extendPacing(now time.Time, more, limit time.Duration) {
	left := max(l.pacedUntil.Sub(now), 0)
	l.pacedUntil = now.Add(max(left, min(left+more, limit)))
}

func (l *Log) isFull(p policy) bool {
	if l.queueBytes >= limits.UnshippedBytes {
		return true
	}
	if l.disk != nil {
		return !p.midPayload && l.disk.isFull(l.queueBytes)
	}
	return l.last-l.applied >= limits.UnappliedEntries
}

// awaitCapacity releases the lock while it waits. It fails once a log on disk has been full for too long.
func (l *Log) awaitCapacity(ctx context.Context, p policy) (err error) {
	for first := true; err == nil && !l.closed && l.isFull(p); first = false {
		if first {
			l.meters.Waits.Add(1)
			l.wakeNextWriter()
		}
		changed := l.capacityChanged.Changed()
		l.mu.Unlock()
		if l.disk != nil && (!p.midPayload || l.disk.writeIsBlocked.Load()) {
			err = l.disk.Problem()
		}
		if err == nil {
			if !wake.Await(ctx, changed) {
				err = context.Cause(ctx)
			}
		}
		l.mu.Lock()
	}
	return err
}

// TryTurn reports whether it is the writer's turn to append a progress or a disconnect of about this cost.
// AppendFor never holds those entries back. Instead a connection takes its turn first, and only then
// makes the entry, so that the entry is up to date and the connection holds no lock while it waits.
func (l *Log) TryTurn(writer *fair.Account, cost int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tryTurn(writer, cost)
}

// AwaitTurn waits for that turn, or until ctx ends. The writer is nil if no client waits for the entry.
func (l *Log) AwaitTurn(ctx context.Context, writer *fair.Account, cost int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if writer == nil {
		writer = l.backgroundAccounts.next()
	}
	if ctx.Err() != nil || l.tryTurn(writer, cost) {
		return
	}
	if err := l.awaitTurn(ctx, writer, cost); err == nil {
		l.wakeNextWriter()
	}
}

// Pacing returns how many writers wait, and how full the window is.
func (l *Log) Pacing() stats.Pacing {
	l.mu.Lock()
	defer l.mu.Unlock()
	return stats.Pacing{Writers: l.waiting.Len(), Window: meter.Queue{Depth: l.window.Used(), Limit: l.window.Size()}}
}
