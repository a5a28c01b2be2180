package originlog

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

const (
	// dirFormat is a log's place in the order of this node's logs, and its incarnation.
	dirFormat  = "%010d-%016x"
	removedExt = ".removed"
)

// Config sets up a Shelf.
type Config struct {
	FS    vfs.FS
	Dir   string
	Node  string
	Clock *ident.Clock
	// Limit bounds the bytes of all the logs together.
	Limit int64
	// Applied is an earlier origin's mark in the store. Only what is below it was trimmed.
	Applied func(ident.Incarnation) ident.Seq
	Logger  *slog.Logger
}

// Dir is the directory of a node's logs on disk.
type Dir struct {
	space
	clock   *ident.Clock
	ordinal uint64
}

// OpenDir checks the logs that earlier runs of the node left, moves the clock past them,
// and returns them, oldest first. A torn tail is left out, since nothing in it was acknowledged.
// Damage before the tail is logged, and reads as entry.Missing.
func OpenDir(c Config) (*Dir, []*Ended, error) {
	if err := fsutil.MkdirAll(c.FS, c.Dir); err != nil {
		return nil, nil, err
	}
	names, err := c.FS.List(c.Dir)
	if err != nil {
		return nil, nil, err
	}
	slices.Sort(names)
	shelf := &Dir{space: space{fs: c.FS, root: c.Dir, limit: c.Limit, logger: c.Logger}, clock: c.Clock}
	var leftovers []*Ended
	for _, name := range names {
		origin, dir := ident.Origin{Node: c.Node}, c.FS.PathJoin(c.Dir, name)
		var ordinal uint64
		if strings.HasSuffix(name, removedExt) {
			err = c.FS.RemoveAll(dir)
		} else if n, _ := fmt.Sscanf(name, dirFormat, &ordinal, (*uint64)(&origin.Incarnation)); n == 2 {
			left := &Ended{Origin: origin, files: files{shelf, origin, dir}}
			shelf.ordinal, leftovers = ordinal, append(leftovers, left)
			err = left.check(c.Applied(origin.Incarnation))
			shelf.used.Add(left.bytes)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	for _, left := range leftovers {
		left.appendTimes.rebase(c.Clock.Peek().Time())
	}
	return shelf, leftovers, nil
}

// Create returns an empty log that is kept on disk. fail is called if a write fails for
// another cause than a full disk, after which the log acknowledges nothing. The caller
// retires the log.
func (s *Dir) Create(origin ident.Origin, fail func(error)) *Log {
	s.ordinal++
	l := InMemory(origin, s.clock)
	l.disk = &disk{files: files{s, origin, s.fs.PathJoin(s.root, fmt.Sprintf(dirFormat, s.ordinal, uint64(origin.Incarnation)))}, work: wake.NewSignal()}
	l.disk.reader = l.Follow(0)
	l.disk.writing.Go(func() { l.runWriter(fail) })
	return l
}
