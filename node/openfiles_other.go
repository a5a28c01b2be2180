//go:build !unix

package node

import "math"

// openFiles has no limit on this system.
func openFiles() int { return math.MaxInt32 }
