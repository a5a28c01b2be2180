package seglog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/state"
)

// Reader reads records that were written before it was made. It opens files of
// its own, so it neither waits for the writer nor delays it.
type Reader struct {
	log    *Log
	firsts []ident.Position
	open   *segment
}

// Reader returns a reader for one goroutine, which closes it.
func (l *Log) Reader() *Reader {
	l.mu.Lock()
	defer l.mu.Unlock()
	return &Reader{log: l, firsts: l.firsts}
}

// Close releases the reader's files.
func (r *Reader) Close() {
	if r.open != nil {
		_ = r.open.close() // nothing was written
		r.open = nil
	}
}

// Read returns the bodies at positions from, from+1… It stops after through, at
// the end of a segment or at maxBytes, and returns at least one.
func (r *Reader) Read(from, through ident.Position, maxBytes int) ([][]byte, error) {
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
	body, err := r.Shared(from, ends[1]-ends[0], func() ([]byte, error) {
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
	if n, err := r.open.records.ReadAt(data, ends[0]); n < len(data) {
		return nil, r.damaged(from, recordsExt, err)
	}
	bodies := make([][]byte, count)
	for i := range bodies {
		position := from + ident.Position(i)
		record := data[ends[i]-ends[0] : ends[i+1]-ends[0]]
		bodies[i] = record[headerSize:]
		if binary.BigEndian.Uint64(record) != uint64(len(bodies[i]))<<32|uint64(checksum(position, bodies[i])) {
			return nil, r.damaged(position, recordsExt, errChecksum)
		}
	}
	return bodies, nil
}

type damage string

func (d damage) Error() string { return string(d) }

const (
	errChecksum  damage = "checksum mismatch"
	errOffset    damage = "impossible offset"
	errNoSegment damage = "no segment holds it"
)

// checkSize keeps a damaged offset from causing a huge allocation.
func (r *Reader) checkSize(p ident.Position, size, end int64) error {
	if size <= 1<<20 {
		return nil
	}
	info, err := r.open.records.Stat()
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
	if r.open == nil || r.open.first != first {
		r.Close()
		s, err := r.log.openSegment(first, func(path string) (vfs.File, error) { return r.log.fs.Open(path) })
		if errors.Is(err, fs.ErrNotExist) {
			return nil, unreadable(from, r.log.dir, err)
		} else if err != nil { // such as too many open files, which is no damage
			return nil, err
		}
		r.open = s
	}

	raw := make([]byte, (through-from+2)*offsetSize)
	target, at := raw, int64(from-first-1)*offsetSize
	if from == first { // the first record starts at zero, which is not stored
		target, at = raw[offsetSize:], 0
	}
	if n, err := r.open.offsets.ReadAt(target, at); n < len(target) {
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

func (r *Reader) damaged(p ident.Position, ext string, cause error) error {
	return unreadable(p, r.log.path(r.open.first, ext), cause)
}

func unreadable(p ident.Position, path string, cause error) error {
	return &state.UnreadableError{Position: p, Cause: fmt.Errorf("cannot read position %d from %s: %w", p, path, cause)}
}
