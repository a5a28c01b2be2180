package originlog

import (
	"io"
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// Shippable is raised when Next may have more to give.
func (l *Log) Shippable() <-chan struct{} { return l.shippable }

// Next takes the next batch to ship: whatever has gathered, up to a batch's size.
// The batch is empty if nothing has, if the window is full, or if onlyFull is set and less than a
// batch has gathered. The error is io.EOF once the log is closed and all of it is taken.
func (l *Log) Next(onlyFull bool) (entry.Batch, error) {
	if l.disk != nil {
		return l.nextFromDisk(onlyFull)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case len(l.queue) == 0 && l.closed:
		return entry.Batch{}, io.EOF
	case len(l.queue) == 0, !l.mayShip(onlyFull, int64(l.queueBytes)):
		return entry.Batch{}, nil
	}
	batch, cost := l.queue[0], l.newestCost
	if len(l.queue) > 1 {
		cost = batch.Cost()
	}
	l.queue, l.queueBytes = slices.Delete(l.queue, 0, 1), l.queueBytes-len(batch.Body)
	l.gathered -= cost
	l.capacityChanged.Notify()
	l.noteShipped(batch.Last(), cost)
	return batch, nil
}

// nextFromDisk reads the batch back from the segments, so only durable entries are shipped.
func (l *Log) nextFromDisk(onlyFull bool) (entry.Batch, error) {
	d := l.disk
	l.mu.Lock()
	durable, durableBytes, finished := d.durable, d.durableBytes, d.finished
	mayShip, maxCost := l.mayShip(onlyFull, durableBytes-d.shippedBytes), l.window.BatchCost()+limits.SpareCost
	l.mu.Unlock()
	if d.shipping.next > durable && finished {
		return entry.Batch{}, io.EOF
	}
	if !mayShip {
		return entry.Batch{}, nil
	}
	batch, cost, err := d.shipping.batch(durable, maxCost)
	if d.shippedBytes += int64(len(batch.Body)); d.shipping.next > durable {
		d.shippedBytes = durableBytes // This corrects for missing entries, which read shorter than they were written.
	}
	if batch.Count == 0 {
		return batch, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case batch.Last() == l.last:
		l.gathered = 0
	case batch.Last() < durable: // Writers may add only half of what is shipped, so that a backlog shrinks.
		l.gathered = max(l.gathered-cost/2, 0)
	default:
		l.gathered = max(l.gathered-cost, 0)
	}
	l.noteShipped(batch.Last(), cost)
	return batch, nil
}

// mayShip ignores the window of a closed log, which may never be told what is applied.
func (l *Log) mayShip(onlyFull bool, unshippedBytes int64) bool {
	return (l.closed || l.window.Open()) && (!onlyFull || l.batchIsFull(unshippedBytes))
}

func (l *Log) batchIsFull(unshippedBytes int64) bool {
	return unshippedBytes >= limits.BatchBytes || l.gathered >= l.window.BatchCost()
}

func (l *Log) noteShipped(last ident.Seq, cost int) {
	now := time.Now()
	if last > l.applied {
		l.window.Sent(last, cost, now)
	}
	l.extendPacing(now, time.Duration(cost)*time.Second/keepingUpRate, maxPacedTime)
	l.wakeNextWriter()
}

// Applied tells the log that this node has applied its entries up to through, and
// which of them were fenced, in rising order. It acknowledges the others.
func (l *Log) Applied(through ident.Seq, fenced []ident.Seq) {
	l.mu.Lock()
	if through <= l.applied {
		l.mu.Unlock()
		return
	}
	l.applied, l.appendTimes = through, l.appendTimes.above(through)
	if through == l.last {
		l.appendTimes = l.appendTimes[:0]
	} else {
		l.shippable.Raise()
	}
	l.commitTimer.stop(through, &l.meters.Commit)
	l.window.Applied(through, time.Now())
	l.wakeNextWriter()
	l.capacityChanged.Notify()
	due := l.untilApply.take(through)
	l.mu.Unlock()
	acknowledgeAll(due, fenced, &l.meters.Ack)
}

// DropAcks drops the acknowledgements up to through that wait for apply, because this
// node will never learn whether those entries were fenced.
func (l *Log) DropAcks(through ident.Seq) {
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.untilApply.take(through))
}

// NoteLost reports whether a connection may be waiting for one of the entries that apply has recorded
// as lost. If so, the caller must end all connections.
func (l *Log) NoteLost(lost state.Ranges) bool {
	if len(lost) == 0 {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if lost[len(lost)-1].Last <= l.gapsHandledThrough {
		return false
	}
	l.gapsHandledThrough = l.last
	return true
}
