package originlog

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/wire"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

var missing = entry.Entry{Op: new(entry.Missing)}.Append(nil)

// Cursor reads a log's entries in order. One that damage has taken reads as entry.Missing.
type Cursor struct {
	files
	next ident.Seq
	// report, if not nil, is told of each run of missing entries.
	report func(first, last ident.Seq)

	// fileSeq is the seq that the files give next. Above next, what lies between is missing.
	fileSeq ident.Seq
	segment ident.Seq
	file    vfs.File
	offset  int64
	frame   *wire.Reader
}

// Batch returns the next entries, none above last. It is empty if there are no more. Its
// caller knows that last is durable.
func (c *Cursor) Batch(last ident.Seq) (entry.Batch, error) {
	batch, _, err := c.batch(last, math.MaxInt)
	return batch, err
}

// batch is Batch, cut where it has reached mostCost.
func (c *Cursor) batch(last ident.Seq, mostCost int) (_ entry.Batch, cost int, _ error) {
	batch := entry.Batch{Origin: c.origin, First: c.next}
	for c.next <= last && len(batch.Body) < limits.BatchBytes && cost < mostCost {
		encoded, err := c.read(last)
		if err != nil {
			return entry.Batch{}, 0, err
		}
		batch.Add(encoded)
		cost += entry.Cost(encoded)
	}
	return batch, cost, nil
}

func (c *Cursor) read(last ident.Seq) ([]byte, error) {
	for c.fileSeq <= c.next {
		if c.frame == nil || !c.frame.More() {
			if err := c.advance(last); err != nil {
				return nil, fmt.Errorf("read seq %d of the origin log in %s: %w", c.next, c.dir, err)
			}
			if c.fileSeq > c.next && c.report != nil {
				c.report(c.next, c.fileSeq-1)
			}
			continue
		}
		encoded := c.frame.Bytes()
		if c.fileSeq++; c.fileSeq > c.next {
			c.next++
			return encoded, nil
		}
	}
	c.next++
	return missing, nil
}

// advance loads the next frame, or else goes to where the next sound one may be.
func (c *Cursor) advance(last ident.Seq) error {
	if c.file == nil {
		return c.nextSegment(last)
	}
	rest := io.NewSectionReader(c.file, c.offset, math.MaxInt64-c.offset)
	body, err := readFrame(rest, c.origin.Incarnation, c.fileSeq)
	switch {
	case err == nil:
		c.frame, c.offset = wire.NewReader(body), c.offset+int64(frameHeaderSize+len(body))
	case errors.Is(err, io.EOF):
		c.Close()
	case errors.Is(err, errBadFrame):
		bad, err := io.ReadAll(io.NewSectionReader(c.file, c.offset, rest.Size()))
		if err != nil {
			return err
		}
		if offset, header, ok := findFrame(bad, c.origin.Incarnation, c.fileSeq); ok {
			c.offset, c.fileSeq = c.offset+int64(offset), header.first
		} else {
			c.Close()
		}
	default:
		return err
	}
	return nil
}

// nextSegment opens the segment that should have the next entry, or else the first after it.
func (c *Cursor) nextSegment(last ident.Seq) error {
	firsts, err := c.segments()
	if err != nil {
		return err
	}
	firsts = slices.DeleteFunc(firsts, func(first ident.Seq) bool { return first <= c.segment || first > last })
	if len(firsts) == 0 {
		c.fileSeq = last + 1
		c.segment = 0 // a live log may go on in the same file
		return nil
	}
	above, _ := slices.BinarySearch(firsts, c.next+1)
	c.segment = firsts[max(above-1, 0)]
	c.fileSeq, c.offset = c.segment, 0
	file, err := c.fs.Open(c.segmentPath(c.segment))
	if errors.Is(err, fs.ErrNotExist) {
		return nil // trimmed since it was listed
	} else if err == nil {
		c.file = file
	}
	return err
}

// Close lets go of the open file.
func (c *Cursor) Close() {
	if c.file != nil {
		_ = c.file.Close() // nothing was written
		c.file = nil
	}
}
