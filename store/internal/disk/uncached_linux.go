package disk

import "golang.org/x/sys/unix"

// bypassCache does nothing on a file system without direct reads.
func bypassCache(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETFL, unix.O_DIRECT) }
