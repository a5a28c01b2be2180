//go:build unix

package node

import (
	"math"
	"syscall"
)

// maxOpenFiles is how many the process may have. Go has raised that as far as it can.
func maxOpenFiles() int {
	limit := syscall.Rlimit{Cur: math.MaxInt32}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // fails only for a resource that it does not know
	return int(min(limit.Cur, math.MaxInt32))
}
