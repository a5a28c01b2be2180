// Package accept has the layers that go on a bound listener, whatever is spoken on it.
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

func (p retrying) Accept() (net.Conn, error) {
	for first := true; ; first = false {
		conn, err := p.Listener.Accept()
		if err == nil || errors.Is(err, net.ErrClosed) {
			return conn, err
		}
		if first {
			p.logger.Warn("cannot accept connections; retrying", "address", p.Addr().String(), "error", err)
		}
		time.Sleep(retryPause)
	}
}
