package fsutil

import (
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

// Spare is how much of a disk is kept free for the writes that a node cannot do without.
func Spare(disk vfs.DiskUsage) uint64 { return min(limits.SpareDiskBytes, disk.TotalBytes/8) }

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
