//go:build !linux

package accept

import "net"

// HasHungUp is always false, since this system lacks POLLRDHUP. The next read notices that a client has left.
func HasHungUp(net.Conn) bool { return false }

// IsReadable is always false on this system.
func IsReadable(net.Conn) bool { return false }
