//go:build linux || darwin

package listen

import (
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

// unsentBytes bounds what the kernel holds and has not sent. Unlike a small send
// buffer it leaves the bytes in flight alone, so a distant client loses no speed.
const unsentBytes = 64 * limits.KiB

// limitUnsent keeps a flooded client's PINGRESP from waiting behind megabytes of deliveries. A failure does no other
// harm.
func limitUnsent(socket syscall.RawConn) {
	_ = socket.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentBytes)
	})
}
