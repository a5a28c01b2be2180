package store

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"math"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/budget"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/disk"
)

// The folders in a store's directory.
const (
	// currentDir is the replica in use. Like every copy of the state, it holds a tablesDir and a logDir.
	currentDir = "current"
	tablesDir  = "tables"
	logDir     = "log"
	// nextDir is a complete, durable copy that is about to replace currentDir. The rename to nextDir
	// is the one step that decides an install. If a crash follows it, Open does the rest.
	nextDir = "next"
	// scratchDir holds exports, forks, uploads and the two folders below. Open empties it.
	scratchDir = "scratch"
	// receivedDir is a snapshot between Receive and Install.
	receivedDir = scratchDir + "/received"
	// discardedDir is the old currentDir while Discard deletes it.
	discardedDir = scratchDir + "/discarded"
)

var errNoScratchSpace = errors.New("the disk has too little room for temporary files")

// directory is the folder in which a store keeps its files, and the health of its disk.
type directory struct {
	fs     vfs.FS
	root   string
	health *disk.Health
}

func (d directory) path(elem ...string) string {
	return d.fs.PathJoin(append([]string{d.root}, elem...)...)
}

func (d directory) newScratchPath() string { return d.path(scratchDir, rand.Text()) }

func (d directory) exists(elem ...string) (bool, error) {
	_, err := d.fs.Stat(d.path(elem...))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

func (d directory) rename(from, to string) error {
	if err := d.health.Retry(func() error { return d.fs.Rename(d.path(from), d.path(to)) }); err != nil {
		return err
	}
	return fsutil.SyncDir(d.fs, d.root)
}

// Room is the free space on the store's disk, in bytes.
type Room struct {
	// Free is math.MaxInt64 if the file system does not report it.
	Free int64
	// Spare is how much of Free should stay unused.
	Spare int64
}

// Fits reports whether writing so many bytes would leave the spare space free.
func (r Room) Fits(bytes int64) bool { return bytes <= r.Free-r.Spare }

// Room asks the file system how much space is free.
func (d directory) Room() Room {
	usage, err := d.fs.GetDiskUsage(d.root)
	if err != nil {
		return Room{Free: math.MaxInt64}
	}
	return Room{Free: int64(min(usage.AvailBytes, math.MaxInt64)), Spare: int64(fsutil.ReservedBytes(usage))}
}

// DiskBytes estimates how much removing the store and its fork would free. They share files, so only the larger counts.
func (d directory) DiskBytes() int64 {
	return max(fsutil.TreeSize(d.fs, d.path(currentDir)), fsutil.TreeSize(d.fs, d.path(scratchDir)))
}

// UploadFile creates a temporary file for an upload, which Close removes. It fails unless the disk can take
// all that MQTT and HTTP may upload at once, so that uploads never use the space that apply needs.
func (d directory) UploadFile() (budget.File, error) {
	if !d.Room().Fits(2 * limits.InboundBytes) {
		return nil, errNoScratchSpace
	}
	if err := d.fs.MkdirAll(d.path(scratchDir), 0o700); err != nil {
		return nil, err
	}
	path := d.newScratchPath()
	file, err := d.fs.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	return uploadFile{file, d.fs, path}, nil
}

type uploadFile struct {
	vfs.File
	fs   vfs.FS
	path string
}

func (f uploadFile) Close() error { return errors.Join(f.File.Close(), f.fs.Remove(f.path)) }
