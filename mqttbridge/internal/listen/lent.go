package listen

import (
	"net"
	"time"
)

// closeWait is how long Close may try to tell the client.
const closeWait = 100 * time.Millisecond

// noWriteDeadline is a socket as a library gets it. Both crypto/tls and gorilla/websocket set
// write deadlines of their own, which would undo the connection's.
type noWriteDeadline struct{ net.Conn }

func (l noWriteDeadline) NetConn() net.Conn              { return l.Conn }
func (noWriteDeadline) SetDeadline(time.Time) error      { return nil }
func (noWriteDeadline) SetWriteDeadline(time.Time) error { return nil }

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
