package store

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"math"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/budget"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// The directories of a store.
const (
	currentDir = "current"
	// nextDir is a whole, durable copy that replaces currentDir. Naming it is the
	// one step that decides an install; Open finishes what a crash cut short.
	nextDir = "next"
	// scratchDir holds exports, forks and the copy being received. Open empties it.
	scratchDir  = "scratch"
	receivedDir = scratchDir + "/received"
	// discardedDir is what currentDir becomes for Discard to delete.
	discardedDir = scratchDir + "/discarded"
)

// The directories of one copy of the state.
const (
	tablesDir = "tables"
	logDir    = "log"
)

func (s *Store) path(elem ...string) string {
	return s.fs.PathJoin(append([]string{s.dir}, elem...)...)
}

func (s *Store) tidy() error {
	if err := s.fs.RemoveAll(s.path(scratchDir)); err != nil {
		return err
	}
	return s.finishInstall()
}

func (s *Store) finishInstall() error {
	if _, err := s.fs.Stat(s.path(nextDir)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := s.fs.RemoveAll(s.path(currentDir)); err != nil {
		return err
	}
	return s.rename(nextDir, currentDir)
}

func (s *Store) rename(from, to string) error {
	if err := s.health.Retry(func() error { return s.fs.Rename(s.path(from), s.path(to)) }); err != nil {
		return err
	}
	return fsutil.SyncDir(s.fs, s.dir)
}

// inCurrent makes an error about links in dir name the store's own files, which outlast them.
func (s *Store) inCurrent(err error, dir string, elem ...string) error {
	if err == nil {
		return nil
	}
	return renamedError{err, strings.ReplaceAll(err.Error(), dir, s.path(append([]string{currentDir}, elem...)...))}
}

type renamedError struct {
	error
	text string
}

func (e renamedError) Error() string { return e.text }

func (e renamedError) Unwrap() error { return e.error }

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

var errNoScratchRoom = errors.New("the disk has too little room for temporary files")

// UploadFile creates a temporary file for an upload. It fails unless the disk has room for all that
// MQTT and HTTP may upload at once, so that uploads never take the space that apply needs.
func (s *Store) UploadFile() (budget.File, error) {
	if !s.Room().Fits(2 * limits.InboundBytes) {
		return nil, errNoScratchRoom
	}
	if err := s.fs.MkdirAll(s.path(scratchDir), 0o700); err != nil {
		return nil, err
	}
	path := s.path(scratchDir, rand.Text())
	file, err := s.fs.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	return uploadFile{file, s.fs, path}, nil
}

type uploadFile struct {
	vfs.File
	fs   vfs.FS
	path string
}

func (f uploadFile) Close() error { return errors.Join(f.File.Close(), f.fs.Remove(f.path)) }
