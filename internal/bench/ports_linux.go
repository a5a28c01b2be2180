package bench

import (
	"fmt"
	"math"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// hasManyLoopbackAddresses means that all of 127.0.0.0/8 can be bound without being configured.
const hasManyLoopbackAddresses = true

// localPorts is how many ports the system chooses from for an outgoing connection.
func localPorts() int {
	text, _ := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range") // An error shows in the scan.
	var first, last int
	if _, err := fmt.Sscan(string(text), &first, &last); err != nil {
		return math.MaxUint16
	}
	return last - first + 1
}

// choosePortAtConnect keeps bind from reserving a port, which then could not be used again for another node.
func choosePortAtConnect(_, _ string, socket syscall.RawConn) error {
	return socket.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1) // Without it, bind is only slower.
	})
}
