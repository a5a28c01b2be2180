package seglog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// Reader reads records that were written before it was made. It opens files of
// its own, so it neither waits for the writer nor delays it.
type Reader struct {
	log     *Log
	fs      vfs.FS
	firsts  []ident.Position
	pending []chunk
	// current is the segment that was read last. It is one of opened.
	current *segment
	opened  []*segment
}

// openSegments is how many a Reader keeps open. Opening one costs as much as several reads, and
// the retained values of one page may lie in any order.
const openSegments = 8

// Reader returns a reader for one goroutine, which closes it.
func (l *Log) Reader() *Reader {
	l.mu.Lock()
	defer l.mu.Unlock()
	return &Reader{log: l, fs: l.fs, firsts: l.firsts, pending: l.pending}
}

// Close releases the reader's files.
func (r *Reader) Close() {
	_ = closeAll(r.opened) // nothing was written
	r.current, r.opened = nil, nil
}

// Read returns the bodies at positions from, from+1… It stops after through, at
// the end of a segment or at maxBytes, and returns at least one.
func (r *Reader) Read(from, through ident.Position, maxBytes int) ([][]byte, error) {
	for _, held := range r.pending {
		if from >= held.from && from < held.next() {
			body, err := r.Shared(from, held.size(from), func() ([]byte, error) { return held.body(from), nil })
			return [][]byte{body}, err
		}
	}
	return r.read(from, r.onDisk(through), maxBytes, r.Shared)
}

// ReadFromEnd fills part with the bytes that start fromEnd before the end of the body at p. It
// cannot check them.
func (r *Reader) ReadFromEnd(p ident.Position, fromEnd int, part []byte) error {
	if r.onDisk(p) < p {
		bodies, err := r.Read(p, p, 0)
		if err == nil {
			copy(part, bodies[0][len(bodies[0])-fromEnd:])
		}
		return err
	}
	ends, err := r.bounds(p, p)
	if err != nil {
		return err
	}
	start := ends[1] - int64(fromEnd)
	if start < ends[0]+headerSize {
		return r.damaged(p, offsetsExt, errOffset)
	}
	if n, err := r.current.records.ReadAt(part, start); n < len(part) {
		return r.damaged(p, recordsExt, r.orOffsets(err))
	}
	return nil
}

// Within is the last position, from after up to through, for which the records above after take no more
// than maxBytes on disk. It reads none of them, and stops early at offsets that it cannot read.
func (r *Reader) Within(after, through ident.Position, maxBytes int64) ident.Position {
	const batch = 16 * limits.PageMessages
	for last := r.onDisk(through); after < last; {
		ends, err := r.bounds(after+1, min(last, after+batch))
		if err != nil {
			return after
		}
		fit, _ := slices.BinarySearch(ends[1:], ends[0]+maxBytes+1)
		if after += ident.Position(fit); fit < len(ends)-1 {
			return after
		}
		maxBytes -= ends[fit] - ends[0]
	}
	return through
}

func (r *Reader) onDisk(through ident.Position) ident.Position {
	if len(r.pending) > 0 {
		return min(through, r.pending[0].from-1)
	}
	return through
}

// Check reads from fsys, and past this package's cache, the records from from up to through
// or the end of their segment. It returns the position after them.
func (r *Reader) Check(fsys vfs.FS, from, through ident.Position) (ident.Position, error) {
	last := r.onDisk(through)
	if from > last {
		return through + 1, nil
	}
	if next, _ := slices.BinarySearch(r.firsts, from+1); next < len(r.firsts) && next > 0 {
		last = min(last, r.firsts[next]-1)
	}
	own := Reader{log: r.log, fs: fsys, firsts: r.firsts}
	defer own.Close()
	unshared := func(_ ident.Position, _ int64, load func() ([]byte, error)) ([]byte, error) { return load() }
	for from <= last {
		bodies, err := own.read(from, min(last, from+limits.PageMessages-1), limits.PageBytes, unshared)
		if err != nil {
			return 0, err
		}
		from += ident.Position(len(bodies))
	}
	return from, nil
}

// sharer is Reader.Shared, or stands in for it.
type sharer func(p ident.Position, size int64, load func() ([]byte, error)) ([]byte, error)

func (r *Reader) read(from, through ident.Position, maxBytes int, share sharer) ([][]byte, error) {
	ends, err := r.bounds(from, through)
	if err != nil {
		return nil, err
	}
	count := 1
	for count+1 < len(ends) && ends[count+1]-ends[0] <= int64(maxBytes) {
		count++
	}
	if err := r.checkSize(from, ends[count]-ends[0], ends[count]); err != nil {
		return nil, err
	}
	if count > 1 {
		return r.records(from, ends[:count+1])
	}
	body, err := share(from, ends[1]-ends[0], func() ([]byte, error) {
		bodies, err := r.records(from, ends[:2])
		if err != nil {
			return nil, err
		}
		return bodies[0], nil
	})
	if err != nil {
		return nil, err
	}
	return [][]byte{body}, nil
}

// records reads those of the open segment that lie between ends.
func (r *Reader) records(from ident.Position, ends []int64) ([][]byte, error) {
	count := len(ends) - 1
	data := make([]byte, ends[count]-ends[0])
	if n, err := r.current.records.ReadAt(data, ends[0]); n < len(data) {
		return nil, r.damaged(from, recordsExt, r.orOffsets(err))
	}
	bodies := make([][]byte, count)
	for i := range bodies {
		position := from + ident.Position(i)
		record := data[ends[i]-ends[0] : ends[i+1]-ends[0]]
		bodies[i] = record[headerSize:]
		if binary.BigEndian.Uint32(record) != uint32(len(bodies[i])) {
			return nil, r.damaged(position, recordsExt, r.orOffsets(errLength))
		} else if binary.BigEndian.Uint32(record[4:]) != checksum(position, bodies[i]) {
			return nil, r.damaged(position, recordsExt, errChecksum)
		}
	}
	return bodies, nil
}

type corruption string

func (d corruption) Error() string { return string(d) }

// orOffsets is for where the two files disagree, and either may be wrong.
func (r *Reader) orOffsets(err error) error {
	return fmt.Errorf("%w, going by %s", err, r.log.path(r.current.first, offsetsExt))
}

const (
	errChecksum  corruption = "checksum mismatch"
	errLength    corruption = "wrong length"
	errOffset    corruption = "impossible offset"
	errNoSegment corruption = "no segment holds it"
)

// checkSize keeps a damaged offset from causing a huge allocation.
func (r *Reader) checkSize(p ident.Position, size, end int64) error {
	if size <= 1<<20 {
		return nil
	}
	info, err := r.current.records.Stat()
	if err == nil && end > info.Size() {
		return r.damaged(p, offsetsExt, errOffset)
	}
	return err
}

// bounds opens the segment that holds from, and returns where from starts and
// where it and its followers in that segment end.
func (r *Reader) bounds(from, through ident.Position) ([]int64, error) {
	next, _ := slices.BinarySearch(r.firsts, from+1)
	if next == 0 {
		return nil, unreadable(from, r.log.dir, errNoSegment)
	}
	if next < len(r.firsts) {
		through = min(through, r.firsts[next]-1)
	}
	first := r.firsts[next-1]
	if err := r.use(first); errors.Is(err, fs.ErrNotExist) {
		return nil, unreadable(from, r.log.dir, err)
	} else if err != nil { // such as too many open files, which is no damage
		return nil, err
	}

	raw := make([]byte, (through-from+2)*offsetSize)
	target, at := raw, int64(from-first-1)*offsetSize
	if from == first { // the first record starts at zero, which is not stored
		target, at = raw[offsetSize:], 0
	}
	if n, err := r.current.offsets.ReadAt(target, at); n < len(target) {
		return nil, r.damaged(from, offsetsExt, err)
	}
	ends := make([]int64, len(raw)/offsetSize)
	for i := range ends {
		ends[i] = int64(binary.BigEndian.Uint32(raw[i*offsetSize:]))
		if i > 0 && ends[i] < ends[i-1]+headerSize {
			return nil, r.damaged(from+ident.Position(i-1), offsetsExt, errOffset)
		}
	}
	return ends, nil
}

// use makes the segment that starts at first the open one.
func (r *Reader) use(first ident.Position) error {
	if i := slices.IndexFunc(r.opened, func(s *segment) bool { return s.first == first }); i >= 0 {
		r.current = r.opened[i]
		return nil
	}
	if len(r.opened) == openSegments {
		r.Close()
	}
	s, err := r.log.openSegment(first, func(path string) (vfs.File, error) { return r.fs.Open(path) })
	if err == nil {
		r.current, r.opened = s, append(r.opened, s)
	}
	return err
}

func (r *Reader) damaged(p ident.Position, ext string, cause error) error {
	return unreadable(p, r.log.path(r.current.first, ext), cause)
}

func unreadable(p ident.Position, path string, cause error) error {
	if _, wrong := errors.AsType[corruption](cause); wrong || fsutil.IsMissing(cause) {
		cause = fmt.Errorf("%w: %w", damage.Err, cause)
	}
	return &state.UnreadableError{Position: p, Cause: fmt.Errorf("cannot read position %d from %s: %w", p, path, cause)}
}
