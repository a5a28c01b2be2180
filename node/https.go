package node

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"

	"github.com/braidmq/braidmq/internal/platform/accept"
)

// plainHTTPRefusal answers a request that came without TLS.
const plainHTTPRefusal = "HTTP/1.0 400 Bad Request\r\n\r\nThis port speaks HTTPS: put https:// before its address.\n"

// httpsListener stands in for tls.NewListener, whose handshakes net/http would run without taking turns.
type httpsListener struct {
	net.Listener
	config   *tls.Config
	failures *accept.HandshakeLog
}

func (l httpsListener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	secure, handshake := accept.TLSServer(socket, l.config)
	return httpsConn{secure, sync.OnceValue(func() error {
		err := handshake()
		if err != nil {
			l.failures.Failed(socket, err)
		}
		if header, ok := errors.AsType[tls.RecordHeaderError](err); ok && header.Conn != nil {
			_, _ = io.WriteString(socket, plainHTTPRefusal) // The client may be gone already.
		}
		return err
	})}, nil
}

// httpsConn shakes hands in its first read, so the server's time for a header bounds that too.
type httpsConn struct {
	net.Conn
	handshake func() error
}

func (c httpsConn) Read(p []byte) (int, error) {
	if err := c.handshake(); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

func (c httpsConn) CloseWrite() error { return accept.CloseWrite(c.Conn) }
func (c httpsConn) NetConn() net.Conn { return c.Conn }

// forHTTPS rules out old versions of TLS, and HTTP/2, whose streams would get past the limit on
// sockets. A configuration that is chosen for one client replaces the whole, so it needs the same.
func forHTTPS(config *tls.Config) *tls.Config {
	if config == nil {
		return nil
	}
	config = config.Clone()
	config.NextProtos, config.MinVersion = nil, max(config.MinVersion, tls.VersionTLS12)
	if choose := config.GetConfigForClient; choose != nil {
		config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			chosen, err := choose(hello)
			return forHTTPS(chosen), err
		}
	}
	return config
}
