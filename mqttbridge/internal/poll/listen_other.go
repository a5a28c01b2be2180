//go:build !linux

package poll

import (
	"context"
	"net"
	"syscall"
)

// Listen binds a TCP address. prepare may set options on the listening socket.
func Listen(ctx context.Context, network, address string, prepare func(syscall.RawConn)) (net.Listener, error) {
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error {
		prepare(socket)
		return nil
	}}
	return config.Listen(ctx, network, address)
}
