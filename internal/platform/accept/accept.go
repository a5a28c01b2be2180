// Package accept has the layers that wrap a listener, whichever protocol it serves. Start with Limiter, which bounds
// the open sockets, and Queue, which bounds the processor time that clients get before they are connected.
package accept

import (
	"errors"
	"log/slog"
	"net"
	"time"
)

const retryPause = 100 * time.Millisecond

// Retrying returns a listener whose Accept fails only once it is closed, and not for a lack of file descriptors.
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

// wrapping is a listener that wraps each socket that it accepts.
type wrapping struct {
	net.Listener
	wrap func(socket net.Conn) net.Conn
}

func (l wrapping) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return l.wrap(socket), nil
}

// FindLayer returns the first T among conn and the connections under it, which each exposes with NetConn as *tls.Conn does.
func FindLayer[T any](conn net.Conn) (T, bool) {
	for {
		found, ok := conn.(T)
		layer, more := conn.(interface{ NetConn() net.Conn })
		if ok || !more {
			return found, ok
		}
		conn = layer.NetConn()
	}
}

// CloseWrite closes the sending half of conn, if conn supports that.
func CloseWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}
