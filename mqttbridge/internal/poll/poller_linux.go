package poll

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// eventsAtOnce is how many events one system call takes from the kernel.
const eventsAtOnce = 256

// poller is the epoll set of one listener and of the sockets that it has accepted. Its goroutine passes each
// event and timer on to its socket, and ends when the last of them is closed.
type poller struct {
	addr net.Addr // the listener's
	fd   int
	// file has the set in the Go runtime's own, so that no thread is blocked in waiting for it.
	file    *os.File
	timers  timers
	running sync.WaitGroup

	mu sync.Mutex
	// sockets is indexed by file descriptor. users counts them, and the caller of newPoller until its release.
	sockets []*conn
	users   int
}

func newPoller(addr net.Addr) (*poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(os.NewSyscallError("fcntl", err), unix.Close(fd))
	}
	p := &poller{addr: addr, fd: fd, file: os.NewFile(uintptr(fd), "epoll"), users: 1}
	p.timers.epoll = p.file
	raw, err := p.file.SyscallConn()
	if err == nil {
		err = p.file.SetDeadline(time.Time{}) // This fails if the runtime cannot wait for the file.
	}
	if err != nil {
		return nil, errors.Join(err, p.file.Close())
	}
	p.running.Go(func() { p.run(raw) })
	return p, nil
}

// run returns once the file is closed.
func (p *poller) run(file syscall.RawConn) {
	events := make([]unix.EpollEvent, eventsAtOnce)
	dispatch := func(uintptr) { p.dispatch(events) }
	for {
		err := file.Read(func(fd uintptr) (done bool) {
			dispatch(fd)
			return false
		})
		// Events go before timers, so that a node which was paused does not take its clients for silent.
		if !errors.Is(err, os.ErrDeadlineExceeded) || file.Control(dispatch) != nil {
			return
		}
		for _, socket := range p.timers.takeDue(eventsAtOnce) {
			socket.checkDeadlines()
		}
	}
}

// dispatch passes on events until the set has no more.
func (p *poller) dispatch(events []unix.EpollEvent) {
	for {
		n, err := unix.EpollWait(p.fd, events, 0)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		for _, event := range events[:max(n, 0)] {
			p.mu.Lock()
			socket := p.sockets[event.Fd]
			p.mu.Unlock()
			// The event may be that of a closed socket with the same descriptor. It then costs one needless read.
			if socket != nil {
				socket.handle(event.Events)
			}
		}
		if n < len(events) {
			return
		}
	}
}

// add takes over a socket that does not block, and closes it if it fails.
func (p *poller) add(fd int, remote netip.AddrPort) (*conn, error) {
	c := &conn{poller: p, fd: int32(fd), remote: remote}
	p.mu.Lock()
	if missing := fd + 1 - len(p.sockets); missing > 0 {
		p.sockets = append(p.sockets, make([]*conn, missing)...)
	}
	p.sockets[fd] = c
	p.users++
	p.mu.Unlock()
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLPRI | unix.EPOLLRDHUP | unix.EPOLLOUT | unix.EPOLLET, Fd: c.fd}
	if err := unix.EpollCtl(p.fd, unix.EPOLL_CTL_ADD, fd, &event); err != nil {
		return nil, errors.Join(os.NewSyscallError("epoll_ctl", err), c.Close())
	}
	return c, nil
}

// remove closes a socket, which also takes it out of the epoll set.
func (p *poller) remove(fd int32) error {
	defer p.release()
	p.mu.Lock()
	p.sockets[fd] = nil
	p.mu.Unlock()
	return os.NewSyscallError("close", unix.Close(int(fd)))
}

func (p *poller) release() {
	p.mu.Lock()
	p.users--
	isLast := p.users == 0
	p.mu.Unlock()
	if isLast {
		_ = p.file.Close() // An epoll set has nothing to lose.
		p.running.Wait()
	}
}
