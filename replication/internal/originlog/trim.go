package originlog

import (
	"errors"
	"io/fs"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

// canTrim reports whether the oldest segment is complete and ends at or below mark.
func (d *disk) canTrim(mark ident.Seq) bool {
	return len(d.held) > 0 && d.held[0].bytes >= d.segmentBytes() && d.held[0].last <= mark
}

// CanTrim reports whether Trim would free anything at mark.
func (l *Log) CanTrim(mark ident.Seq) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.disk != nil && l.disk.canTrim(mark)
}

// Trim lets a log on disk drop the entries up to mark, which the store must have flushed: it
// is then what moves the clock past them at a start. It also has those who wait for room look again.
func (l *Log) Trim(mark ident.Seq) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.capacityChanged.Notify(); l.disk != nil && l.disk.canTrim(mark) {
		l.disk.trimThrough = mark
		l.disk.work.Raise()
	}
}

// trim removes segments one by one, so that a crash leaves no hole.
func (l *Log) trim() error {
	d := l.disk
	for d.canTrim(l.dispensable()) {
		oldest := d.held[0]
		err := d.fs.Remove(d.segmentPath(oldest.first))
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			err = fsutil.SyncDir(d.fs, d.dir)
		}
		if fsutil.IsFull(err) {
			return nil // the next Trim tries again
		} else if err != nil {
			return err
		}
		d.free(oldest.bytes)
		l.mu.Lock()
		d.held = d.held[1:]
		l.capacityChanged.Notify()
		l.mu.Unlock()
	}
	return nil
}

func (l *Log) dispensable() ident.Seq {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.disk.trimThrough
}
