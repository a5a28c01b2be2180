//go:build !linux && !darwin

package listen

import "syscall"

// limitUnsent needs TCP_NOTSENT_LOWAT, which this system lacks.
func limitUnsent(syscall.RawConn) {}
