package originlog

import (
	"context"
	"time"

	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/meter"
)

// A log on disk holds its writers to the cluster's pace only while the cluster keeps up, so that an
// island or a slow uplink acknowledges at the pace of its disk. Each batch that is shipped earns the
// time that it would take at keepingUpRate, up to mostPacedTime ahead.
const (
	keepingUpRate = 8 * limits.MiB // cost a second
	maxPacedTime  = 250 * time.Millisecond
	// firstPacedTime is granted in advance when everything before is applied.
	firstPacedTime = 50 * time.Millisecond
)

// admission keeps the log's queue short. Once the next batch has gathered, writers wait outside the
// log, and take turns in fair order. A writer that has used little passes them, into a little spare
// room. The Log's lock guards it.
type admission struct {
	// gathered is the cost of what has been appended for the next batch.
	gathered int
	waiting  fair.Queue[turn]
	// woken is the waiter that has been woken and has yet to run, if any. It wakes the next in its
	// turn, so no more are woken than there is room for.
	woken *fair.Waiter[turn]
	// backgroundAccounts are the entries that no client waits for, and arrivals those that set up new connections.
	backgroundAccounts, connectAccounts sharedAccounts
	// pacedUntil and its timer are for a log on disk.
	pacedUntil time.Time
	pacedTimer *time.Timer
}

// sharedAccounts is a few accounts that any number of writers use in rotation. If each had its own, ten
// thousand of them would leave any other writer a ten-thousandth of the log.
type sharedAccounts struct {
	accounts [limits.BackgroundWriters]fair.Account
	last     int
}

func (c *sharedAccounts) next() *fair.Account {
	c.last = (c.last + 1) % len(c.accounts)
	return &c.accounts[c.last]
}

type turn struct {
	ready chan struct{}
	cost  fair.Cost
}

// crowding is by how much the log is past the point at which writers take turns. It is negative while
// there is room. What is in flight beyond the window counts too, so that a writer of costly entries
// does not queue one while its last is being applied.
func (l *Log) crowding() int {
	over := l.gathered + max(l.window.Used()-l.window.Size(), 0) - l.window.BatchCost()
	if over >= 0 && (l.closed || l.disk != nil && !time.Now().Before(l.pacedUntil)) {
		if l.disk != nil {
			l.gathered = 0
		}
		return -1
	}
	return over
}

// tryTurn reports whether a writer may append without waiting. It charges one that passes others.
func (l *Log) tryTurn(writer *fair.Account, cost int) bool {
	if l.waiting.Len() == 0 && l.woken == nil && l.crowding() < 0 {
		return true
	}
	// The less of its turn a writer has used, the more of the spare room is open to it.
	left := limits.TurnCost - int(l.waiting.Used(writer)) - cost
	if left < 0 || l.gathered >= l.window.BatchCost()+left*(limits.SpareCost/limits.TurnCost) {
		return false
	}
	l.waiting.Serve(writer, fair.Cost(cost))
	return true
}

// awaitTurn lets go of the lock while it waits. Its caller must call callNext before it does so again.
func (l *Log) awaitTurn(ctx context.Context, writer *fair.Account, cost int) error {
	l.meters.Waits.Add(1)
	w := l.waiting.Push(writer, fair.Cost(cost), turn{make(chan struct{}), fair.Cost(cost)})
	l.wakeNextWriter()
	l.mu.Unlock()
	select {
	case <-w.Value.ready:
	case <-ctx.Done():
	}
	l.mu.Lock()
	if l.waiting.Remove(w) {
		return context.Cause(ctx)
	}
	l.woken = nil
	return nil
}

// wakeNextWriter wakes the first waiter if there is room. It follows whatever may have made some.
func (l *Log) wakeNextWriter() {
	switch {
	case l.woken != nil || l.waiting.Len() == 0:
	case l.crowding() < 0:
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

// paceFor adds to the time for which a log on disk holds its writers back.
func (l *Log) paceFor(now time.Time, more, most time.Duration) {
	left := max(l.pacedUntil.Sub(now), 0)
	l.pacedUntil = now.Add(max(left, min(left+more, most)))
}

// TryTurn and AwaitTurn pace the entries that AppendFor never holds back, a progress or a disconnect
// of about this cost. A connection takes its turn first, and only then makes the entry, so that the
// entry is up to date and no lock is held meanwhile. TryTurn reports whether the turn is now.
func (l *Log) TryTurn(writer *fair.Account, cost int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tryTurn(writer, cost)
}

// AwaitTurn returns at the writer's turn, or when ctx ends. The writer is nil if no client waits for
// the entry. All such entries share a few accounts.
func (l *Log) AwaitTurn(ctx context.Context, writer *fair.Account, cost int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if writer == nil {
		writer = l.backgroundAccounts.next()
	}
	if ctx.Err() == nil && !l.tryTurn(writer, cost) && l.awaitTurn(ctx, writer, cost) == nil {
		l.wakeNextWriter()
	}
}

// Pacing is how the log's writers and its window stand now.
func (l *Log) Pacing() stats.Pacing {
	l.mu.Lock()
	defer l.mu.Unlock()
	return stats.Pacing{Writers: l.waiting.Len(), Window: meter.Queue{Depth: l.window.Used(), Limit: l.window.Size()}}
}
