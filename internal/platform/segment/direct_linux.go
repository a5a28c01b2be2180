package segment

import (
	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

// bypassCache makes the writes through one open file go straight to the disk, if its file system says that it can
// do so with whole pages. Otherwise it does nothing. Either way the writes still need a sync.
func bypassCache(file vfs.File) {
	fd := file.Fd()
	var stat unix.Statx_t
	if fd == vfs.InvalidFd || unix.Statx(int(fd), "", unix.AT_EMPTY_PATH, unix.STATX_DIOALIGN, &stat) != nil {
		return
	}
	if stat.Dio_offset_align == 0 || max(stat.Dio_offset_align, stat.Dio_mem_align) > pageSize {
		return
	}
	if flags, err := unix.FcntlInt(fd, unix.F_GETFL, 0); err == nil {
		_, _ = unix.FcntlInt(fd, unix.F_SETFL, flags|unix.O_DIRECT)
	}
}
