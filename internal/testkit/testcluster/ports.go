package testcluster

import (
	"math/rand/v2"
	"net"
	"strconv"
	"testing"
)

// Ports come from below the range that systems hand to outgoing connections.
const (
	firstPort = 20000
	portCount = 12000
)

// ReserveAddr returns a loopback address that no other test will take, even while nothing listens on it.
func ReserveAddr(t testing.TB) string {
	t.Helper()
	return ReserveAddrs(t, 1)[0]
}

// ReserveAddrs is like ReserveAddr, for count consecutive ports.
func ReserveAddrs(t testing.TB, count int) (addrs []string) {
	t.Helper()
	for range 1000 {
		for port := firstPort + rand.IntN(portCount-count); ; port++ {
			addr := "127.0.0.1:" + strconv.Itoa(port)
			if !reservePort(t, addr) {
				addrs = nil
				break
			}
			addrs = append(addrs, addr)
			if len(addrs) == count {
				return addrs
			}
		}
	}
	t.Fatal("no free port on loopback")
	return nil
}

// reservePort binds the UDP port with addr's number until the test ends, as a lock that works across processes. It
// reports whether it got the lock and the TCP port is free.
func reservePort(t testing.TB, addr string) bool {
	var listen net.ListenConfig
	held, err := listen.ListenPacket(t.Context(), "udp", addr)
	if err != nil {
		return false
	}
	t.Cleanup(func() { _ = held.Close() })
	probe, err := listen.Listen(t.Context(), "tcp", addr)
	return err == nil && probe.Close() == nil
}
