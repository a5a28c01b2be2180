package seglog

import (
	"encoding/binary"
	"hash/crc32"
	"io/fs"
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/wire"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// chunk is consecutive records of one segment, as they will be in its files.
type chunk struct {
	segment, from    ident.Position
	at               int64 // where the records start in the segment
	records, offsets []byte
	// tail is the end of the last record, if that was too large to copy into records.
	tail []byte
}

// next is the position after the run, and end the offset.
func (r *chunk) next() ident.Position { return r.from + ident.Position(len(r.offsets)/offsetSize) }
func (r *chunk) end() int64           { return r.at + int64(len(r.records)+len(r.tail)) }

// endOf is where the record at p ends, counted from the start of the run.
func (r *chunk) endOf(p ident.Position) int64 {
	if p < r.from {
		return 0
	}
	return int64(binary.BigEndian.Uint32(r.offsets[(p-r.from)*offsetSize:])) - r.at
}

func (r *chunk) size(p ident.Position) int64 { return r.endOf(p) - r.endOf(p-1) }

func (r *chunk) body(p ident.Position) []byte {
	start, end := r.endOf(p-1)+headerSize, r.endOf(p)
	if end > int64(len(r.records)) {
		return slices.Concat(r.records[start:], r.tail)
	}
	return r.records[start:end]
}

// Append buffers the record at the next position, whose body is head and then
// tail, and returns its checksum. A tail of over a page is not copied, so it must not change.
func (l *Log) Append(head, tail []byte) (uint32, error) {
	b := &l.buffered
	if b.end() >= l.segmentBytes {
		if err := l.Write(); err != nil {
			return 0, err
		}
		b.segment, b.at = b.from, 0
	}
	l.last++
	start := len(b.records)
	b.records = binary.BigEndian.AppendUint64(b.records, uint64(len(head)+len(tail))<<32)
	if b.records = append(b.records, head...); len(tail) > limits.PageBytes {
		b.tail = tail
	} else {
		b.records = append(b.records, tail...)
	}
	sum := checksum(l.last, b.records[start+headerSize:])
	if b.tail != nil {
		sum = crc32.Update(sum, wire.Castagnoli, b.tail)
	}
	binary.BigEndian.PutUint32(b.records[start+4:], sum)
	b.offsets = binary.BigEndian.AppendUint32(b.offsets, uint32(b.end()))
	if b.tail != nil {
		return sum, l.Write()
	}
	return sum, nil
}

// checksum starts from the position, so a sound record in the wrong place fails too.
func checksum(p ident.Position, body []byte) uint32 {
	return crc32.Update(uint32(p), wire.Castagnoli, body)
}

// Write hands the buffered records to the file system, which makes them readable. If the disk
// is full it holds them in memory, where they can be read too, so that the writer can wait
// for space, with Drain, where that holds up nobody else. It leaves a large record to Drain too.
func (l *Log) Write() error {
	b := l.buffered
	if l.writerReader.Close(); len(b.offsets) == 0 {
		return nil
	}
	l.buffered = chunk{segment: b.segment, from: b.next(), at: b.end()}
	if _, holding := l.oldestPending(); !holding && b.tail == nil {
		if err := l.write(b); !fsutil.IsFull(err) {
			if cap(b.records) <= 1<<20 { // one huge commit must not keep its memory
				l.buffered.records, l.buffered.offsets = b.records[:0], b.offsets[:0]
			}
			return err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = append(l.pending, b)
	return nil
}

// Drain writes the records that are held, or fails. It is safe to call beside the writer.
func (l *Log) Drain() error {
	l.draining.Lock()
	defer l.draining.Unlock()
	for r, holding := l.oldestPending(); holding; r, holding = l.oldestPending() {
		if l.closed {
			return fs.ErrClosed
		} else if err := l.write(r); err != nil {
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

func (l *Log) oldestPending() (chunk, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.pending) == 0 {
		return chunk{}, false
	}
	return l.pending[0], true
}

// write can be repeated after an error.
func (l *Log) write(r chunk) error {
	if l.writing().first != r.segment {
		if err := l.openForWriting(r.segment); err != nil {
			return err
		}
	}
	s := l.writing()
	if _, err := s.records.WriteAt(r.records, r.at); err != nil {
		return err
	}
	if r.tail != nil {
		if _, err := s.records.WriteAt(r.tail, r.at+int64(len(r.records))); err != nil {
			return err
		}
	}
	l.unsyncedBytes.Add(r.end() - r.at)
	_, err := s.offsets.WriteAt(r.offsets, int64(r.from-r.segment)*offsetSize)
	return err
}

func (l *Log) writing() *segment {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unsynced[len(l.unsynced)-1]
}
