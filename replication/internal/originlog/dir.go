package originlog

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/dustin/go-humanize"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/segment"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

const (
	// dirFormat names a log's directory after its ordinal among this node's logs, and its incarnation.
	dirFormat  = "%010d-%016x"
	removedExt = ".removed"
	// fullTimeout is how long writers wait for a full log before their appends fail. A log that is
	// being shipped has space again well within that time.
	fullTimeout = 2 * time.Second
	// raftLogBytes is about as large as the Raft log gets.
	raftLogBytes = (limits.TrailingSnapshots + 2) * limits.SnapshotBytes
)

var errDiskFull = errors.New("the disk is full, so this node acknowledges nothing until there is space")

// Config sets up a Dir.
type Config struct {
	FS    vfs.FS
	Dir   string
	Node  string
	Clock *ident.Clock
	// Limit bounds the bytes of all the logs together.
	Limit int64
	// Applied says how far the store has applied an earlier origin. No later entry can have been trimmed.
	Applied func(ident.Incarnation) ident.Seq
	Logger  *slog.Logger
}

// Dir is the directory of a node's logs on disk. It accounts for the space that they share.
type Dir struct {
	fs      vfs.FS
	root    string
	limit   int64
	clock   *ident.Clock
	logger  *slog.Logger
	ordinal uint64 // that of the newest log

	used atomic.Int64
	// diskIsLow means that the disk has too little free space, and writeIsBlocked that a write has found none.
	diskIsLow, writeIsBlocked atomic.Bool

	mu sync.Mutex
	// hadSpaceAt is when the logs were last seen to have space, or some was freed.
	hadSpaceAt time.Time
	problem    error
}

// files is where one origin's log is.
type files struct {
	*Dir
	origin   ident.Origin
	segments *segment.Set[ident.Seq]
}

func (d *Dir) filesOf(origin ident.Origin, name string) files {
	return files{d, origin, segment.NewSet[ident.Seq](d.fs, d.fs.PathJoin(d.root, name), naming)}
}

func (f files) durablePath() string { return f.fs.PathJoin(f.segments.Dir, durableFileName) }

// OpenDir checks the logs that earlier runs left, moves the clock past them, and returns them, oldest
// first. A torn last write is left out, since nothing in it was acknowledged. Any other damage is logged.
func OpenDir(c Config) (*Dir, []*Ended, error) {
	if err := fsutil.MkdirAll(c.FS, c.Dir); err != nil {
		return nil, nil, err
	}
	names, err := c.FS.List(c.Dir)
	if err != nil {
		return nil, nil, err
	}
	slices.Sort(names)
	d := &Dir{fs: c.FS, root: c.Dir, limit: c.Limit, clock: c.Clock, logger: c.Logger}
	var logs []*Ended
	for _, name := range names {
		origin := ident.Origin{Node: c.Node}
		var ordinal uint64
		if strings.HasSuffix(name, removedExt) {
			err = c.FS.RemoveAll(c.FS.PathJoin(c.Dir, name))
		} else if n, _ := fmt.Sscanf(name, dirFormat, &ordinal, (*uint64)(&origin.Incarnation)); n == 2 {
			ended := &Ended{Origin: origin, files: d.filesOf(origin, name)}
			d.ordinal, logs = ordinal, append(logs, ended)
			err = ended.load(c.Applied(origin.Incarnation))
			d.used.Add(ended.bytes)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	for _, ended := range logs {
		ended.appendTimes.rebase(c.Clock.Peek().Time())
	}
	return d, logs, nil
}

// Create returns an empty log that is kept on disk, which the caller must end. If a write fails for
// another cause than a full disk, the log calls fail, and acknowledges nothing more.
func (d *Dir) Create(origin ident.Origin, fail func(error)) *Log {
	d.ordinal++
	l := InMemory(origin, d.clock)
	l.disk = &disk{files: d.filesOf(origin, fmt.Sprintf(dirFormat, d.ordinal, uint64(origin.Incarnation))), work: wake.NewSignal()}
	l.disk.current.first, l.disk.shipping = 1, l.CursorAfter(0)
	l.disk.writer.Go(func() { l.runWriter(fail) })
	return l
}

// Used is the size of the logs, in bytes.
func (d *Dir) Used() int64 { return d.used.Load() }

// isFull reports whether the logs can take nothing beyond the bytes that are queued for them.
func (d *Dir) isFull(queued int) bool {
	return d.Used()+int64(queued) >= d.limit || d.diskIsLow.Load() || d.writeIsBlocked.Load()
}

// release accounts for files that were removed.
func (d *Dir) release(bytes int64) {
	d.used.Add(-bytes)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hadSpaceAt = time.Now()
}

// NeedsTrim reports whether space is so short that the logs should be trimmed without delay.
func (d *Dir) NeedsTrim() bool { return d.Used() >= d.limit/2 || d.isFull(0) }

// DiskIsNearlyFull reports whether even the store lacks space. The threshold is lower than what the logs
// leave free, so a caller that waits for space never waits for the logs to be trimmed.
func (d *Dir) DiskIsNearlyFull() bool {
	disk, err := d.fs.GetDiskUsage(d.root)
	return err == nil && disk.AvailBytes < fsutil.ReservedBytes(disk)/2
}

// Problem says why appends fail, or is nil.
func (d *Dir) Problem() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.problem
}

// CheckSpace checks the disk's free space and updates Problem. It must be called several times a second.
// The logs leave as much free as they take, since the store will need that to apply them. They also
// leave space for the Raft log, through which their entries must pass.
func (d *Dir) CheckSpace() {
	if disk, err := d.fs.GetDiskUsage(d.root); err == nil { // Otherwise a failed write will show a full disk.
		used := uint64(d.Used())
		d.diskIsLow.Store(disk.AvailBytes < fsutil.ReservedBytes(disk)+used+min(2*used, raftLogBytes))
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.isFull(0) || d.hadSpaceAt.IsZero() {
		d.hadSpaceAt = time.Now()
	}
	was := d.problem
	switch {
	case time.Since(d.hadSpaceAt) < fullTimeout:
		d.problem = nil
	case d.Used() >= d.limit:
		d.problem = fmt.Errorf("the origin log has reached --origin-log-size (%s), so this node acknowledges nothing until it is shipped",
			humanize.IBytes(uint64(d.limit)))
	default:
		d.problem = errDiskFull
	}
	if was == nil && d.problem != nil {
		d.logger.Error("stopped acknowledging", "cause", d.problem.Error())
	} else if was != nil && d.problem == nil {
		d.logger.Info("acknowledging again")
	}
}
