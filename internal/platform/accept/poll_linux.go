package accept

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// HasHungUp reports whether either side has closed the TCP socket beneath conn, even with bytes still unread.
func HasHungUp(conn net.Conn) bool { return poll(conn, unix.POLLRDHUP) }

// IsReadable reports whether a read of the TCP socket beneath conn would return at once.
func IsReadable(conn net.Conn) bool { return poll(conn, unix.POLLIN) }

func poll(conn net.Conn, events int16) (happened bool) {
	socket, ok := FindLayer[syscall.Conn](conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, 0) // A failure gives -1.
			happened = ready > 0
		})
	}
	return happened || err != nil
}
