// Package originlog is a node's own append-only log: where an entry gets its seq and version, and
// waits to be shipped to the leader.
//
// Under --ack quorum a log is in memory, and nothing is acknowledged before this node has applied it.
// Under --ack local it is on disk, and a publish that does not await the quorum is acknowledged once it
// is fsynced. Such a log outlives the process, and is trimmed once the store has flushed its entries.
//
// Follow an entry through the files in this order:
//
//   - append.go encodes it into a queue of batches. Before that, admission.go may make its writer wait
//     for a turn, and pieces.go may split a large payload.
//   - writer.go, for a log on disk, writes the queue to segments, in the format of frame.go.
//   - ship.go hands the next batch to the shipper, from the queue or through a cursor on the segments.
//     Once the batch is applied, it calls the acknowledgements that waiters.go has kept.
//
// dir.go has the directory of all of a node's logs and their limit, and ended.go what a restart finds there.
package originlog

import (
	"errors"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/inflight"
)

// ErrClosed refuses an append to a log whose origin has ended.
var ErrClosed = errors.New("the origin log is closed")

// Log takes appends from any goroutine, and has one shipper.
type Log struct {
	origin    ident.Origin
	clock     *ident.Clock
	disk      *disk // nil if the log is in memory
	meters    *stats.Origin
	shippable wake.Signal

	mu sync.Mutex
	// last is the newest entry, and applied the newest that this node has applied.
	last, applied ident.Seq
	closed        bool
	clockReadAt   time.Time
	// gapsHandledThrough is the newest entry of the connections that were ended because of a gap.
	gapsHandledThrough ident.Seq

	// queue has the entries that are neither shipped nor written. newestCost is the cost of its last batch.
	queue                  []entry.Batch
	queueBytes, newestCost int
	encoder                encoder
	capacityChanged        wake.Broadcast
	window                 *inflight.Window
	admission

	// untilApply and untilSync have the acknowledgements that wait for apply, and for the local fsync.
	untilApply, untilSync waiters
	appendTimes           timeline
	commitTimer           commitTimer
}

// InMemory returns an empty log that is kept in memory.
func InMemory(origin ident.Origin, clock *ident.Clock) *Log {
	return &Log{origin: origin, clock: clock, meters: new(stats.Origin), shippable: wake.NewSignal(), window: inflight.New()}
}

// WithMeters makes the log count in meters that a node's logs share. It must come before the first append.
func (l *Log) WithMeters(meters *stats.Origin) *Log {
	l.meters = meters
	return l
}

// Origin is the run of the node that writes the log.
func (l *Log) Origin() ident.Origin { return l.origin }

// Seqs returns the seq of the last entry, and of the last that is applied.
func (l *Log) Seqs() (last, applied ident.Seq) {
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

// OldestUnapplied is about when the oldest unapplied entry was appended, or zero if there is none.
func (l *Log) OldestUnapplied() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.appendTimes.start()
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

func (l *Log) isClosed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.closed
}
