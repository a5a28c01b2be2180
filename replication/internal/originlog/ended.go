package originlog

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

// Ended is the log of an origin that has ended.
type Ended struct {
	Origin ident.Origin
	// Last is the seq of its last entry.
	Last ident.Seq

	files       // zero if the log was in memory
	first       ident.Seq
	bytes       int64
	appendTimes timeline
}

// check finds the log's end, reports its gaps, and moves the clock past it.
func (l *Ended) check(applied ident.Seq) error {
	firsts, err := l.segments()
	if err != nil {
		return err
	}
	witnessed, err := l.readDurable()
	if err != nil || len(firsts) == 0 && witnessed == 0 {
		return err
	}
	for _, first := range firsts {
		info, err := l.fs.Stat(l.segmentPath(first))
		if err != nil {
			return err
		}
		l.bytes += info.Size()
	}
	if l.first = witnessed + 1; len(firsts) > 0 {
		if err := l.findEnd(firsts[len(firsts)-1], witnessed); err != nil {
			return err
		}
		l.first = firsts[0]
	}
	l.Last = max(l.Last, witnessed)
	return l.each(&Cursor{files: l.files, next: min(l.first, applied+1), report: l.reportGap}, func(seq ident.Seq, encoded []byte) error {
		e, err := entry.Decode(encoded, l.Origin.Incarnation)
		if err != nil {
			return fmt.Errorf("seq %d of the origin log in %s is from a newer release: %w", seq, l.dir, err)
		}
		if e.Version != 0 {
			l.clock.Observe(e.Version)
			l.appendTimes.add(seq, e.Version.Time())
		}
		return nil
	})
}

// findEnd tells damage from a torn tail: a frame is begun only after the one before it is
// fsynced, so a bad frame is torn only if no other follows and it was not witnessed.
func (l *Ended) findEnd(segment, witnessed ident.Seq) error {
	path := l.segmentPath(segment)
	rest, err := fsutil.ReadFile(l.fs, path)
	for l.Last = segment - 1; err == nil && len(rest) > 0; {
		if body, bad := readFrame(bytes.NewReader(rest), l.Origin.Incarnation, l.Last+1); bad == nil {
			for l.Last = range (entry.Batch{First: l.Last + 1, Body: body}).Entries() {
				continue
			}
			rest = rest[frameHeaderSize+len(body):]
		} else if offset, header, ok := findFrame(rest, l.Origin.Incarnation, l.Last+1); ok {
			rest, l.Last = rest[offset:], header.first-1
		} else if l.Last < witnessed {
			break
		} else {
			l.logger.Warn("the origin log ends in an unfinished write, which is left out", "file", path, "bytes", len(rest))
			break
		}
	}
	return err
}

// Each visits the entries above a mark, in order, until visit fails.
func (l *Ended) Each(mark ident.Seq, visit func(seq ident.Seq, encoded []byte) error) error {
	if l.first == 0 {
		return nil
	}
	return l.each(&Cursor{files: l.files, next: mark + 1}, visit)
}

func (l *Ended) each(c *Cursor, visit func(ident.Seq, []byte) error) error {
	defer c.Close()
	for seq := c.next; seq <= l.Last; seq++ {
		encoded, err := c.read(l.Last)
		if err == nil {
			err = visit(seq, encoded)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Since is about when the first entry above mark was written, or zero if there is none.
func (l *Ended) Since(mark ident.Seq) time.Time {
	if mark >= l.Last {
		return time.Time{}
	}
	return l.appendTimes.above(mark).start()
}

// Remove deletes the log, all or nothing.
func (l *Ended) Remove() error {
	if l.Dir == nil {
		return nil
	}
	if l.first != 0 {
		if err := fsutil.Rename(l.fs, l.dir, l.dir+removedExt); err != nil {
			return err
		}
	}
	l.free(l.bytes)
	l.first, l.bytes = 0, 0
	return errors.Join(l.fs.RemoveAll(l.dir), l.fs.RemoveAll(l.dir+removedExt))
}
