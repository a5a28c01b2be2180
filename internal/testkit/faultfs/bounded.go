package faultfs

import (
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

// Bounded is a Disk that is full once its files have reached a size. Each hard link counts as a file of its own.
type Bounded struct {
	*Disk
	// Size is zero for no bound.
	Size atomic.Int64
	// Quota makes GetDiskUsage ignore Size, as a file system does under a quota.
	Quota bool
}

// NewBounded returns an empty disk that has no bound yet.
func NewBounded() *Bounded {
	b := new(Bounded)
	b.Disk = New(func(_ *Frozen, op Op) error {
		if size := b.Size.Load(); op.Verb == Write && size > 0 && b.Used() >= size {
			return syscall.ENOSPC
		}
		return nil
	})
	return b
}

// Used is the size of all files.
func (b *Bounded) Used() int64 { return fsutil.TreeSize(b.mem, "/") }

// GetDiskUsage implements vfs.FS.
func (b *Bounded) GetDiskUsage(path string) (vfs.DiskUsage, error) {
	size := b.Size.Load()
	if size == 0 || b.Quota {
		return b.mem.GetDiskUsage(path)
	}
	used := min(b.Used(), size)
	return vfs.DiskUsage{TotalBytes: uint64(size), UsedBytes: uint64(used), AvailBytes: uint64(size - used)}, nil
}
