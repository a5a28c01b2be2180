package originlog

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/fsutil"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/wake"
)

// fullDiskPause is how long a write waits before it looks for space again.
const fullDiskPause = 200 * time.Millisecond

// disk is the part of a Log that is in files.
type disk struct {
	files
	work    wake.Signal
	writing sync.WaitGroup
	file    vfs.File // the writer's
	reader  *Cursor  // the shipper's

	// Guarded by the Log's lock.
	held    []segment
	durable ident.Seq
	grown   wake.Broadcast
	// dispensable is how far the log may be trimmed.
	dispensable ident.Seq
	// written and taken count the bytes of entries, and those that Next has had.
	written, taken int64
	finished       bool // closed, and nothing more will be written
}

type segment struct {
	first, last ident.Seq
	bytes       int64
}

// spent reports whether the oldest segment is complete and ends at or below mark.
func (d *disk) spent(mark ident.Seq) bool {
	return len(d.held) > 0 && d.held[0].bytes >= d.segmentBytes() && d.held[0].last <= mark
}

// write is the log's one writer. Whatever gathers during an fsync shares the next.
func (l *Log) write(fail func(error)) {
	d := l.disk
	var err error
	for closed := false; !closed && err == nil; {
		<-d.work
		l.mu.Lock()
		queue := l.queue
		l.queue, l.queueBytes, closed = nil, 0, l.closed
		l.room.Notify()
		l.mu.Unlock()
		if len(queue) > 0 {
			err = l.sync(queue)
		}
		if err == nil {
			err = l.trim()
		}
	}
	if err == nil && d.file != nil {
		// An empty frame shows that the one before it was whole, so damage there is not
		// taken for a torn tail. Without it the log is as after a crash.
		_ = l.writeFrame(encodeFrame([]entry.Batch{{Origin: l.origin, First: d.durable + 1}}), d.durable+1)
	}
	if d.file != nil {
		err = errors.Join(err, d.file.Close())
	}
	if err != nil {
		// After a failed fsync nobody knows what the file holds, so nothing more is acknowledged.
		fail(fmt.Errorf("write the origin log in %s: %w", d.dir, err))
	}
	l.mu.Lock()
	d.finished = true
	l.mu.Unlock()
	l.shippable.Raise()
}

func (l *Log) sync(queue []entry.Batch) error {
	d, frame := l.disk, encodeFrame(queue)
	size := int64(len(frame))
	d.used.Add(size)
	err := l.writeFrame(frame, queue[0].First)
	for ; errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT); err = l.writeFrame(encodeFrame(queue), queue[0].First) {
		d.stuck.Store(true)
		if trimErr := l.trim(); trimErr != nil || l.isClosed() {
			return errors.Join(err, trimErr)
		}
		time.Sleep(fullDiskPause)
	}
	if d.stuck.Store(false); err != nil {
		return err
	}

	l.mu.Lock()
	newest := &d.held[len(d.held)-1]
	d.durable, d.written = queue[len(queue)-1].Last(), d.written+size-frameHeaderSize
	newest.last, newest.bytes = d.durable, newest.bytes+size
	due := l.untilSync.take(d.durable)
	d.grown.Notify()
	l.mu.Unlock()
	l.shippable.Raise()
	for _, w := range due {
		w.acknowledge()
	}
	if newest.bytes >= d.segmentBytes() {
		err, d.file = d.file.Close(), nil
	}
	return err
}

// writeFrame can be repeated: it writes the whole frame again, in the same place.
func (l *Log) writeFrame(frame []byte, first ident.Seq) error {
	d := l.disk
	if d.file == nil {
		if err := l.startSegment(first); err != nil {
			return err
		}
	}
	if _, err := d.file.WriteAt(frame, d.held[len(d.held)-1].bytes); err != nil {
		return err
	}
	return d.file.SyncData()
}

func (l *Log) startSegment(first ident.Seq) error {
	d := l.disk
	if err := fsutil.MkdirAll(d.fs, d.dir); err != nil {
		return err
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

// Spent reports whether Trim would free anything at mark.
func (l *Log) Spent(mark ident.Seq) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.disk != nil && l.disk.spent(mark)
}

// Trim lets a log on disk drop the entries up to mark, which the store must have flushed: it
// is then what moves the clock past them at a start. It also has those who wait for room look again.
func (l *Log) Trim(mark ident.Seq) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.room.Notify(); l.disk != nil && l.disk.spent(mark) {
		l.disk.dispensable = mark
		l.disk.work.Raise()
	}
}

// trim removes segments one by one, so that a crash leaves no hole.
func (l *Log) trim() error {
	d := l.disk
	for d.spent(l.dispensable()) {
		oldest := d.held[0]
		if err := errors.Join(d.fs.Remove(d.segmentPath(oldest.first)), fsutil.SyncDir(d.fs, d.dir)); err != nil {
			return err
		}
		d.free(oldest.bytes)
		l.mu.Lock()
		d.held = d.held[1:]
		l.room.Notify()
		l.mu.Unlock()
	}
	return nil
}

func (l *Log) dispensable() ident.Seq {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.disk.dispensable
}

// Follow returns a reader of a log on disk, for the entries above mark.
func (l *Log) Follow(mark ident.Seq) *Cursor {
	return &Cursor{files: l.disk.files, next: mark + 1, report: l.disk.reportGap}
}

// Durable is the last entry on disk, and a channel that closes when there are more.
func (l *Log) Durable() (ident.Seq, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.disk.durable, l.disk.grown.Changed()
}

func (l *Log) nextFromDisk(onlyFull bool) (entry.Batch, error) {
	d := l.disk
	l.mu.Lock()
	durable, written, finished := d.durable, d.written, d.finished
	l.mu.Unlock()
	if d.reader.next > durable && finished {
		return entry.Batch{}, io.EOF
	}
	if onlyFull && written-d.taken < limits.BatchBytes {
		return entry.Batch{}, nil
	}
	batch, err := d.reader.Batch(durable)
	if d.taken += int64(len(batch.Body)); d.reader.next > durable {
		d.taken = written // missing entries have another size
	}
	return batch, err
}

// Retire closes the log, waits for its last write, and returns what is left of
// it. The shipper must not call Next afterwards.
func (l *Log) Retire() *Leftover {
	l.Close()
	d := l.disk
	if d == nil {
		last, _ := l.Marks()
		return &Leftover{Origin: l.origin, Last: last}
	}
	d.writing.Wait()
	d.reader.Close()
	left := &Leftover{Origin: l.origin, Last: d.durable, files: d.files}
	for _, s := range d.held {
		left.first, left.bytes = d.held[0].first, left.bytes+s.bytes
	}
	return left
}
