package poll

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// conn is a net.Conn and a Socket. The kernel reports only once that a socket has become ready, so conn remembers that.
// The methods that do so are in wait_linux.go.
type conn struct {
	poller *poller
	remote netip.AddrPort
	// timerPlace belongs to the poller's timers. It is one more than the index in their heap, or zero.
	timerPlace int32
	fd         int32
	// readsFail is set while reads may not wait. Only the reader uses it.
	readsFail bool

	// closed, and all below it, is guarded by mu.
	closed  bool
	mu      sync.Mutex
	in, out direction
	// timerAt is when the socket's timer fires, or zero. It is no later than the deadline of any direction that has a waiter.
	timerAt instant
}

func (c *conn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	c.in.calls.Lock()
	defer c.in.calls.Unlock()
	for {
		if err := c.begin(&c.in); err != nil {
			return 0, err
		}
		n, errno := receive(c.fd, p)
		switch {
		case errno == unix.EAGAIN && c.readsFail:
			return 0, ErrWouldBlock
		case errno == unix.EAGAIN:
			c.await(&c.in)
			continue
		}
		c.afterRead(n == len(p) || n <= 0)
		switch {
		case errno == unix.EINTR:
		case errno != 0:
			return 0, os.NewSyscallError("read", errno)
		case n == 0:
			return 0, io.EOF
		default:
			return n, nil
		}
	}
}

func (c *conn) Write(p []byte) (written int, _ error) {
	c.out.calls.Lock()
	defer c.out.calls.Unlock()
	for written < len(p) {
		if err := c.begin(&c.out); err != nil {
			return written, err
		}
		n, errno := send(c.fd, p[written:])
		switch errno {
		case 0:
			written += n
		case unix.EAGAIN:
			c.await(&c.out)
		case unix.EINTR:
		default:
			return written, os.NewSyscallError("write", errno)
		}
	}
	return written, nil
}

func (c *conn) SetReadsWait(wait bool)       { c.readsFail = !wait }
func (c *conn) NotifyReadable(w Waiter) bool { return c.notify(&c.in, w) }

func (c *conn) SetReadDeadline(t time.Time) error  { return c.setDeadline(&c.in, t) }
func (c *conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(&c.out, t) }

func (c *conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c *conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.remote) }

// LocalAddr asks the kernel, because few callers need it. A closed socket has its listener's address.
func (c *conn) LocalAddr() net.Addr {
	var local syscall.Sockaddr
	_ = c.control(func(fd uintptr) { local, _ = syscall.Getsockname(int(fd)) })
	if local == nil {
		return c.poller.addr
	}
	return net.TCPAddrFromAddrPort(addrPort(local))
}

func (c *conn) CloseWrite() error {
	var failure error
	err := c.control(func(fd uintptr) { failure = unix.Shutdown(int(fd), unix.SHUT_WR) })
	return errors.Join(err, os.NewSyscallError("shutdown", failure))
}

func (c *conn) Close() error {
	c.mu.Lock()
	wasClosed := c.closed
	c.closed = true
	c.stopTimer()
	c.raiseAndUnlock()
	if wasClosed {
		return net.ErrClosed
	}
	// The calls under way must end first, because another file may get the descriptor at once.
	c.in.calls.Lock()
	defer c.in.calls.Unlock()
	c.out.calls.Lock()
	defer c.out.calls.Unlock()
	return c.poller.remove(c.fd)
}

// control calls use, which must not block, while the socket is open.
func (c *conn) control(use func(fd uintptr)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	use(uintptr(c.fd))
	return nil
}

// SyscallConn returns a RawConn that supports only Control.
func (c *conn) SyscallConn() (syscall.RawConn, error) { return rawConn{c}, nil }

type rawConn struct{ conn *conn }

func (r rawConn) Control(use func(fd uintptr)) error { return r.conn.control(use) }
func (rawConn) Read(func(uintptr) bool) error        { return errors.ErrUnsupported }
func (rawConn) Write(func(uintptr) bool) error       { return errors.ErrUnsupported }
