package originlog

import (
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/fsutil"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/wake"
)

// disk is the part of a Log that is in files.
type disk struct {
	files
	work    wake.Signal
	writing sync.WaitGroup
	file    vfs.File // the writer's
	reader  *reader  // the shipper's

	// Guarded by the Log's lock.
	segments  []segment
	bytes     int64
	durable   ident.Seq
	unshipped int64 // durable bytes that Next has not taken
	finished  bool  // closed, and nothing more will be written
}

type segment struct {
	first ident.Seq
	bytes int64
}

// trimmable never includes the last segment: it is being written, and after a
// restart it gives the clock this node's highest version.
func (d *disk) trimmable(applied ident.Seq) bool {
	return len(d.segments) > 1 && d.segments[1].first <= applied+1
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
	d := l.disk
	if d.file == nil || d.segments[len(d.segments)-1].bytes >= limits.OriginSegmentBytes {
		if err := l.startSegment(queue[0].First); err != nil {
			return err
		}
	}
	frame := encodeFrame(queue)
	size := int64(len(frame))
	if _, err := d.file.Write(frame); err != nil {
		return err
	}
	if err := d.file.SyncData(); err != nil {
		return err
	}

	l.mu.Lock()
	d.segments[len(d.segments)-1].bytes += size
	d.bytes += size
	d.unshipped += size - frameHeaderSize
	d.durable = queue[len(queue)-1].Last()
	due := l.untilSync.take(d.durable)
	l.mu.Unlock()
	l.shippable.Raise()
	for _, w := range due {
		w.acknowledge()
	}
	return nil
}

func (l *Log) startSegment(first ident.Seq) (err error) {
	d := l.disk
	if d.file == nil {
		err = fsutil.MkdirAll(d.fs, d.dir)
	} else {
		err, d.file = d.file.Close(), nil
	}
	if err != nil {
		return err
	}
	file, err := d.fs.Create(d.segmentPath(first), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	d.file = file
	l.mu.Lock()
	d.segments = append(d.segments, segment{first: first})
	l.mu.Unlock()
	return fsutil.SyncDir(d.fs, d.dir)
}

// trim removes applied segments one by one, so that a crash leaves no hole.
func (l *Log) trim() error {
	d := l.disk
	for {
		l.mu.Lock()
		if !d.trimmable(l.applied) {
			l.mu.Unlock()
			return nil
		}
		oldest := d.segments[0]
		d.segments, d.bytes = d.segments[1:], d.bytes-oldest.bytes
		l.room.Notify()
		l.mu.Unlock()
		if err := errors.Join(d.fs.Remove(d.segmentPath(oldest.first)), fsutil.SyncDir(d.fs, d.dir)); err != nil {
			return err
		}
	}
}

func (l *Log) nextFromDisk(onlyFull bool) (entry.Batch, error) {
	d := l.disk
	l.mu.Lock()
	durable, unshipped, finished := d.durable, d.unshipped, d.finished
	l.mu.Unlock()
	if unshipped == 0 && finished {
		return entry.Batch{}, io.EOF
	}
	if onlyFull && unshipped < limits.BatchBytes {
		return entry.Batch{}, nil
	}
	batch := entry.Batch{Origin: l.origin, First: d.reader.next}
	for d.reader.next <= durable && len(batch.Body) < limits.BatchBytes {
		encoded, err := d.reader.read()
		if err != nil {
			return entry.Batch{}, err
		}
		batch.Add(encoded)
	}
	l.mu.Lock()
	d.unshipped -= int64(len(batch.Body))
	l.mu.Unlock()
	return batch, nil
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
	d.reader.close()
	left := &Leftover{Origin: l.origin, Last: d.durable, files: d.files}
	if len(d.segments) > 0 {
		left.first = d.segments[0].first
	}
	return left
}
