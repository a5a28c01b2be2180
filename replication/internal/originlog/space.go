package originlog

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/dustin/go-humanize"

	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// fullTimeout is how long a full log only holds its writers back. One that is being
// shipped has room again well within that.
const fullTimeout = 2 * time.Second

// raftLogBytes is about as large as the Raft log gets, through which a backlog passes too.
const raftLogBytes = (limits.TrailingSnapshots + 2) * limits.SnapshotBytes

var errDiskFull = errors.New("the disk is full, so this node acknowledges nothing until there is space")

// space is what a node's logs take on disk, and may.
type space struct {
	fs     vfs.FS
	root   string
	limit  int64
	logger *slog.Logger

	used atomic.Int64
	// diskIsLow means that the disk has too little left, and stuck that a write has found none.
	diskIsLow, writeIsBlocked atomic.Bool

	mu sync.Mutex
	// hadSpaceAt is when there was last room, or more was made.
	hadSpaceAt time.Time
	problem    error
}

// segmentBytes keeps a small log in enough files to be trimmed.
func (s *space) segmentBytes() int64 { return min(limits.OriginSegmentBytes, s.limit/8) }

func (s *space) isFull(queued int) bool {
	return s.used.Load()+int64(queued) >= s.limit || s.diskIsLow.Load() || s.writeIsBlocked.Load()
}

func (s *space) free(bytes int64) {
	s.used.Add(-bytes)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hadSpaceAt = time.Now()
}

// Used is the size of the logs, in bytes.
func (s *space) Used() int64 { return s.used.Load() }

// Tight reports whether what could be trimmed should be, without delay.
func (s *space) Tight() bool { return s.used.Load() >= s.limit/2 || s.isFull(0) }

// SpareIsGone reports whether even the store has no room. It asks for less than the logs
// leave, so that waiting for it is never waiting for them to be trimmed.
func (s *space) SpareIsGone() bool {
	disk, err := s.fs.GetDiskUsage(s.root)
	return err == nil && disk.AvailBytes < fsutil.Spare(disk)/2
}

// Problem says why nothing can be appended, or is nil.
func (s *space) Problem() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.problem
}

// Measure looks at the disk, and must be called several times a second. The logs leave as
// much free as they take, since the store will need that to apply them, and room for the Raft log.
func (s *space) Measure() {
	if disk, err := s.fs.GetDiskUsage(s.root); err == nil { // else a failed write will tell
		used := uint64(s.used.Load())
		s.diskIsLow.Store(disk.AvailBytes < fsutil.Spare(disk)+used+min(2*used, raftLogBytes))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.isFull(0) || s.hadSpaceAt.IsZero() {
		s.hadSpaceAt = time.Now()
	}
	was := s.problem
	switch {
	case time.Since(s.hadSpaceAt) < fullTimeout:
		s.problem = nil
	case s.used.Load() >= s.limit:
		s.problem = fmt.Errorf("the origin log has reached --origin-log-size (%s), so this node acknowledges nothing until it is shipped",
			humanize.IBytes(uint64(s.limit)))
	default:
		s.problem = errDiskFull
	}
	if was == nil && s.problem != nil {
		s.logger.Error("stopped acknowledging", "cause", s.problem.Error())
	} else if was != nil && s.problem == nil {
		s.logger.Info("acknowledging again")
	}
}
