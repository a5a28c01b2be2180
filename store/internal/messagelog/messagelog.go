// Package messagelog is the message log: it keeps the bytes of every message, once, by position.
//
// It is built on a segment.Set, whose segments are named after their first position. NAME.seg has the
// records, each behind a segment header whose checksum is seeded with the position. NAME.off has each
// record's end offset in four bytes, so finding a position takes no search and no memory. These files
// travel between releases in snapshots and backups, so their names and bytes must not change.
//
// The log does not know its own end: the store commits that to Pebble after Sync, and gives it to
// Open. Bytes past the end are what a crash left, and are written over.
//
// Start with Log.Append in write.go, and Reader.Read in reader.go.
package messagelog

import (
	"errors"
	"io/fs"
	"math"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/segment"
)

const offsetSize = 4

var naming = segment.Naming{Digits: 20, DataExt: ".seg", IndexExt: ".off"}

// Log has one writer, which calls Append, Write and ReadOne. Unless their comments say otherwise,
// the other methods are safe to call beside it.
type Log struct {
	segments     *segment.Set[ident.Position]
	segmentBytes int64

	// buffered has the records that were appended since the last Write.
	buffered chunk
	// writerReader keeps a segment open from a ReadOne to the next Write.
	writerReader  Reader
	files         *openFiles
	cache         *largeCache
	unsyncedBytes atomic.Int64

	mu sync.Mutex
	// pending has the chunks that Write has left in memory, oldest first.
	pending []chunk

	// writingPending is held while pending chunks are written, and guards closed.
	writingPending sync.Mutex
	closed         bool
}

// Open opens the log in dir, whose last durable record is at position last. It deletes the segments
// that start after that, and starts a new one whenever a segment has reached segmentBytes.
func Open(fsys vfs.FS, dir string, last ident.Position, segmentBytes int64) (*Log, error) {
	l := &Log{segments: segment.NewSet[ident.Position](fsys, dir, naming), segmentBytes: segmentBytes}
	l.files = &openFiles{segments: l.segments, fs: fsys, limit: segmentsToKeep(), kept: map[ident.Position]*openSegment{}}
	l.cache = &largeCache{bodies: map[ident.Position][]byte{}}
	if err := fsutil.MkdirAll(fsys, dir); err != nil {
		return nil, err
	}
	if _, err := l.segments.Load(); err != nil {
		return nil, err
	}
	kept, pastEnd := l.segments.List().Split(last)
	for _, first := range pastEnd {
		if err := l.segments.Remove(first); err != nil {
			return nil, err
		}
	}
	l.buffered = chunk{segment: 1, first: last + 1}
	if last > 0 {
		reader := Reader{files: &openFiles{segments: l.segments, fs: fsys}, list: kept} // A failed Open must leave no file open.
		defer reader.Close()
		if _, err := reader.Read(last, last, 0); err != nil {
			return nil, err
		}
		offsets, err := reader.offsets(last, last)
		if err != nil {
			return nil, err
		}
		l.buffered.segment, l.buffered.offset = kept.Last(), offsets[1]
	}
	_, err := l.segments.Writable(l.buffered.segment)
	return l, err
}

// Inspect returns a reader of the segments in dir, and changes nothing.
func Inspect(fsys vfs.FS, dir string) (*Reader, error) {
	segments := segment.NewSet[ident.Position](fsys, dir, naming)
	if _, err := segments.Load(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return &Reader{files: &openFiles{segments: segments, fs: fsys}, list: segments.List()}, nil
}

// ParseName returns the first position of the segment that a file belongs to, if it belongs to one.
func ParseName(name string) (ident.Position, bool) {
	first, ok := naming.Parse(name)
	return ident.Position(first), ok
}

// trimmable splits the segments into those that a trim through this position removes, and the rest.
// The segment that holds the position stays even if that is its last record, since Open reads that record.
func (l *Log) trimmable(through ident.Position) (removed, kept segment.List[ident.Position]) {
	all := l.segments.List()
	upTo, _ := all.Split(through)
	count := max(len(upTo)-1, 0)
	return all[:count], all[count:]
}

// CanTrim reports whether Trim would remove anything.
func (l *Log) CanTrim(through ident.Position) bool {
	removed, _ := l.trimmable(through)
	return len(removed) > 0
}

// Trim removes the segments that lie wholly below through. They must be synced, and no reader may
// need them. It must not run beside Link. If a power loss brings some back, the next Trim removes them.
func (l *Log) Trim(through ident.Position) error {
	removed, _ := l.trimmable(through)
	if len(removed) > 0 {
		l.files.dropBelow(removed.Last() + 1)
	}
	for _, first := range removed {
		if err := l.segments.Remove(first); err != nil {
			return err
		}
	}
	return nil
}

// Link puts hard links into dir, for the segments that Trim would leave.
func (l *Log) Link(dir string, through ident.Position) error {
	fsys := l.segments.FS
	if err := fsys.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	_, kept := l.trimmable(through)
	for _, first := range kept {
		for _, path := range l.segments.Paths(first) {
			err := vfs.LinkOrCopy(fsys, path, fsys.PathJoin(dir, fsys.PathBase(path)))
			if errors.Is(err, fs.ErrNotExist) {
				return damage.In(path, fs.ErrNotExist)
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}

// CopyLastSegment replaces the last segment that Link has put into dir with a copy, so that another
// log can append to it. It must not run beside the writer.
func (l *Log) CopyLastSegment(dir string) error {
	fsys := l.segments.FS
	for _, path := range l.segments.Paths(l.segments.List().Last()) {
		linked := fsys.PathJoin(dir, fsys.PathBase(path))
		if err := fsys.Remove(linked); err != nil {
			return err
		}
		if err := vfs.Copy(fsys, path, linked); err != nil {
			return err
		}
	}
	return nil
}

// Close closes the files without syncing them. It must not run beside the writer.
func (l *Log) Close() error {
	l.writingPending.Lock()
	defer l.writingPending.Unlock()
	l.closed = true
	l.writerReader.Close()
	l.files.dropBelow(math.MaxUint64)
	return l.segments.Close()
}
