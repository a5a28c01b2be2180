//go:build !unix

package node

import "math"

// maxOpenFiles returns a limit that is never reached, because this system has none.
func maxOpenFiles() int { return math.MaxInt32 }
