package originlog

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// fullDiskPause is how long a write that has found the disk full waits before it tries again.
const fullDiskPause = 200 * time.Millisecond

// disk is the part of a Log that only a log on disk has.
type disk struct {
	files
	// work wakes runWriter, which alone changes the files and uses durableFile.
	work        wake.Signal
	writer      sync.WaitGroup
	durableFile vfs.File
	// shipping is the cursor of Next, and shippedBytes counts the bytes of the entries that it has read.
	shipping     *Cursor
	shippedBytes int64

	// The Log's lock guards the rest. full has the complete segments, and the next frame goes into current.
	full           []extent
	current        extent
	durable        ident.Seq
	durableChanged wake.Broadcast
	// durableBytes counts the bytes of the entries up to durable.
	durableBytes int64
	trimThrough  ident.Seq
	finished     bool // runWriter has ended
}

// extent is the entries of one segment, and its size.
type extent struct {
	first, last ident.Seq
	bytes       int64
}

// runWriter writes the queue until the log is closed. What is appended during one fsync shares the next.
func (l *Log) runWriter(fail func(error)) {
	d := l.disk
	var err error
	for closed := false; !closed && err == nil; {
		<-d.work
		l.mu.Lock()
		batches, size := l.queue, int64(frameHeaderSize+l.queueBytes)
		if len(batches) > 0 {
			d.used.Add(size) // This is under the lock, so that an append always finds these bytes counted.
		}
		l.queue, l.queueBytes, closed = nil, 0, l.closed
		l.capacityChanged.Notify()
		l.mu.Unlock()
		if len(batches) > 0 {
			err = l.commitFrame(batches, size)
		}
		if err == nil {
			err = l.trim()
		}
	}
	if fsutil.IsFull(err) {
		d.logger.Warn("the disk is full, so the origin log ends without its last entries, which were not acknowledged", "dir", d.segments.Dir)
		err = nil
	}
	if err = errors.Join(err, d.closeSegment()); err != nil {
		// After a failed fsync nobody knows what the file holds, so nothing more is acknowledged.
		fail(fmt.Errorf("write the origin log in %s: %w", d.segments.Dir, err))
	} else if d.durable > 0 {
		// The name of an empty last segment says how long the log is, so that no damage can pass for
		// a torn write. If this fails, the log is as after a crash.
		_, _ = d.segments.Writable(d.durable + 1)
		_, _ = d.segments.Sync(), d.segments.Close()
	}
	if d.durableFile != nil {
		_ = d.durableFile.Close()
	}
	l.mu.Lock()
	d.finished = true
	l.mu.Unlock()
	l.shippable.Raise()
}

// commitFrame makes the batches durable as one frame of this size, and then acknowledges their entries.
func (l *Log) commitFrame(batches []entry.Batch, size int64) error {
	d := l.disk
	if err := l.retryWhileFull(batches); err != nil {
		d.used.Add(-size)
		return err
	}
	last := batches[len(batches)-1].Last()
	d.noteDurable(last)
	l.mu.Lock()
	d.durable, d.durableBytes = last, d.durableBytes+size-frameHeaderSize
	d.current.last, d.current.bytes = last, d.current.bytes+size
	// A low limit makes the segments smaller, so that there are enough of them to trim.
	rolls := d.current.bytes >= min(limits.OriginSegmentBytes, d.limit/8)
	if rolls {
		d.full, d.current = append(d.full, d.current), extent{first: last + 1}
	}
	due := l.untilSync.take(last)
	d.durableChanged.Notify()
	l.mu.Unlock()
	l.shippable.Raise()
	acknowledgeAll(due, nil, &l.meters.Ack)
	if rolls {
		return d.closeSegment()
	}
	return nil
}

// retryWhileFull writes a frame. While the disk is full it trims and tries again, until the log is closed.
func (l *Log) retryWhileFull(batches []entry.Batch) error {
	defer l.meters.Sync.Since(time.Now())
	defer l.disk.writeIsBlocked.Store(false)
	for {
		err := l.disk.writeFrame(batches)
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

// writeFrame can be repeated after any error, since it writes the whole frame again in the same place.
func (d *disk) writeFrame(batches []entry.Batch) error {
	if d.durable == 0 { // The directory may exist from a failed attempt, but not be durable.
		if err := d.fs.MkdirAll(d.segments.Dir, 0o700); err != nil {
			return err
		}
		if err := fsutil.SyncDir(d.fs, d.root); err != nil {
			return err
		}
	}
	file, err := d.segments.Writable(d.current.first)
	if err != nil {
		return err
	}
	if _, err := file.Data.WriteAt(encodeFrame(batches), d.current.bytes); err != nil {
		return err
	}
	return d.segments.Sync()
}

// noteDurable updates the durable file. It ignores errors, after which that file only claims less.
func (d *disk) noteDurable(last ident.Seq) {
	if d.durableFile == nil {
		file, err := d.fs.OpenReadWrite(d.durablePath(), vfs.WriteCategoryUnspecified)
		if err != nil {
			return
		}
		d.durableFile = file
	}
	_, _ = d.durableFile.WriteAt(encodeFrame([]entry.Batch{{Origin: d.origin, First: last + 1}}), 0)
}

// closeSegment ignores a full disk, because all that was acknowledged has been fsynced.
func (d *disk) closeSegment() error {
	if err := d.segments.Close(); !fsutil.IsFull(err) {
		return err
	}
	return nil
}

// Durable returns the last entry on disk, and a channel that closes when there are more.
func (l *Log) Durable() (ident.Seq, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.disk.durable, l.disk.durableChanged.Changed()
}

// CanTrim reports whether Trim would free a segment.
func (l *Log) CanTrim(through ident.Seq) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.disk.canTrim(through)
}

func (d *disk) canTrim(through ident.Seq) bool {
	return d != nil && len(d.full) > 0 && d.full[0].last <= through
}

// Trim lets a log on disk drop the entries up to through. The store must have flushed them, since from
// then on only the store moves the clock past them at a start. Trim also makes the writers that wait
// for capacity check again.
func (l *Log) Trim(through ident.Seq) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.capacityChanged.Notify()
	if l.disk.canTrim(through) {
		l.disk.trimThrough = through
		l.disk.work.Raise()
	}
}

// trim removes the segments that Trim has allowed. It syncs each removal, so that a crash leaves no hole.
func (l *Log) trim() error {
	d := l.disk
	l.mu.Lock()
	through := d.trimThrough
	l.mu.Unlock()
	for d.canTrim(through) {
		err := d.segments.Remove(d.full[0].first)
		if err == nil {
			err = fsutil.SyncDir(d.fs, d.segments.Dir)
		}
		if fsutil.IsFull(err) {
			return nil // runWriter tries again when it is next woken.
		} else if err != nil {
			return err
		}
		d.release(d.full[0].bytes)
		l.mu.Lock()
		d.full = d.full[1:]
		l.capacityChanged.Notify()
		l.mu.Unlock()
	}
	return nil
}
