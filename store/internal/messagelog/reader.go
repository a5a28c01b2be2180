package messagelog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"sort"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/segment"
)

var errOffset = fmt.Errorf("%w: impossible offset", damage.Err)

// Reader reads the records that were written before it was made. It does not use the
// writer's files, so it neither waits for the writer nor delays it.
type Reader struct {
	files *openFiles
	cache *largeCache // nil if every read must go to the disk
	// list and pending are the log's segments and pending chunks when the reader was made.
	list    segment.List[ident.Position]
	pending []chunk

	// current is the segment that was read last, or nil.
	current *openSegment
}

// Reader returns a reader for one goroutine, which closes it.
func (l *Log) Reader() *Reader {
	pending := l.pendingChunks() // This comes first, so that a chunk that is written meanwhile is not missed.
	return &Reader{files: l.files, cache: l.cache, list: l.segments.List(), pending: pending}
}

// ReadOne returns to the writer the body of any record that it has appended.
func (l *Log) ReadOne(p ident.Position) ([]byte, error) {
	if p >= l.buffered.first {
		if err := l.Write(); err != nil {
			return nil, err
		}
	}
	if l.writerReader.current == nil {
		l.writerReader = *l.Reader()
	}
	return onlyBody(l.writerReader.Read(p, p, 0))
}

func onlyBody(bodies [][]byte, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	return bodies[0], nil
}

// Read returns the bodies at positions from, from+1… It stops after through, at
// the end of a segment or at maxBytes, and returns at least one.
func (r *Reader) Read(from, through ident.Position, maxBytes int) ([][]byte, error) {
	for _, c := range r.pending {
		if from >= c.first && from < c.next() {
			body, err := r.Cached(from, c.endOf(from)-c.endOf(from-1), func() ([]byte, error) { return c.body(from), nil })
			return [][]byte{body}, err
		}
	}
	offsets, err := r.offsets(from, r.lastOnDisk(through))
	if err != nil {
		return nil, err
	}
	count := max(countWithin(offsets, int64(maxBytes)), 1)
	size := offsets[count] - offsets[0]
	if size > limits.MiB { // A damaged offset must not cause a huge allocation.
		if info, err := r.current.Data.Stat(); err != nil {
			return nil, err
		} else if offsets[count] > info.Size() {
			return nil, r.badIndex(from, errOffset)
		}
	}
	if count > 1 || size <= limits.PageBytes {
		return r.readRecords(from, offsets[:count+1])
	}
	body, err := r.Cached(from, size, func() ([]byte, error) { return onlyBody(r.readRecords(from, offsets[:2])) })
	return [][]byte{body}, err
}

// lastOnDisk lowers through to the last position that is not pending.
func (r *Reader) lastOnDisk(through ident.Position) ident.Position {
	if len(r.pending) > 0 {
		return min(through, r.pending[0].first-1)
	}
	return through
}

// lastInSegment lowers through to the last position of the segment that holds from.
func (r *Reader) lastInSegment(from, through ident.Position) ident.Position {
	if upTo, above := r.list.Split(from); len(upTo) > 0 && len(above) > 0 {
		return min(through, above[0]-1)
	}
	return through
}

// offsets makes the segment that holds from the current one. It returns the offset at which that
// record starts, and then the end offset of each record up to through or the end of the segment.
func (r *Reader) offsets(from, through ident.Position) ([]int64, error) {
	if err := r.openSegmentOf(from); err != nil {
		return nil, err
	}
	raw := make([]byte, (r.lastInSegment(from, through)-from+2)*offsetSize)
	stored, at := raw, int64(from-r.current.Number-1)*offsetSize
	if from == r.current.Number { // The first record starts at zero, which is not stored.
		stored, at = raw[offsetSize:], 0
	}
	if n, err := r.current.Index.ReadAt(stored, at); n < len(stored) {
		return nil, r.badIndex(from, err)
	}
	offsets := make([]int64, len(raw)/offsetSize)
	for i := range offsets {
		offsets[i] = int64(binary.BigEndian.Uint32(raw[i*offsetSize:]))
		if i > 0 && offsets[i] < offsets[i-1]+segment.HeaderSize {
			return nil, r.badIndex(from+ident.Position(i-1), errOffset)
		}
	}
	return offsets, nil
}

func (r *Reader) openSegmentOf(p ident.Position) error {
	upTo, _ := r.list.Split(p)
	if len(upTo) == 0 {
		return unreadable(p, r.files.segments.Dir, fmt.Errorf("%w: no segment holds it", damage.Err))
	}
	if r.current != nil && r.current.Number == upTo.Last() {
		return nil
	}
	r.Close()
	opened, err := r.files.acquire(upTo.Last())
	if errors.Is(err, fs.ErrNotExist) {
		return unreadable(p, r.files.segments.Dir, err)
	} else if err != nil { // An error such as too many open files is not the record's fault.
		return err
	}
	r.current = opened
	return nil
}

// countWithin is how many of the records between these offsets fit in maxBytes.
func countWithin(offsets []int64, maxBytes int64) int {
	return sort.Search(len(offsets)-1, func(i int) bool { return offsets[i+1]-offsets[0] > maxBytes })
}

// readRecords reads and checks the records of the current segment that lie between the offsets.
func (r *Reader) readRecords(from ident.Position, offsets []int64) ([][]byte, error) {
	bodies := make([][]byte, len(offsets)-1)
	data := make([]byte, offsets[len(bodies)]-offsets[0])
	if n, err := r.current.Data.ReadAt(data, offsets[0]); n < len(data) {
		return nil, r.badData(from, err)
	}
	for i := range bodies {
		p, record := from+ident.Position(i), data[offsets[i]-offsets[0]:offsets[i+1]-offsets[0]]
		bodies[i] = record[segment.HeaderSize:]
		if err := segment.CheckBody(record, uint32(p), bodies[i]); err != nil {
			return nil, r.badData(p, err)
		}
	}
	return bodies, nil
}

// ReadFromEnd fills part with the bytes that start fromEnd before the end of the body at p, so that a large
// payload can be sent a page at a time. It cannot check them, since the checksum covers the whole body.
func (r *Reader) ReadFromEnd(p ident.Position, fromEnd int, part []byte) error {
	if r.lastOnDisk(p) < p {
		bodies, err := r.Read(p, p, 0)
		if err == nil {
			copy(part, bodies[0][len(bodies[0])-fromEnd:])
		}
		return err
	}
	offsets, err := r.offsets(p, p)
	if err != nil {
		return err
	}
	start := offsets[1] - int64(fromEnd)
	if start < offsets[0]+segment.HeaderSize {
		return r.badIndex(p, errOffset)
	}
	if n, err := r.current.Data.ReadAt(part, start); n < len(part) {
		return r.badData(p, err)
	}
	return nil
}

// LastWithin returns the highest position, up to through, such that the records from after+1 up to it take
// at most maxBytes on disk. It reads only the index, and stops early where it cannot read that.
func (r *Reader) LastWithin(after, through ident.Position, maxBytes int64) ident.Position {
	const batch = 16 * limits.PageMessages
	for last := r.lastOnDisk(through); after < last; {
		offsets, err := r.offsets(after+1, min(last, after+batch))
		if err != nil {
			return after
		}
		count := countWithin(offsets, maxBytes)
		if after += ident.Position(count); count < len(offsets)-1 {
			return after
		}
		maxBytes -= offsets[count] - offsets[0]
	}
	return through
}

// Check verifies the records at from and after it, up to through or the end of their segment, and
// returns the next position. It reads them from fsys, through files of its own and without the cache.
func (r *Reader) Check(fsys vfs.FS, from, through ident.Position) (ident.Position, error) {
	if from > r.lastOnDisk(through) {
		return through + 1, nil
	}
	uncached := Reader{files: &openFiles{segments: r.files.segments, fs: fsys}, list: r.list}
	defer uncached.Close()
	for last := r.lastInSegment(from, r.lastOnDisk(through)); from <= last; {
		bodies, err := uncached.Read(from, min(last, from+limits.PageMessages-1), limits.PageBytes)
		if err != nil {
			return 0, err
		}
		from += ident.Position(len(bodies))
	}
	return from, nil
}

// Close releases the reader's files.
func (r *Reader) Close() {
	if r.current != nil {
		r.current.release()
		r.current = nil
	}
}

func (r *Reader) badIndex(p ident.Position, cause error) error {
	return unreadable(p, r.files.segments.IndexPath(r.current.Number), cause)
}

// badData names the index file too, unless only the checksum fails: if the two files
// disagree about where a record lies, either of them may be the damaged one.
func (r *Reader) badData(p ident.Position, cause error) error {
	if !errors.Is(cause, segment.ErrChecksum) {
		cause = fmt.Errorf("%w, going by %s", cause, r.files.segments.IndexPath(r.current.Number))
	}
	return unreadable(p, r.files.segments.Path(r.current.Number), cause)
}

func unreadable(p ident.Position, path string, cause error) error {
	if fsutil.IsMissing(cause) {
		cause = fmt.Errorf("%w: %w", damage.Err, cause)
	}
	return &state.UnreadableError{Position: p, Cause: fmt.Errorf("cannot read position %d from %s: %w", p, path, cause)}
}
