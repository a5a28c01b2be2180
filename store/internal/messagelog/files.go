package messagelog

import (
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/segment"
)

// segmentsToKeep is how many segments a Log keeps open for its readers. Opening one costs as much as several reads, and
// the retained values of one page may lie anywhere in the log. These segments' files take a 32nd of the process's
// limit at most, which is half of what a node's sockets leave free.
func segmentsToKeep() int { return min(fsutil.MaxOpenFiles()/64, 1024) }

// openFiles opens segments for reading, and keeps some open for the next readers. It is safe for concurrent use.
type openFiles struct {
	segments *segment.Set[ident.Position]
	fs       vfs.FS
	// limit bounds kept. If it is zero, no segment stays open.
	limit int

	mu   sync.Mutex
	kept map[ident.Position]*openSegment
}

// openSegment is closed by the last of its users. openFiles counts as one while it keeps the segment.
type openSegment struct {
	*segment.Segment[ident.Position]
	users atomic.Int32
}

func (s *openSegment) release() {
	if s.users.Add(-1) == 0 {
		_ = s.Close() // Nothing was written.
	}
}

// acquire returns the segment that starts at first. The caller releases it.
func (f *openFiles) acquire(first ident.Position) (*openSegment, error) {
	if s := f.acquireKept(first); s != nil {
		return s, nil
	}
	opened, err := f.segments.Open(f.fs, first)
	if err != nil {
		return nil, err
	}
	s := &openSegment{Segment: opened}
	s.users.Add(1)
	f.keep(s)
	return s, nil
}

func (f *openFiles) acquireKept(first ident.Position) *openSegment {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.kept[first]
	if s != nil {
		s.users.Add(1)
	}
	return s
}

// keep makes room by dropping a random segment. Dropping the oldest would leave nothing to find
// for a reader that goes round a few more segments than are kept.
func (f *openFiles) keep(s *openSegment) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.limit == 0 || f.kept[s.Number] != nil {
		return
	}
	for first, other := range f.kept {
		if len(f.kept) < f.limit {
			break
		}
		delete(f.kept, first)
		other.release()
	}
	s.users.Add(1)
	f.kept[s.Number] = s
}

// dropBelow stops keeping the segments that start below end. An open file would hold its space on the disk after its removal.
func (f *openFiles) dropBelow(end ident.Position) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for first, s := range f.kept {
		if first < end {
			delete(f.kept, first)
			s.release()
		}
	}
}
