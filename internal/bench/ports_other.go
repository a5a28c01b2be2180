//go:build !linux

package bench

import (
	"math"
	"syscall"
)

const hasManyLoopbackAddresses = false

// localPorts returns an upper bound. If the system has fewer, a dial says so.
func localPorts() int { return math.MaxUint16 }

func choosePortAtConnect(_, _ string, _ syscall.RawConn) error { return nil }
