package originlog

import (
	"errors"
	"fmt"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

// fullDiskPause is how long a write waits before it looks for space again.
const fullDiskPause = 200 * time.Millisecond

// runWriter is the log's one writer. Whatever gathers during an fsync shares the next.
func (l *Log) runWriter(fail func(error)) {
	d := l.disk
	var err error
	for closed := false; !closed && err == nil; {
		<-d.work
		l.mu.Lock()
		queue, size := l.queue, int64(frameHeaderSize+l.queueBytes)
		if len(queue) > 0 {
			d.used.Add(size) // under the lock, or an append would find these bytes counted nowhere
		}
		l.queue, l.queueBytes, closed = nil, 0, l.closed
		l.capacityChanged.Notify()
		l.mu.Unlock()
		if len(queue) > 0 {
			err = l.commitFrame(queue, size)
		}
		if err == nil {
			err = l.trim()
		}
	}
	if fsutil.IsFull(err) {
		d.logger.Warn("the disk is full, so the origin log ends without its last entries, which were not acknowledged", "dir", d.dir)
		err = nil
	}
	if err = errors.Join(err, d.closeSegment()); err == nil {
		l.markEnd()
	} else {
		// After a failed fsync nobody knows what the file holds, so nothing more is acknowledged.
		fail(fmt.Errorf("write the origin log in %s: %w", d.dir, err))
	}
	d.closeWitness()
	l.mu.Lock()
	d.finished = true
	l.mu.Unlock()
	l.shippable.Raise()
}

// markEnd begins an empty segment, whose name says how long the log is. No damage to the
// rest can then pass for a torn tail. If that fails, the log is as after a crash.
func (l *Log) markEnd() {
	if d := l.disk; d.durable > 0 && l.startSegment(d.durable+1) == nil {
		_ = d.closeSegment()
	}
}

func (l *Log) commitFrame(queue []entry.Batch, size int64) error {
	d := l.disk
	if err := l.retryWhileFull(queue); err != nil {
		d.used.Add(-size)
		return err
	}
	last := queue[len(queue)-1].Last()
	d.noteDurable(last)
	l.mu.Lock()
	newest := &d.held[len(d.held)-1]
	d.durable, d.written = last, d.written+size-frameHeaderSize
	newest.last, newest.bytes = d.durable, newest.bytes+size
	due := l.untilSync.take(d.durable)
	d.durableChanged.Notify()
	l.mu.Unlock()
	l.shippable.Raise()
	for _, w := range due {
		w.answer(&l.meters.Ack)
	}
	if newest.bytes >= d.segmentBytes() {
		return d.closeSegment()
	}
	return nil
}

// retryWhileFull waits out a full disk, until the log is closed.
func (l *Log) retryWhileFull(queue []entry.Batch) error {
	defer l.meters.Sync.Since(time.Now())
	defer l.disk.writeIsBlocked.Store(false)
	for {
		err := l.writeFrame(queue)
		if !fsutil.IsFull(err) || l.isClosed() {
			return err
		}
		l.disk.writeIsBlocked.Store(true)
		if err := l.trim(); err != nil {
			return err
		}
		time.Sleep(fullDiskPause)
	}
}

// writeFrame can be repeated: it writes the whole frame again, in the same place. A second
// fsync alone would prove nothing, since a failed one may leave the pages marked as clean.
func (l *Log) writeFrame(queue []entry.Batch) error {
	d := l.disk
	if d.file == nil {
		if err := l.startSegment(queue[0].First); err != nil {
			return err
		}
	}
	if _, err := d.file.WriteAt(encodeFrame(queue), d.held[len(d.held)-1].bytes); err != nil {
		return err
	}
	return d.file.SyncData()
}

// startSegment can be repeated too, so it takes nothing that it finds for durable.
func (l *Log) startSegment(first ident.Seq) error {
	d := l.disk
	if first == 1 {
		if err := d.fs.MkdirAll(d.dir, 0o700); err != nil {
			return err
		}
		if err := fsutil.SyncDir(d.fs, d.root); err != nil {
			return err
		}
	}
	file, err := d.fs.OpenReadWrite(d.segmentPath(first), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	if err := fsutil.SyncDir(d.fs, d.dir); err != nil {
		return errors.Join(err, file.Close())
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	d.file, d.held = file, append(d.held, segment{first: first})
	return nil
}

// closeSegment overlooks a late complaint about space: all that counts has been fsynced.
func (d *disk) closeSegment() error {
	if d.file == nil {
		return nil
	}
	err := d.file.Close()
	if d.file = nil; fsutil.IsFull(err) {
		return nil
	}
	return err
}
