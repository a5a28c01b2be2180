// Package seglog keeps the cluster log's bytes in segment files.
//
// A segment is two files named after its first position. NAME.seg has the
// records, each a length, a CRC-32C and a body. NAME.off has each record's end
// offset in four bytes, so finding a position takes no search and no memory.
//
// The log does not know its own end: the store commits that elsewhere, after
// Sync. Bytes past the end are what a crash left, and are written over.
package seglog

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

const (
	recordsExt = ".seg"
	offsetsExt = ".off"
	headerSize = 8
	offsetSize = 4
)

// Log has one writer. Sync and Reader are safe to call beside it.
type Log struct {
	fs           vfs.FS
	dir          string
	segmentBytes int64

	last ident.Position
	// buffered has the records that Write has not yet taken.
	buffered chunk
	// writerReader keeps a segment open from a ReadOne to the next Write.
	writerReader Reader
	large        largeCache

	mu       sync.Mutex
	firsts   []ident.Position
	unsynced []*segment // oldest first; the last is open for writing
	// pending has the records that are large or found the disk full, and any after them, oldest first.
	pending []chunk

	unsyncedBytes atomic.Int64

	syncing, draining sync.Mutex
	closed            bool // guarded by draining
}

type segment struct {
	first            ident.Position
	records, offsets vfs.File
}

func (s *segment) close() error { return errors.Join(s.records.Close(), s.offsets.Close()) }

// Open opens the log in dir, whose last durable record is at position last.
func Open(fsys vfs.FS, dir string, last ident.Position, segmentBytes int64) (*Log, error) {
	l := &Log{fs: fsys, dir: dir, segmentBytes: segmentBytes, last: last}
	if err := fsutil.MkdirAll(fsys, dir); err != nil {
		return nil, err
	}
	if err := l.list(); err != nil {
		return nil, err
	}
	if last == 0 {
		l.buffered = chunk{segment: 1, from: 1}
		return l, l.openForWriting(1)
	}
	reader := l.Reader()
	defer reader.Close()
	if _, err := reader.Read(last, last, 0); err != nil {
		return nil, err
	}
	ends, err := reader.bounds(last, last)
	if err != nil {
		return nil, err
	}
	l.buffered = chunk{segment: l.firsts[len(l.firsts)-1], from: last + 1, at: ends[1]}
	return l, l.openForWriting(l.buffered.segment)
}

// Inspect returns a reader of the segments in dir, and changes nothing.
func Inspect(fsys vfs.FS, dir string) (*Reader, error) {
	l := &Log{fs: fsys, dir: dir, last: math.MaxUint64}
	if err := l.list(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return l.Reader(), nil
}

// First is the position at which the segment starts that a file belongs to, if it does.
func First(name string) (ident.Position, bool) {
	number, ext, _ := strings.Cut(name, ".")
	first, err := strconv.ParseUint(number, 10, 64)
	return ident.Position(first), err == nil && ("."+ext == recordsExt || "."+ext == offsetsExt)
}

// list finds the segments and removes those past the end.
func (l *Log) list() error {
	names, err := l.fs.List(l.dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		switch first, ours := First(name); {
		case !ours:
		case first > l.last:
			if err := l.fs.Remove(l.fs.PathJoin(l.dir, name)); err != nil {
				return err
			}
		default: // a crash in Trim can leave either file
			l.firsts = append(l.firsts, first)
		}
	}
	slices.Sort(l.firsts)
	l.firsts = slices.Compact(l.firsts)
	return nil
}

func (l *Log) path(first ident.Position, ext string) string {
	return l.fs.PathJoin(l.dir, fmt.Sprintf("%020d%s", first, ext))
}

func (l *Log) openSegment(first ident.Position, open func(path string) (vfs.File, error)) (*segment, error) {
	records, err := open(l.path(first, recordsExt))
	if err != nil {
		return nil, err
	}
	offsets, err := open(l.path(first, offsetsExt))
	if err != nil {
		return nil, errors.Join(err, records.Close())
	}
	return &segment{first: first, records: records, offsets: offsets}, nil
}

func (l *Log) openForWriting(first ident.Position) error {
	s, err := l.openSegment(first, func(path string) (vfs.File, error) {
		return l.fs.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	})
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.firsts) == 0 || first > l.firsts[len(l.firsts)-1] {
		l.firsts = append(l.firsts, first)
	}
	l.unsynced = append(l.unsynced, s)
	return nil
}

// Dirty is about how many bytes were written since the last Sync began.
func (l *Log) Dirty() int64 { return l.unsyncedBytes.Load() }

// Sync makes durable all that Write had written when Sync was called. What was held
// then must have been drained first.
func (l *Log) Sync() error {
	l.syncing.Lock()
	defer l.syncing.Unlock()
	l.unsyncedBytes.Store(0)
	l.mu.Lock()
	segments := l.unsynced
	l.mu.Unlock()
	for _, s := range segments {
		if err := errors.Join(s.records.SyncData(), s.offsets.SyncData()); err != nil {
			return err
		}
	}
	full := segments[:len(segments)-1]
	l.mu.Lock()
	l.unsynced = l.unsynced[len(full):]
	l.mu.Unlock()
	return errors.Join(closeAll(full), fsutil.SyncDir(l.fs, l.dir))
}

// Link puts into dir hard links to the segments that Trim would leave.
func (l *Log) Link(dir string, through ident.Position) error {
	if err := l.fs.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	r := l.Reader()
	for _, first := range r.firsts[r.spent(through):] {
		for _, ext := range []string{recordsExt, offsetsExt} {
			path := l.path(first, ext)
			if err := vfs.LinkOrCopy(l.fs, path, l.fs.PathJoin(dir, l.fs.PathBase(path))); errors.Is(err, fs.ErrNotExist) {
				return damage.In(path, fs.ErrNotExist)
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}

// Unshare replaces the last segment that Link has put into dir with a copy, so that another
// log can go on from there. It must not run beside the writer.
func (l *Log) Unshare(dir string) error {
	firsts := l.Reader().firsts
	for _, ext := range []string{recordsExt, offsetsExt} {
		path := l.path(firsts[len(firsts)-1], ext)
		linked := l.fs.PathJoin(dir, l.fs.PathBase(path))
		if err := l.fs.Remove(linked); err != nil {
			return err
		}
		if err := vfs.Copy(l.fs, path, linked); err != nil {
			return err
		}
	}
	return nil
}

// ReadOne returns to the writer the body at a position that it has appended.
func (l *Log) ReadOne(p ident.Position) ([]byte, error) {
	if p >= l.buffered.from {
		if err := l.Write(); err != nil {
			return nil, err
		}
	}
	if l.writerReader.current == nil {
		l.writerReader = *l.Reader()
	}
	bodies, err := l.writerReader.Read(p, p, 0)
	if err != nil {
		return nil, err
	}
	return bodies[0], nil
}

// Spent reports whether Trim would remove anything.
func (l *Log) Spent(through ident.Position) bool { return l.Reader().spent(through) > 0 }

// spent counts the segments that end at or below through. The one that holds through is
// not among them, since Open looks at the last record.
func (r *Reader) spent(through ident.Position) int {
	next, _ := slices.BinarySearch(r.firsts, through+1)
	return max(next-1, 0)
}

// Trim removes the segments that lie wholly below through. They must be synced, and
// no reader may want them. It is safe to call beside the writer, but not beside Link.
func (l *Log) Trim(through ident.Position) error {
	r := l.Reader()
	for _, first := range r.firsts[:r.spent(through)] {
		for _, ext := range []string{offsetsExt, recordsExt} {
			if err := l.fs.Remove(l.path(first, ext)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		l.mu.Lock()
		l.firsts = l.firsts[1:]
		l.mu.Unlock()
	}
	return nil
}

// Close closes the files without syncing them.
func (l *Log) Close() error {
	l.draining.Lock()
	defer l.draining.Unlock()
	l.closed = true
	l.writerReader.Close()
	return closeAll(l.unsynced)
}

func closeAll(segments []*segment) (err error) {
	for _, s := range segments {
		err = errors.Join(err, s.close())
	}
	return err
}
