// Package originlog is a node's own append-only log: where an entry gets its seq
// and version, and waits to be shipped.
//
// A log is in memory or on disk. In memory, nothing is acknowledged before it is
// applied. On disk, a publish that does not await the quorum is acknowledged
// once it is fsynced, and the log outlives the process.
package originlog

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/inflight"
)

// ErrClosed refuses an append to a log whose origin has ended.
var ErrClosed = errors.New("the origin log is closed")

// Log takes appends from any goroutine, and has one shipper.
type Log struct {
	origin ident.Origin
	clock  *ident.Clock
	disk   *disk // nil in memory
	meters *stats.Origin
	// shippable is raised when Next may have more to give.
	shippable wake.Signal

	mu      sync.Mutex
	last    ident.Seq
	applied ident.Seq
	// gapsHandledThrough is the last entry of the connections that a gap has ended.
	gapsHandledThrough ident.Seq
	// queue is the entries that are neither shipped nor written.
	queue      []entry.Batch
	queueBytes int
	// lastSize is that of the newest batch, which the next is likely to have too. lastCost is its cost.
	lastSize        int
	lastCost        int
	encoded         []byte
	untilApply      waiters
	untilSync       waiters
	appendTimes     timeline
	commitTimer     commitTimer
	capacityChanged wake.Broadcast
	closed          bool
	window          *inflight.Window
	admission
}

// InMemory returns an empty log that is kept in memory.
func InMemory(origin ident.Origin, clock *ident.Clock) *Log {
	return &Log{origin: origin, clock: clock, meters: new(stats.Origin), shippable: wake.NewSignal(), window: inflight.New()}
}

// WithMeters comes before the first Append. A node's logs share their meters.
func (l *Log) WithMeters(meters *stats.Origin) *Log {
	l.meters = meters
	return l
}

// Origin is the log's author.
func (l *Log) Origin() ident.Origin { return l.origin }

// Append is AppendFor for a writer that has only this one entry.
func (l *Log) Append(ctx context.Context, e entry.Entry, acknowledge func()) error {
	return l.AppendFor(ctx, new(fair.Account), e, acknowledge)
}

// AppendFor stamps e and adds it. acknowledge, if not nil, is called once the entry
// may be acknowledged, in append order; it is never called if the entry is
// fenced or its fate is unknown, and may not be once ctx has ended. It must not block.
//
// AppendFor waits for the writer's turn. It also waits while the log is full, and fails with the cause
// if one on disk stays so. That spares progress, disconnects and wills: a connection has one of each
// at most, and must always be able to end. The writer is nil for an entry that sets up a new connection.
func (l *Log) AppendFor(ctx context.Context, writer *fair.Account, e entry.Entry, acknowledge func()) error {
	return l.add(ctx, writer, e, acknowledge, isSentOnce(e, acknowledge))
}

// isSentOnce reports whether e is a publish that its client will not send again. When its connection
// ends, such a publish is appended without a turn if the log has room. To wait on would keep the
// reader from the acknowledgements and the DISCONNECT that follow it.
func isSentOnce(e entry.Entry, acknowledge func()) bool {
	p, ok := e.Op.(*entry.Publish)
	return ok && p.QoS == 0 && !p.Confirm && acknowledge == nil
}

// add is AppendFor. sentOnce says that e is such a publish, or a part of one.
func (l *Log) add(ctx context.Context, writer *fair.Account, e entry.Entry, acknowledge func(), sentOnce bool) error {
	waiting, mayWait := &l.untilApply, true
	// A payload that is begun may pass the limit on disk, since its pieces cannot be trimmed until it is whole.
	begun := false
	switch op := e.Op.(type) {
	case *entry.Progress, *entry.Disconnect:
		mayWait = false
	case *entry.Noop:
		mayWait = acknowledge != nil
	case *entry.Publish:
		if mayWait = op.WillOf == nil; l.disk != nil && !op.AwaitsQuorum {
			waiting = &l.untilSync
		}
	case *entry.Piece:
		mayWait, begun = op.Size > 0, op.Offset > 0
	case *entry.Assemble:
		if begun = true; l.disk != nil && !op.Publish.AwaitsQuorum {
			waiting = &l.untilSync
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.wakeNextWriter()
	if writer == nil {
		writer = l.connectAccounts.next()
	}
	cost := l.encode(e)
	if passes := !mayWait || l.tryTurn(writer, cost); !passes || mayWait && l.isFull(begun) {
		if !passes {
			if err := l.awaitTurn(ctx, writer, cost); err != nil && !sentOnce {
				return err
			}
		}
		err := l.awaitCapacity(ctx, begun)
		if mustFinish := sentOnce && begun && ctx.Err() != nil; err != nil && !mustFinish {
			return err
		}
		l.encode(e) // Others have appended meanwhile.
	}
	if l.closed {
		return ErrClosed
	}
	l.last++
	l.enqueue(cost)
	if acknowledge != nil {
		waiting.add(waiter{seq: l.last, acknowledge: acknowledge, cancelled: ctx.Done()}, l.queue[len(l.queue)-1].First)
	}
	if l.disk != nil {
		l.disk.work.Raise()
	} else {
		l.shippable.Raise()
	}
	return nil
}

// AppendOwn adds a will or a pulse of the node's own accord, which never waits.
func (l *Log) AppendOwn(client string, op entry.Op) error {
	return l.Append(context.Background(), entry.Entry{Client: client, Epoch: ident.Epoch{Version: l.clock.Next()}, Op: op}, nil)
}

// awaitCapacity lets go of the lock while it waits.
func (l *Log) awaitCapacity(ctx context.Context, begun bool) (err error) {
	for first := true; err == nil && !l.closed && l.isFull(begun); first = false {
		if first {
			l.meters.Waits.Add(1)
			l.wakeNextWriter()
		}
		room := l.capacityChanged.Changed()
		if l.mu.Unlock(); l.disk != nil && (!begun || l.disk.writeIsBlocked.Load()) {
			err = l.disk.Problem()
		}
		if err == nil {
			select {
			case <-room:
			case <-ctx.Done():
				err = context.Cause(ctx)
			}
		}
		l.mu.Lock()
	}
	return err
}

func (l *Log) isFull(begun bool) bool {
	if l.queueBytes >= limits.UnshippedBytes {
		return true
	}
	if l.disk != nil {
		return !begun && l.disk.isFull(l.queueBytes)
	}
	return l.last-l.applied >= limits.UnappliedEntries
}

// encode stamps e and leaves it in l.encoded. That is done under the lock, so that versions rise with seqs.
func (l *Log) encode(e entry.Entry) (cost int) {
	e.Version = l.clock.Next()
	l.encoded = e.Append(l.encoded[:0])
	return entry.Cost(l.encoded)
}

// enqueue adds l.encoded as the entry l.last.
func (l *Log) enqueue(cost int) {
	n := len(l.queue)
	if n == 0 || len(l.queue[n-1].Body)+len(l.encoded) > limits.BatchBytes || l.lastCost >= l.window.BatchCost()+limits.SpareCost {
		l.lastCost = 0
		l.queue = append(l.queue, entry.Batch{Origin: l.origin, First: l.last, Body: make([]byte, 0, min(l.lastSize, limits.BatchBytes))})
		now := time.Now()
		l.appendTimes.add(l.last, now)
		l.commitTimer.start(l.last, now)
		if l.last == l.applied+1 {
			l.paceFor(now, firstPacedTime, firstPacedTime)
		}
	}
	l.lastCost, l.gathered = l.lastCost+cost, l.gathered+cost
	batch := &l.queue[len(l.queue)-1]
	before := len(batch.Body)
	if need := binary.MaxVarintLen32 + len(l.encoded); before+need > cap(batch.Body) {
		batch.Body = slices.Grow(batch.Body, max(need, min(before, limits.BatchBytes-before))) // append would grow it by quarters
	}
	batch.Add(l.encoded)
	l.queueBytes, l.lastSize = l.queueBytes+len(batch.Body)-before, len(batch.Body)
	if cap(l.encoded) > limits.BatchBytes {
		l.encoded = nil
	}
}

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
	case len(l.queue) == 0, !l.mayShip(onlyFull, l.queueBytes):
		return entry.Batch{}, nil
	}
	batch, cost := l.queue[0], l.lastCost
	if len(l.queue) > 1 {
		cost = batch.Cost()
	}
	l.queue, l.queueBytes = slices.Delete(l.queue, 0, 1), l.queueBytes-len(batch.Body)
	l.gathered -= cost
	l.capacityChanged.Notify()
	l.shipped(batch.Last(), cost)
	return batch, nil
}

// mayShip ignores the window of a closed log, which may never be told what is applied.
func (l *Log) mayShip(onlyFull bool, unshippedBytes int) bool {
	isFull := unshippedBytes >= limits.BatchBytes || l.gathered >= l.window.BatchCost()
	return (l.closed || l.window.Open()) && (isFull || !onlyFull)
}

func (l *Log) shipped(last ident.Seq, cost int) {
	now := time.Now()
	if last > l.applied {
		l.window.Sent(last, cost, now)
	}
	l.paceFor(now, time.Duration(cost)*time.Second/keepingUpRate, maxPacedTime)
	l.wakeNextWriter()
}

// Applied tells the log that this node has applied its entries up to mark, and
// which of them were fenced, in rising order. It acknowledges the others.
func (l *Log) Applied(mark ident.Seq, fenced []ident.Seq) {
	l.mu.Lock()
	if mark <= l.applied {
		l.mu.Unlock()
		return
	}
	if l.applied, l.appendTimes = mark, l.appendTimes.above(mark); mark == l.last {
		l.appendTimes = l.appendTimes[:0]
	}
	l.commitTimer.stop(mark, &l.meters.Commit)
	l.window.Applied(mark, time.Now())
	l.wakeNextWriter()
	due := l.untilApply.take(mark)
	if l.capacityChanged.Notify(); mark < l.last {
		l.shippable.Raise()
	}
	l.mu.Unlock()
	for _, w := range due {
		if _, dropped := slices.BinarySearch(fenced, w.seq); !dropped {
			w.answer(&l.meters.Ack)
		}
	}
}

// Abandon gives up on the acknowledgements up to mark that wait for apply, because this
// node will not see those entries' verdicts.
func (l *Log) Abandon(mark ident.Seq) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.untilApply.take(mark)
}

// Forsake is told of the log's gaps. It reports whether a connection may be waiting for an
// entry in them, and takes it that all connections are then ended.
func (l *Log) Forsake(lost state.Ranges) bool {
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

// Marks returns the seq of the last entry, and of the last that is applied.
func (l *Log) Marks() (last, applied ident.Seq) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.last, l.applied
}

// Queued is the bytes of the entries that are neither shipped nor written.
func (l *Log) Queued() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.queueBytes
}

// Since is about when the oldest entry that is not applied was taken, or zero if there is none.
func (l *Log) Since() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.appendTimes.start()
}

func (l *Log) isClosed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.closed
}

// Close refuses further appends. What was appended can still be shipped.
func (l *Log) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.wakeNextWriter()
	l.capacityChanged.Notify()
	l.shippable.Raise()
	if l.disk != nil {
		l.disk.work.Raise()
	}
}
