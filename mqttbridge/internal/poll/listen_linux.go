package poll

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// inheritedOptions are those that package net sets on each socket that it accepts, with a system call for each.
// Linux copies them from the listening socket, which needs none.
var inheritedOptions = [...]struct{ level, name, value int }{
	{unix.IPPROTO_TCP, unix.TCP_NODELAY, 1},
	{unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1},
	{unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, 15},
	{unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, 15},
	{unix.IPPROTO_TCP, unix.TCP_KEEPCNT, 9},
}

// Listen binds a TCP address. prepare may set options on the listening socket, which the accepted ones inherit.
// Closing the listener leaves those open, and each of them must be closed too.
func Listen(ctx context.Context, network, address string, prepare func(syscall.RawConn)) (net.Listener, error) {
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error {
		prepare(socket)
		return socket.Control(func(fd uintptr) {
			for _, o := range inheritedOptions {
				_ = unix.SetsockoptInt(int(fd), o.level, o.name, o.value) // Package net too goes on without them.
			}
		})
	}}
	config.SetMultipathTCP(false) // Such a listener does not pass on every option.
	bound, err := config.Listen(ctx, network, address)
	if err != nil {
		return nil, err
	}
	defer bound.Close()
	fd, err := duplicate(bound.(*net.TCPListener))
	if err != nil {
		return nil, err
	}
	p, err := newPoller(bound.Addr())
	if err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	defer p.release()
	socket, err := p.add(fd, netip.AddrPort{})
	if err != nil {
		return nil, err
	}
	return &listener{socket}, nil
}

// duplicate returns a file descriptor for the socket that the Go runtime does not know.
func duplicate(socket syscall.Conn) (fd int, _ error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	var failure error
	err = raw.Control(func(own uintptr) { fd, failure = unix.FcntlInt(own, unix.F_DUPFD_CLOEXEC, 0) })
	return fd, cmp.Or(err, os.NewSyscallError("fcntl", failure))
}

type listener struct {
	// socket is readable when a client waits to be accepted.
	socket *conn
}

func (l *listener) Addr() net.Addr { return l.socket.poller.addr }
func (l *listener) Close() error   { return l.socket.Close() }

func (l *listener) Accept() (net.Conn, error) {
	s := l.socket
	s.in.calls.Lock()
	defer s.in.calls.Unlock()
	for {
		if err := s.begin(&s.in); err != nil {
			return nil, err
		}
		accepted, err := l.acceptOne()
		switch {
		case err == nil:
			return accepted, nil
		case errors.Is(err, unix.EAGAIN):
			s.await(&s.in)
		case !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ECONNABORTED):
			return nil, err
		}
	}
}

func (l *listener) acceptOne() (*conn, error) {
	// The Accept4 of package unix would make a second system call, to ask for the socket's protocol.
	fd, from, err := syscall.Accept4(int(l.socket.fd), unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("accept4", err)
	}
	return l.socket.poller.add(fd, addrPort(from))
}

func addrPort(address syscall.Sockaddr) netip.AddrPort {
	switch a := address.(type) {
	case *syscall.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *syscall.SockaddrInet6:
		ip := netip.AddrFrom16(a.Addr)
		if a.ZoneId != 0 {
			ip = ip.WithZone(strconv.Itoa(int(a.ZoneId)))
		}
		return netip.AddrPortFrom(ip, uint16(a.Port))
	}
	return netip.AddrPort{}
}
