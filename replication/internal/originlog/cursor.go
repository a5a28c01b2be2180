package originlog

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/wire"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/segment"
)

var missing = entry.Entry{Op: new(entry.Missing)}.Append(nil)

// Cursor reads the entries of a log on disk, in order. An entry that damage has destroyed reads as
// entry.Missing, which keeps its seq. Apply records such an entry as lost, unless it has had the original.
type Cursor struct {
	files
	logsGaps bool
	// The cursor returns the seq next, and the files give fileSeq. If that is higher, the entries between are missing.
	next, fileSeq ident.Seq

	number ident.Seq                   // the segment that was opened last
	file   *segment.Segment[ident.Seq] // nil once that is closed
	offset int64                       // where its next frame starts
	frame  wire.Reader                 // the unread entries of the current frame
}

// CursorAfter returns a cursor for the entries above a seq. The log must be on disk.
func (l *Log) CursorAfter(after ident.Seq) *Cursor {
	return &Cursor{files: l.disk.files, next: after + 1, logsGaps: true}
}

// Batch returns the next entries, up to last, which must be durable. It is empty if there are no more.
func (c *Cursor) Batch(last ident.Seq) (entry.Batch, error) {
	batch, _, err := c.batch(last, math.MaxInt)
	return batch, err
}

// batch is Batch, but also stops once the batch has reached maxCost.
func (c *Cursor) batch(last ident.Seq, maxCost int) (_ entry.Batch, cost int, _ error) {
	batch := entry.Batch{Origin: c.origin, First: c.next}
	for c.next <= last && len(batch.Body) < limits.BatchBytes && cost < maxCost {
		encoded, err := c.read(last)
		if err != nil {
			return entry.Batch{}, 0, err
		}
		batch.Add(encoded)
		cost += entry.Cost(encoded)
	}
	return batch, cost, nil
}

// read returns the entry c.next, which must not be above last.
func (c *Cursor) read(last ident.Seq) (encoded []byte, err error) {
	encoded = missing
	for c.fileSeq <= c.next {
		switch {
		case c.frame.More():
			if inFile := c.frame.Bytes(); c.fileSeq == c.next {
				encoded = inFile
			}
			c.fileSeq++
			continue
		case c.file != nil:
			_, err = c.nextFrame()
		default:
			err = c.nextSegment(last)
		}
		if err != nil {
			return nil, fmt.Errorf("read seq %d of the origin log in %s: %w", c.next, c.segments.Dir, err)
		}
		if c.fileSeq > c.next && c.logsGaps {
			c.logger.Error("the origin log is damaged; these entries are lost unless they were shipped before, and /v1/origins will list the gap",
				"origin", c.origin.String(), "first", uint64(c.next), "last", uint64(c.fileSeq-1), "dir", c.segments.Dir)
		}
	}
	c.next++
	return encoded, nil
}

// nextFrame loads the frame that starts with c.fileSeq. If that frame is bad, it skips to the next
// sound header of a later frame. If there is none, it closes the file, and returns how many bytes were left.
func (c *Cursor) nextFrame() (unreadable int, _ error) {
	header := make([]byte, frameHeaderSize)
	n, err := c.file.Data.ReadAt(header, c.offset)
	if first, ok := firstSeqOf(header[:n], c.origin.Incarnation); ok && first == c.fileSeq {
		body := make([]byte, segment.BodySize(header[bodyHeaderAt:]))
		n, err = c.file.Data.ReadAt(body, c.offset+frameHeaderSize)
		if segment.CheckBody(header[bodyHeaderAt:], 0, body[:n]) == nil {
			c.frame, c.offset = *wire.NewReader(body), c.offset+frameHeaderSize+int64(n)
			return 0, nil
		}
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	rest, err := io.ReadAll(io.NewSectionReader(c.file.Data, c.offset, math.MaxInt64-c.offset))
	if err != nil {
		return 0, err
	}
	for i := range rest {
		if first, ok := firstSeqOf(rest[i:], c.origin.Incarnation); ok && first > c.fileSeq {
			c.fileSeq, c.offset = first, c.offset+int64(i)
			return 0, nil
		}
	}
	c.Close()
	return len(rest), nil
}

// nextSegment opens the segment that should hold c.next, or else the first one after that. If no
// unread segment starts at or below last, all entries up to last are missing.
func (c *Cursor) nextSegment(last ident.Seq) error {
	_, unread := c.segments.List().Split(c.number)
	if len(unread) == 0 || unread[0] > last {
		c.fileSeq, c.number = last+1, 0 // Later frames may go into a segment that has been read.
		return nil
	}
	if upTo, _ := unread.Split(c.next); len(upTo) > 0 {
		return c.open(upTo.Last())
	}
	return c.open(unread[0])
}

// open goes on to a segment. If that was trimmed or lost, it leaves c.file nil. It fails if the whole
// directory is absent, because that may come back, while entries that are shipped as missing stay lost.
func (c *Cursor) open(number ident.Seq) (err error) {
	if c.file, err = c.segments.Open(c.fs, number); errors.Is(err, fs.ErrNotExist) {
		_, err = c.fs.List(c.segments.Dir)
	}
	if err == nil {
		c.number, c.fileSeq, c.offset = number, number, 0
	}
	return err
}

// Close releases the open file.
func (c *Cursor) Close() {
	if c.file != nil {
		_ = c.file.Close() // Nothing was written.
		c.file = nil
	}
}
