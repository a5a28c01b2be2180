package originlog

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

// Ended is the log of an origin that has ended, in this run or an earlier one. A restart never
// continues such a log: the node ships what is left of it, seals the origin, and removes the log.
type Ended struct {
	Origin ident.Origin
	// Last is the seq of its last entry.
	Last ident.Seq

	files       // zero if the log was in memory
	bytes       int64
	appendTimes timeline
}

// End closes the log, waits for its last write, and returns what is left of it.
func (l *Log) End() *Ended {
	l.Close()
	d := l.disk
	if d == nil {
		last, _ := l.Seqs()
		return &Ended{Origin: l.origin, Last: last}
	}
	d.writer.Wait()
	ended := &Ended{Origin: l.origin, Last: d.durable, files: d.files, bytes: d.current.bytes}
	for _, full := range d.full {
		ended.bytes += full.bytes
	}
	return ended
}

// EndShipping is End for the shipper. It also closes the cursor of Next, which must not be called again.
func (l *Log) EndShipping() *Ended {
	if l.disk != nil {
		l.disk.shipping.Close()
	}
	return l.End()
}

// load reads a log that an earlier run left. The entries up to applied may have been trimmed.
func (e *Ended) load(applied ident.Seq) error {
	others, err := e.segments.Load()
	if err != nil {
		return err
	}
	list := e.segments.List()
	if len(list) > 0 && list[0] == 0 { // Seqs start at 1.
		others = append(others, e.fs.PathBase(e.segments.Path(0)))
	}
	for _, name := range others {
		if strings.HasSuffix(name, naming.DataExt) {
			return fmt.Errorf("%s is not a segment of the origin log: move it away", e.fs.PathJoin(e.segments.Dir, name))
		}
	}
	content, err := fsutil.ReadFile(e.fs, e.durablePath())
	if next, ok := firstSeqOf(content, e.Origin.Incarnation); ok {
		e.Last = next - 1
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	first := min(e.Last, applied) + 1
	if len(list) > 0 {
		first = min(list[0], applied+1)
		if err := e.findEnd(list.Last()); err != nil {
			return err
		}
	}
	for _, number := range list {
		info, err := e.fs.Stat(e.segments.Path(number))
		if err != nil {
			return err
		}
		e.bytes += info.Size()
	}
	return e.each(&Cursor{files: e.files, next: first, logsGaps: true}, e.observe)
}

// findEnd raises e.Last, which the durable file has given, to the end of the newest segment. A frame is
// begun only after the one before it is fsynced. So a bad frame is a torn write, and is left out, only if
// no other frame follows it and the durable file does not cover it.
func (e *Ended) findEnd(newest ident.Seq) error {
	c, unreadable := &Cursor{files: e.files}, 0
	defer c.Close()
	err := c.open(newest)
	for err == nil && c.file != nil {
		for ; c.frame.More(); c.fileSeq++ {
			c.frame.Bytes()
		}
		unreadable, err = c.nextFrame()
	}
	if unreadable > 0 && c.fileSeq > e.Last {
		e.logger.Warn("the origin log ends in an unfinished write, which is left out", "file", e.segments.Path(newest), "bytes", unreadable)
	}
	e.Last = max(e.Last, c.fileSeq-1)
	return err
}

// observe moves the clock past an entry's version, and notes when the entry was appended.
func (e *Ended) observe(seq ident.Seq, encoded []byte) error {
	decoded, err := entry.Decode(encoded, e.Origin.Incarnation)
	if err != nil {
		return fmt.Errorf("seq %d of the origin log in %s is from a newer release: %w", seq, e.segments.Dir, err)
	}
	if decoded.Version != 0 { // A missing entry has none.
		e.clock.Observe(decoded.Version)
		e.appendTimes.add(seq, decoded.Version.Time())
	}
	return nil
}

// Each visits the entries above a seq, in order, until visit fails. A log that was in memory has none.
func (e *Ended) Each(after ident.Seq, visit func(seq ident.Seq, encoded []byte) error) error {
	if e.Dir == nil {
		return nil
	}
	return e.each(&Cursor{files: e.files, next: after + 1}, visit)
}

func (e *Ended) each(c *Cursor, visit func(ident.Seq, []byte) error) (err error) {
	defer c.Close()
	for seq := c.next; seq <= e.Last && err == nil; seq++ {
		var encoded []byte
		if encoded, err = c.read(e.Last); err == nil {
			err = visit(seq, encoded)
		}
	}
	return err
}

// OldestAbove is about when the first entry above a seq was appended, or zero if there is none.
func (e *Ended) OldestAbove(after ident.Seq) time.Time {
	if after >= e.Last {
		return time.Time{}
	}
	return e.appendTimes.above(after).start()
}

// Remove deletes the log. It renames the directory first, so that a crash cannot leave half a log.
func (e *Ended) Remove() error {
	if e.Dir == nil {
		return nil
	}
	dir := e.segments.Dir
	if e.Last > 0 { // An empty log may have no directory.
		if err := fsutil.Rename(e.fs, dir, dir+removedExt); err != nil {
			return err
		}
	}
	e.release(e.bytes)
	return errors.Join(e.fs.RemoveAll(dir), e.fs.RemoveAll(dir+removedExt))
}
