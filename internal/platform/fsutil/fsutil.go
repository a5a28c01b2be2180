// Package fsutil has file operations whose effect survives a power loss once they return, such as
// [WriteFile], and helpers that classify disk errors and measure space.
package fsutil

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

// SyncDir makes the creations, renames and removals in dir durable.
func SyncDir(fsys vfs.FS, dir string) error {
	d, err := fsys.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

// MkdirAll creates dir and its missing parents, with access for the owner only.
func MkdirAll(fsys vfs.FS, dir string) error {
	if _, err := fsys.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := fsys.PathDir(dir)
	if parent != dir {
		if err := MkdirAll(fsys, parent); err != nil {
			return err
		}
	}
	if err := fsys.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return SyncDir(fsys, parent)
}

// Rename moves a file or directory. Only the new name is made durable: if the old
// one was in another directory, a power loss may bring it back as well.
func Rename(fsys vfs.FS, from, to string) error {
	if err := fsys.Rename(from, to); err != nil {
		return err
	}
	return SyncDir(fsys, fsys.PathDir(to))
}

// WriteFile replaces path with data, all or nothing.
func WriteFile(fsys vfs.FS, path string, data []byte) error {
	temp := path + ".tmp"
	f, err := fsys.Create(temp, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = f.Write(bytes.Clone(data)) // A vfs.File may change the slice that it is given.
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return Rename(fsys, temp, path)
}

// ReadFile returns the content of path.
func ReadFile(fsys vfs.FS, path string) ([]byte, error) {
	f, err := fsys.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(f)
	return data, errors.Join(err, f.Close())
}

// IsFull reports whether err says that the disk, or the user's quota, has no free space.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// IsMissing reports whether err says that a file, or the part of it that was read, is not there.
func IsMissing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// ReservedBytes is how much of a disk is kept free for the writes that a node cannot do without.
func ReservedBytes(disk vfs.DiskUsage) uint64 { return min(limits.SpareDiskBytes, disk.TotalBytes/8) }

// TreeSize adds up the lengths of the files under path. It leaves out what it cannot read,
// such as a file that is removed meanwhile.
func TreeSize(fsys vfs.FS, path string) (bytes int64) {
	info, err := fsys.Stat(path)
	if err != nil {
		return 0
	}
	if !info.IsDir() {
		return info.Size()
	}
	names, _ := fsys.List(path)
	for _, name := range names {
		bytes += TreeSize(fsys, fsys.PathJoin(path, name))
	}
	return bytes
}
