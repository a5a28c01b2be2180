//go:build !unix

package node

import "math"

// maxOpenFiles has no limit on this system.
func maxOpenFiles() int { return math.MaxInt32 }
