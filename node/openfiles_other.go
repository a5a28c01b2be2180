//go:build !unix

package node

import "math"

func maxOpenFiles() int { return math.MaxInt32 }
