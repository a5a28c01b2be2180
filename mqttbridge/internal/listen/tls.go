package listen

import (
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/platform/accept"
)

const cipherAdvice = "an older device, such as an ESP8266, may need --tls-legacy-ciphers and a certificate with an RSA key"

// TLS serves TLS 1.2 or later. The handshake is part of the first read or write, and the read deadline bounds all of it.
func TLS(inner net.Listener, config *tls.Config, logger *slog.Logger) net.Listener {
	config = config.Clone()
	config.MinVersion = max(config.MinVersion, tls.VersionTLS12)
	return tlsListener{accept.Watched(inner), config, accept.NewHandshakeLog(logger, cipherAdvice)}
}

type tlsListener struct {
	net.Listener
	config   *tls.Config
	failures *accept.HandshakeLog
}

func (l tlsListener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &tlsConn{Conn: socket, failures: l.failures}
	secure, handshake := accept.TLSServer(noWriteDeadline{socket}, l.config)
	c.secure, c.handshake = secure, sync.OnceValue(func() error { return c.afterHandshake(handshake()) })
	return c, nil
}

type tlsConn struct {
	net.Conn
	secure    *tls.Conn
	handshake func() error
	failures  *accept.HandshakeLog

	mu                          sync.Mutex
	established                 bool
	readDeadline, writeDeadline time.Time
}

func (c *tlsConn) afterHandshake(err error) error {
	if err != nil {
		c.failures.Failed(c.Conn, err)
		return err
	}
	return c.changeDeadlines(func() { c.established = true })
}

func (c *tlsConn) Read(p []byte) (int, error) {
	if err := c.handshake(); err != nil {
		return 0, err
	}
	return c.secure.Read(p)
}

func (c *tlsConn) Write(p []byte) (int, error) {
	if err := c.handshake(); err != nil {
		return 0, err
	}
	return c.secure.Write(p)
}

func (c *tlsConn) NetConn() net.Conn { return c.secure }

func (c *tlsConn) CloseWrite() error { return c.secure.CloseWrite() }

func (c *tlsConn) Close() error { return closeAfter(c.Conn, c.CloseWrite) }

func (c *tlsConn) SetDeadline(t time.Time) error {
	return c.changeDeadlines(func() { c.readDeadline, c.writeDeadline = t, t })
}

func (c *tlsConn) SetReadDeadline(t time.Time) error {
	return c.changeDeadlines(func() { c.readDeadline = t })
}

func (c *tlsConn) SetWriteDeadline(t time.Time) error {
	return c.changeDeadlines(func() { c.writeDeadline = t })
}

func (c *tlsConn) changeDeadlines(change func()) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	writeDeadline := c.writeDeadline
	// The handshake writes during a read, and the client may not be reading.
	if !c.established && !c.readDeadline.IsZero() && (writeDeadline.IsZero() || c.readDeadline.Before(writeDeadline)) {
		writeDeadline = c.readDeadline
	}
	return errors.Join(c.Conn.SetReadDeadline(c.readDeadline), c.Conn.SetWriteDeadline(writeDeadline))
}
