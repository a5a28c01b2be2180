package accept

import (
	"net"

	"golang.org/x/sys/unix"
)

// HasHungUp reports whether either side has closed the TCP socket beneath conn. It neither
// reads nor waits, so bytes that came before the close may still be unread.
func HasHungUp(conn net.Conn) (hungUp bool) {
	socket, ok := FindLayer[*net.TCPConn](conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0) // A failure gives -1.
			hungUp = ready > 0
		})
	}
	return hungUp || err != nil
}
