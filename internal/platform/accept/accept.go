// Package accept has the layers that wrap a listener, whichever protocol it serves. Start with
// Limiter, which bounds the open sockets, and Queue, which bounds the processor time that goes to
// clients before they are connected.
package accept

import (
	"errors"
	"log/slog"
	"net"
	"time"
)

const retryPause = 100 * time.Millisecond

// Retrying returns a listener whose Accept fails only once it is closed. Running
// out of file descriptors must not end a listener for good.
func Retrying(l net.Listener, logger *slog.Logger) net.Listener { return retrying{l, logger} }

type retrying struct {
	net.Listener
	logger *slog.Logger
}

func (r retrying) Accept() (net.Conn, error) {
	for first := true; ; first = false {
		conn, err := r.Listener.Accept()
		if err == nil || errors.Is(err, net.ErrClosed) {
			return conn, err
		}
		if first {
			r.logger.Warn("cannot accept connections; retrying", "address", r.Addr().String(), "error", err)
		}
		time.Sleep(retryPause)
	}
}
