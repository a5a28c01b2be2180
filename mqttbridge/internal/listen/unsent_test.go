//go:build linux || darwin

package listen

import (
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAcceptedSocketHoldsLittleUnsent(t *testing.T) {
	server, _ := serve(t, "mqtt", bind(t)).connect()
	raw, err := server.(syscall.Conn).SyscallConn()
	must(t, err)
	must(t, raw.Control(func(fd uintptr) {
		if got, err := unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT); err != nil || got != unsentBytes {
			t.Errorf("got %d and %v, want %d", got, err, unsentBytes)
		}
	}))
}
