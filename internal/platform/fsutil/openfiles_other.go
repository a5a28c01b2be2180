//go:build !unix

package fsutil

import "math"

// MaxOpenFiles returns the process's limit on open files. This system has none.
func MaxOpenFiles() int { return math.MaxInt32 }
