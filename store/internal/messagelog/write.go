package messagelog

import (
	"encoding/binary"
	"io/fs"
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/segment"
)

// Append buffers the record at the next position, whose body is head and then tail, and returns its
// checksum. A tail of over a page is not copied, so it must not change afterwards.
func (l *Log) Append(head, tail []byte) (uint32, error) {
	b := &l.buffered
	if b.endOffset() >= l.segmentBytes {
		if err := l.Write(); err != nil {
			return 0, err
		}
		b.segment, b.offset = b.first, 0
	}
	start := len(b.records)
	b.records = append(append(b.records, make([]byte, segment.HeaderSize)...), head...)
	if len(tail) > limits.PageBytes {
		b.largeTail = tail
	} else {
		b.records = append(b.records, tail...)
	}
	_, sum := segment.PutHeader(b.records[start:], uint32(b.next()), b.records[start+segment.HeaderSize:], b.largeTail)
	b.index = binary.BigEndian.AppendUint32(b.index, uint32(b.endOffset()))
	if b.largeTail != nil {
		return sum, l.Write()
	}
	return sum, nil
}

// Write hands the buffered records to the file system, which makes them readable.
//
// Its caller holds the store's lock, so it neither waits for a full disk nor writes a large record. It leaves
// those records and any later ones in memory, where readers find them, for WritePending outside that lock.
func (l *Log) Write() error {
	l.writerReader.Close()
	b := l.buffered
	if len(b.index) == 0 {
		return nil
	}
	l.buffered = chunk{segment: b.segment, first: b.next(), offset: b.endOffset()}
	if len(l.pendingChunks()) == 0 && b.largeTail == nil {
		err := l.writeChunk(b)
		if !fsutil.IsFull(err) {
			if cap(b.records) <= limits.MiB { // The buffers are reused, unless one huge commit has grown them.
				l.buffered.records, l.buffered.index = b.records[:0], b.index[:0]
			}
			return err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = append(l.pending, b)
	return nil
}

// WritePending writes the pending records. It can be repeated after an error.
func (l *Log) WritePending() error {
	l.writingPending.Lock()
	defer l.writingPending.Unlock()
	for pending := l.pendingChunks(); len(pending) > 0; pending = l.pendingChunks() {
		if l.closed {
			return fs.ErrClosed
		}
		if err := l.writeChunk(pending[0]); err != nil {
			return err
		}
		l.mu.Lock()
		if l.pending = l.pending[1:]; len(l.pending) == 0 {
			l.pending = nil
		}
		l.mu.Unlock()
	}
	return nil
}

func (l *Log) pendingChunks() []chunk {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.pending
}

func (l *Log) writeChunk(c chunk) error {
	files, err := l.segments.Writable(c.segment)
	if err != nil {
		return err
	}
	if _, err := files.Data.WriteAt(c.records, c.offset); err != nil {
		return err
	}
	if c.largeTail != nil {
		if _, err := files.Data.WriteAt(c.largeTail, c.offset+int64(len(c.records))); err != nil {
			return err
		}
	}
	l.unsyncedBytes.Add(c.endOffset() - c.offset)
	_, err = files.Index.WriteAt(c.index, int64(c.first-c.segment)*offsetSize)
	return err
}

// UnsyncedBytes is about how many bytes were written since the last Sync began.
func (l *Log) UnsyncedBytes() int64 { return l.unsyncedBytes.Load() }

// Sync makes durable all that was written before the call. That does not include pending records.
func (l *Log) Sync() error {
	l.unsyncedBytes.Store(0)
	return l.segments.Sync()
}

// chunk is consecutive records of one segment, encoded as they will be in its files.
type chunk struct {
	// segment is the first position of the segment, and first that of the chunk.
	segment, first ident.Position
	// offset is where the records start in the data file.
	offset         int64
	records, index []byte
	// largeTail is the end of the last record, if that was too large to copy into records.
	largeTail []byte
}

// next is the position after the chunk's last record.
func (c *chunk) next() ident.Position { return c.first + ident.Position(len(c.index)/offsetSize) }

func (c *chunk) endOffset() int64 { return c.offset + int64(len(c.records)+len(c.largeTail)) }

// endOf is where the record at p ends, counted from the start of the chunk.
func (c *chunk) endOf(p ident.Position) int64 {
	if p < c.first {
		return 0
	}
	return int64(binary.BigEndian.Uint32(c.index[(p-c.first)*offsetSize:])) - c.offset
}

func (c *chunk) body(p ident.Position) []byte {
	start, end := c.endOf(p-1)+segment.HeaderSize, c.endOf(p)
	if end > int64(len(c.records)) {
		return slices.Concat(c.records[start:], c.largeTail)
	}
	return c.records[start:end]
}
