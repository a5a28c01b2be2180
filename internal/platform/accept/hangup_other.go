//go:build !linux

package accept

import "net"

// HasHungUp needs POLLRDHUP, which this system lacks. A client that has left is found out by the next read.
func HasHungUp(net.Conn) bool { return false }
