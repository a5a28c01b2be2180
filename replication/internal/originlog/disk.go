package originlog

import (
	"io"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// disk is the part of a Log that is in files.
type disk struct {
	files
	work        wake.Signal
	writing     sync.WaitGroup
	file        vfs.File // the writer's
	durableFile vfs.File // the writer's
	reader      *Cursor  // the shipper's

	// Guarded by the Log's lock.
	held           []segment
	durable        ident.Seq
	durableChanged wake.Broadcast
	// trimThrough is how far the log may be trimmed.
	trimThrough ident.Seq
	// written and taken count the bytes of entries, and those that Next has had.
	written, taken int64
	finished       bool // closed, and nothing more will be written
}

type segment struct {
	first, last ident.Seq
	bytes       int64
}

// Follow returns a reader of a log on disk, for the entries above mark.
func (l *Log) Follow(mark ident.Seq) *Cursor {
	return &Cursor{files: l.disk.files, next: mark + 1, report: l.disk.reportGap}
}

// Durable is the last entry on disk, and a channel that closes when there are more.
func (l *Log) Durable() (ident.Seq, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.disk.durable, l.disk.durableChanged.Changed()
}

func (l *Log) nextFromDisk(onlyFull bool) (entry.Batch, error) {
	d := l.disk
	l.mu.Lock()
	durable, written, finished := d.durable, d.written, d.finished
	mayShip, mostCost := l.mayShip(onlyFull, int(min(written-d.taken, limits.BatchBytes))), l.window.BatchCost()+limits.SpareCost
	l.mu.Unlock()
	if d.reader.next > durable && finished {
		return entry.Batch{}, io.EOF
	}
	if !mayShip {
		return entry.Batch{}, nil
	}
	batch, cost, err := d.reader.batch(durable, mostCost)
	if d.taken += int64(len(batch.Body)); d.reader.next > durable {
		d.taken = written // missing entries have another size
	}
	if batch.Count == 0 {
		return batch, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case batch.Last() == l.last:
		l.gathered = 0
	case batch.Last() < durable: // Writers get half of what is shipped, so that a backlog shrinks.
		l.gathered = max(l.gathered-cost/2, 0)
	default:
		l.gathered = max(l.gathered-cost, 0)
	}
	l.shipped(batch.Last(), cost)
	return batch, nil
}

// End closes the log, waits for its last write, and returns what is left of it.
func (l *Log) End() *Ended {
	l.Close()
	d := l.disk
	if d == nil {
		last, _ := l.Marks()
		return &Ended{Origin: l.origin, Last: last}
	}
	d.writing.Wait()
	left := &Ended{Origin: l.origin, Last: d.durable, files: d.files}
	for _, s := range d.held {
		left.first, left.bytes = d.held[0].first, left.bytes+s.bytes
	}
	return left
}

// Retire is End for the shipper, which must not call Next afterwards.
func (l *Log) Retire() *Ended {
	if l.disk != nil {
		l.disk.reader.Close()
	}
	return l.End()
}
