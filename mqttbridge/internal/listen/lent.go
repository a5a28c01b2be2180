package listen

import (
	"net"
	"time"
)

// closeWait is how long Close may try to tell the client.
const closeWait = 100 * time.Millisecond

// lent is a socket as a library gets it. Both crypto/tls and gorilla/websocket set
// write deadlines of their own, which would undo the connection's.
type lent struct{ net.Conn }

func (l lent) NetConn() net.Conn              { return l.Conn }
func (lent) SetDeadline(time.Time) error      { return nil }
func (lent) SetWriteDeadline(time.Time) error { return nil }

// closeAfter gives farewell a moment to write, and closes the socket. It uses no
// deadline, since another goroutine could move that.
func closeAfter(socket net.Conn, farewell func() error) error {
	cutOff := time.AfterFunc(closeWait, func() { _ = socket.Close() })
	_ = farewell() // the client may be gone, or told already
	if !cutOff.Stop() {
		return nil
	}
	return socket.Close()
}
