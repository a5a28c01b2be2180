package store

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

// ErrDiscarded is the error of every read and of Apply, from Discard until Install.
var ErrDiscarded = errors.New("this node has deleted its store to make room for a snapshot, and has not yet received that")

// Room is the space on the store's disk, in bytes.
type Room struct {
	// Free is the highest there is if the file system does not say.
	Free int64
	// Spare is how much of that should stay free.
	Spare int64
}

// Fits reports whether so many more bytes leave the spare space free.
func (r Room) Fits(bytes int64) bool { return bytes <= r.Free-r.Spare }

// Room asks the file system.
func (s *Store) Room() Room {
	disk, err := s.fs.GetDiskUsage(s.dir)
	if err != nil {
		return Room{Free: math.MaxInt64}
	}
	return Room{Free: int64(min(disk.AvailBytes, math.MaxInt64)), Spare: int64(fsutil.Spare(disk))}
}

// DiskBytes estimates what removing the store and its fork frees. A fork shares the store's files
// by hard links, so only the larger of the two counts.
func (s *Store) DiskBytes() int64 {
	return max(fsutil.TreeSize(s.fs, s.path(currentDir)), fsutil.TreeSize(s.fs, s.path(scratchDir)))
}

// Discard deletes the store's files, to make room for Receive. Until Install, only the methods
// that need no file work, such as Head and Origin, and they answer as they did before. A crash
// leaves the store whole or empty. A fork keeps its files until it is closed.
func (s *Store) Discard() error {
	if err := s.moveAside(); err != nil {
		return fmt.Errorf("delete the store: %w", err)
	}
	return s.fs.RemoveAll(s.path(discardedDir))
}

func (s *Store) moveAside() error {
	// A write that waits for space holds the lock that comes next.
	if err := cmp.Or(s.Trouble(), fsutil.MkdirAll(s.fs, s.path(scratchDir))); err != nil {
		return err
	}
	s.files.Lock()
	defer s.files.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isDiscarded() {
		return nil
	}
	if err := s.refusal(); err != nil {
		return err
	}
	err := errors.Join(s.close(), s.health.Failure())
	if err == nil {
		err = s.rename(currentDir, discardedDir)
	}
	if s.closed = ErrDiscarded; err != nil {
		s.closed = fmt.Errorf("%w: %w", errClosed, s.health.Fail(err))
	}
	return err
}

// isDiscarded needs mu.
func (s *Store) isDiscarded() bool { return errors.Is(s.closed, ErrDiscarded) }
