package accept

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// HandshakeLog logs why the TLS handshakes of one listener fail. Failures over its rate, and those
// of sockets that sent nothing, such as a balancer's probes, are logged at the debug level.
type HandshakeLog struct {
	logger       *slog.Logger
	cipherAdvice string
}

// NewHandshakeLog returns a log that gives cipherAdvice, which may be "", if a client shares no cipher suite.
func NewHandshakeLog(logger *slog.Logger, cipherAdvice string) *HandshakeLog {
	const burst, thenOneEvery = 5, 10 * time.Second
	return &HandshakeLog{LimitWarnings(logger, burst, rate.Every(thenOneEvery)), cipherAdvice}
}

// Watched wraps the listener under TLS, so that Failed can tell whether a client has sent anything.
func Watched(l net.Listener) net.Listener {
	return wrapping{l, func(socket net.Conn) net.Conn { return &watchedConn{Conn: socket} }}
}

// Failed logs the failure of a handshake. conn must wrap a socket from Watched.
func (h *HandshakeLog) Failed(conn net.Conn, err error) {
	const message = "a TLS handshake failed"
	details := []any{"from", conn.RemoteAddr().String(), "to", conn.LocalAddr().String(), "error", err}
	if socket, ok := FindLayer[*watchedConn](conn); ok && !socket.hasSent.Load() || errors.Is(err, ErrGone) {
		h.logger.Debug(message, details...)
		return
	}
	if advice := h.advice(err); advice != "" {
		details = append(details, "advice", advice)
	}
	h.logger.Warn(message, details...)
}

// advice suggests a remedy. It matches the error's text, since crypto/tls exports no type for these causes.
func (h *HandshakeLog) advice(err error) string {
	switch text := err.Error(); {
	case strings.Contains(text, "no cipher suite supported"):
		return h.cipherAdvice
	case strings.Contains(text, "unsupported versions"):
		return "the client needs TLS 1.2 or later"
	case strings.Contains(text, "does not look like a TLS handshake"):
		return "the client does not use TLS, and this port does"
	case strings.Contains(text, "bad record MAC"): // TLS 1.3 reports OpenSSL's unencrypted alert this way.
		return "the client may not trust this node's certificate"
	case errors.Is(err, ErrBusy):
		return "more clients are connecting than this node has processor time for: they can try again, and an ECDSA key costs less than an RSA one"
	case errors.Is(err, io.EOF):
		return "the client hung up: it may not trust this node's certificate, or may have run out of memory"
	}
	return ""
}

type watchedConn struct {
	net.Conn
	hasSent atomic.Bool
}

func (c *watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.hasSent.Store(true)
	}
	return n, err
}

func (c *watchedConn) NetConn() net.Conn { return c.Conn }
