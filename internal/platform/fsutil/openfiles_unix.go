//go:build unix

package fsutil

import (
	"math"
	"syscall"
)

// MaxOpenFiles returns the process's limit on open files, which the Go runtime has already raised as far as it can.
func MaxOpenFiles() int {
	limit := syscall.Rlimit{Cur: math.MaxInt32}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // This fails only for an unknown resource.
	return int(min(limit.Cur, math.MaxInt32))
}
