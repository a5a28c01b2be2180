// Package listen makes TCP, TLS and WebSocket look alike to a connection. Start at [TCP], on which [TLS] and [WebSocket]
// are layered. Accept never waits for one client's handshake, and fails only once its listener is closed. Every
// net.Conn that it returns keeps these promises:
//
//   - A read past its deadline gives os.ErrDeadlineExceeded, and loses nothing:
//     reads and writes can go on. Only a TLS handshake does not survive that.
//   - A read that gives poll.ErrWouldBlock loses nothing either. No layer then holds input that a read would return.
//   - Any goroutine may set a deadline, which also applies to a call that is already blocked.
//   - CloseWrite tells the client that nothing follows, and reading can go on. It
//     is a write, and so waits until the write deadline.
//   - Close waits for the client for at most closeWait.
//   - RemoteAddr is the client's.
//
// A write that times out ends writing for good. TLS and WebSocket also write by
// themselves, to answer a new key or a ping, so a write deadline must be cleared
// if the connection is to outlive it.
package listen

import (
	"context"
	"log/slog"
	"net"
	"time"

	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/mqttbridge/internal/poll"
)

// Bind listens on a TCP address, with sockets on which an idle connection needs no goroutine.
func Bind(ctx context.Context, network, address string) (net.Listener, error) {
	return poll.Listen(ctx, network, address, limitUnsent)
}

// TCP prepares a bound listener for MQTT.
func TCP(bound net.Listener, logger *slog.Logger) net.Listener {
	return tcpListener{accept.Retrying(bound, logger)}
}

type tcpListener struct{ net.Listener }

func (l tcpListener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	// Only the sockets of package poll are known to inherit the option from their listener.
	if tcp, ok := accept.FindLayer[*net.TCPConn](socket); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			limitUnsent(raw)
		}
	}
	return socket, err
}

// noWriteDeadline is the socket that crypto/tls or gorilla/websocket gets. It ignores the write deadlines that those
// libraries set, which would undo the connection's own.
type noWriteDeadline struct{ net.Conn }

func (c noWriteDeadline) NetConn() net.Conn              { return c.Conn }
func (noWriteDeadline) SetDeadline(time.Time) error      { return nil }
func (noWriteDeadline) SetWriteDeadline(time.Time) error { return nil }

const closeWait = 100 * time.Millisecond

// closeAfter calls notify, and closes the socket when that returns or after closeWait. It uses a timer, since another
// goroutine could move a deadline.
func closeAfter(socket net.Conn, notify func() error) error {
	timer := time.AfterFunc(closeWait, func() { _ = socket.Close() })
	_ = notify() // The client may be gone, or may have been told already.
	if !timer.Stop() {
		return nil
	}
	return socket.Close()
}
