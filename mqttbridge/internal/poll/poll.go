// Package poll has TCP sockets that need no goroutine to wait for input, so that an idle connection costs no stack.
// Start at Socket, and go on in conn_linux.go.
//
// On Linux the sockets are in an epoll set of this package's, and not in the Go runtime's, which can only wake a
// goroutine that is blocked in a read. On other systems Listen returns the standard library's sockets. Those are no
// Socket, and their reader keeps its goroutine.
package poll

// Waiter is told that a socket is ready. Raise must not block.
type Waiter interface{ Raise() }

// Socket is what the sockets of Listen have beside the methods of a net.Conn. It is for the socket's one reader.
//
// The layers above a socket, such as TLS, may hold input of their own. So the reader first reads through them without
// waiting, and calls NotifyReadable only once that has given ErrWouldBlock.
type Socket interface {
	// SetReadsWait sets whether a read that finds no input waits, as it does at first, or gives ErrWouldBlock.
	SetReadsWait(wait bool)
	// NotifyReadable has the Waiter raised once, when input arrives, the read deadline passes or the socket is closed.
	// If one of those has happened already, it reports false and does nothing.
	NotifyReadable(Waiter) bool
}

// ErrWouldBlock is the error of a read that may not wait. It is a temporary net.Error, which crypto/tls survives.
var ErrWouldBlock error = wouldBlock{}

type wouldBlock struct{}

func (wouldBlock) Error() string   { return "the socket has no input" }
func (wouldBlock) Timeout() bool   { return false }
func (wouldBlock) Temporary() bool { return true }
