// Package segment keeps an append-only log in numbered files. A node's three logs are built on it.
//
// Start with [Set], which names, lists, creates, syncs and removes a log's segments. record.go has
// the length and checksum that precede each record. What is left to each log is how it finds a record
// within a segment, and how it tells a write that a power loss has torn from damage:
//
//	log          a segment's number     a record is found by   the log ends
//	Raft log     counts the files       its sector             where a sound sector continues no record
//	origin log   is its first seq       reading in order       at a bad frame that no other follows
//	message log  is its first position  an index file          where the store's last flush says
//
// The Raft log uses [SectorLog]. Any error that means that stored bytes are wrong or missing wraps damage.Err.
package segment

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sort"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

// Naming says what a log's files are called: a segment's number, padded to Digits, and an extension.
type Naming struct {
	Digits int
	// IndexExt is empty if the log has no index file beside each data file.
	DataExt, IndexExt string
}

// Parse returns the number of the segment that a file belongs to, if it belongs to one.
func (n Naming) Parse(name string) (number uint64, ok bool) {
	digits, _, _ := strings.Cut(name, ".")
	number, err := strconv.ParseUint(digits, 10, 63)
	ext := name[len(digits):]
	return number, err == nil && len(digits) == n.Digits && ext != "" && (ext == n.DataExt || ext == n.IndexExt)
}

// Set is the segments of one log, in one directory. N is the type of their numbers. A set has one writer
// at a time. Sync, Remove and any number of readers may run beside that writer.
type Set[N ~uint64] struct {
	FS     vfs.FS
	Dir    string
	naming Naming
	// list is replaced under mu, and the numbers in it never change, so readers need no lock.
	list atomic.Pointer[List[N]]

	mu sync.Mutex
	// writable has the segments that are open for writing, in the order of their opening.
	writable []*Segment[N]

	// syncing is held by Sync and Close. It is taken before mu.
	syncing sync.Mutex
	// dirIsSynced is false after a new segment, and at first, since an earlier run may have ended before that sync.
	dirIsSynced atomic.Bool
}

// NewSet returns a set without segments. It does not touch the disk: Load finds those that exist.
func NewSet[N ~uint64](fsys vfs.FS, dir string, naming Naming) *Set[N] {
	s := &Set[N]{FS: fsys, Dir: dir, naming: naming}
	s.list.Store(new(List[N]))
	return s
}

// Load lists the directory, and returns the names in it that belong to no segment. A segment counts
// if either of its files is there, because a crash during Remove can leave one of them.
func (s *Set[N]) Load() (others []string, _ error) {
	names, err := s.FS.List(s.Dir)
	var list List[N]
	for _, name := range names {
		if number, ok := s.naming.Parse(name); ok {
			list = append(list, N(number))
		} else {
			others = append(others, name)
		}
	}
	slices.Sort(list)
	s.list.Store(new(slices.Compact(list)))
	return others, err
}

// List is the numbers of a log's segments, in rising order.
type List[N ~uint64] []N

// List returns the segments as they are now. The caller must not change the result.
func (s *Set[N]) List() List[N] { return *s.list.Load() }

// Split cuts the list into the segments that start at or below n, and the rest. If segments are
// numbered by their first record, the last segment of upTo is the one that holds record n.
func (l List[N]) Split(n N) (upTo, above List[N]) {
	i := sort.Search(len(l), func(i int) bool { return l[i] > n })
	return l[:i], l[i:]
}

// Last is the highest number. The list must not be empty.
func (l List[N]) Last() N { return l[len(l)-1] }

// Path is the path of a segment's data file.
func (s *Set[N]) Path(number N) string { return s.path(number, s.naming.DataExt) }

// IndexPath is the path of a segment's index file.
func (s *Set[N]) IndexPath(number N) string { return s.path(number, s.naming.IndexExt) }

// Paths lists all the files of a segment.
func (s *Set[N]) Paths(number N) []string {
	if s.naming.IndexExt == "" {
		return []string{s.Path(number)}
	}
	return []string{s.Path(number), s.IndexPath(number)}
}

func (s *Set[N]) path(number N, ext string) string {
	return s.FS.PathJoin(s.Dir, fmt.Sprintf("%0*d%s", s.naming.Digits, uint64(number), ext))
}

// Segment is the open files of one segment. Index is nil if the log has no index files.
type Segment[N ~uint64] struct {
	Number      N
	Data, Index vfs.File
}

// Close closes the files without syncing them.
func (s *Segment[N]) Close() error { return s.each(vfs.File.Close) }

func (s *Segment[N]) each(do func(vfs.File) error) error {
	if s.Index == nil {
		return do(s.Data)
	}
	return errors.Join(do(s.Data), do(s.Index))
}

// Open opens a segment for a reader, which closes it. fsys is the set's FS, or a wrapper around it.
func (s *Set[N]) Open(fsys vfs.FS, number N) (*Segment[N], error) {
	return s.open(number, func(path string) (vfs.File, error) { return fsys.Open(path) })
}

func (s *Set[N]) open(number N, open func(path string) (vfs.File, error)) (*Segment[N], error) {
	data, err := open(s.Path(number))
	if err != nil {
		return nil, err
	}
	opened := &Segment[N]{Number: number, Data: data}
	if s.naming.IndexExt != "" {
		if opened.Index, err = open(s.IndexPath(number)); err != nil {
			return nil, errors.Join(err, data.Close())
		}
	}
	return opened, nil
}

// Writable returns the segment that the writer appends to next, and creates it if it is new. To roll
// the log, the writer asks for another number, after which it must not use the earlier segment.
func (s *Set[N]) Writable(number N) (*Segment[N], error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := len(s.writable); n > 0 && s.writable[n-1].Number == number {
		return s.writable[n-1], nil
	}
	opened, err := s.open(number, func(path string) (vfs.File, error) {
		return s.FS.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	})
	if err != nil {
		return nil, err
	}
	s.writable = append(s.writable, opened)
	if list := s.List(); len(list) == 0 || number > list.Last() {
		s.list.Store(new(append(list, number)))
		s.dirIsSynced.Store(false)
	}
	return opened, nil
}

// Sync makes durable what was written before the call, and the names of new segments. It then closes
// the segments that the writer has left.
//
// After an error, a second Sync proves nothing unless the data was written again: a failed
// fsync may drop the pages that it could not write, and mark them as clean.
func (s *Set[N]) Sync() error {
	s.syncing.Lock()
	defer s.syncing.Unlock()
	s.mu.Lock()
	writable := s.writable
	s.mu.Unlock()
	for _, written := range writable {
		if err := written.each(vfs.File.SyncData); err != nil {
			return err
		}
	}
	if wasSynced := s.dirIsSynced.Swap(true); !wasSynced {
		if err := fsutil.SyncDir(s.FS, s.Dir); err != nil {
			s.dirIsSynced.Store(false)
			return err
		}
	}
	return s.closeOldest(max(len(writable)-1, 0))
}

// Remove deletes what is left of a segment. It syncs nothing, so a power loss may bring the files back.
func (s *Set[N]) Remove(number N) error {
	for _, path := range s.Paths(number) {
		if err := s.FS.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	s.setListed(number, false)
	return nil
}

func (s *Set[N]) setListed(number N, listed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := slices.DeleteFunc(slices.Clone(s.List()), func(n N) bool { return n == number })
	if listed {
		upTo, _ := list.Split(number)
		list = slices.Insert(list, len(upTo), number)
	}
	s.list.Store(&list)
}

// Close closes the segments that are open for writing, without syncing them. It must not run beside
// the writer. The set stays usable: Writable opens a segment again.
func (s *Set[N]) Close() error {
	s.syncing.Lock()
	defer s.syncing.Unlock()
	return s.closeOldest(len(s.writable))
}

func (s *Set[N]) closeOldest(count int) (err error) {
	s.mu.Lock()
	closing := s.writable[:count]
	s.writable = s.writable[count:]
	s.mu.Unlock()
	for _, written := range closing {
		err = errors.Join(err, written.Close())
	}
	return err
}
