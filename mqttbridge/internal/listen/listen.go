// Package listen makes TCP, TLS and WebSocket look alike to a connection. Accept
// never waits for one client's handshake, and fails only once its listener is
// closed. Every net.Conn that it returns keeps these promises:
//
//   - A read past its deadline gives os.ErrDeadlineExceeded, and loses nothing:
//     reads and writes can go on. Only a TLS handshake does not survive that.
//   - Any goroutine may set a deadline, which reaches a call that is blocked.
//   - CloseWrite tells the client that nothing follows, and reading can go on. It
//     is a write, and so waits until the write deadline.
//   - Close does not wait for the client beyond a moment.
//   - RemoteAddr is the client's.
//
// A write that times out ends writing for good. TLS and WebSocket also write by
// themselves, to answer a new key or a ping, so a write deadline must be cleared
// if the connection is to outlive it.
package listen

import (
	"log/slog"
	"net"
	"time"

	"github.com/braidmq/braidmq/internal/platform/accept"
)

// TCP prepares a bound listener for MQTT. TLS and WebSocket go on top of it.
func TCP(bound net.Listener, logger *slog.Logger) net.Listener {
	return tcpListener{accept.Retrying(bound, logger)}
}

type tcpListener struct{ net.Listener }

func (l tcpListener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if tcp, ok := accept.FindLayer[*net.TCPConn](socket); ok {
		limitUnsent(tcp)
	}
	return socket, err
}

// noWriteDeadline is a socket as a library gets it. Both crypto/tls and gorilla/websocket set
// write deadlines of their own, which would undo the connection's.
type noWriteDeadline struct{ net.Conn }

func (l noWriteDeadline) NetConn() net.Conn { return l.Conn }

func (noWriteDeadline) SetDeadline(time.Time) error { return nil }

func (noWriteDeadline) SetWriteDeadline(time.Time) error { return nil }

// closeWait is how long Close may try to tell the client.
const closeWait = 100 * time.Millisecond

// closeAfter gives farewell a moment to write, and closes the socket. It uses no
// deadline, since another goroutine could move that.
func closeAfter(socket net.Conn, notify func() error) error {
	cutOff := time.AfterFunc(closeWait, func() { _ = socket.Close() })
	_ = notify() // the client may be gone, or told already
	if !cutOff.Stop() {
		return nil
	}
	return socket.Close()
}
