package poll

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pair returns both ends of a connection whose listener is closed already.
func pair(t *testing.T) (server *conn, client *net.TCPConn) {
	l, err := Listen(t.Context(), "tcp", "127.0.0.1:0", func(syscall.RawConn) {})
	must(t, err)
	return pairOn(t, l)
}

func pairOn(t *testing.T, l net.Listener) (server *conn, client *net.TCPConn) {
	defer l.Close()
	client, err := net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr))
	must(t, err)
	accepted, err := l.Accept()
	must(t, err)
	t.Cleanup(func() { _, _ = accepted.Close(), client.Close() })
	return accepted.(*conn), client
}

func awaitRaise(t *testing.T, signal wake.Signal) {
	t.Helper()
	select {
	case <-signal:
	case <-time.After(eventually.Timeout):
		t.Fatal("the waiter was not raised")
	}
}

// readSleeping reads as a connection's reader does.
func readSleeping(t *testing.T, c *conn, p []byte) (int, error) {
	t.Helper()
	c.SetReadsWait(false)
	for signal := wake.NewSignal(); ; {
		if n, err := c.Read(p); !errors.Is(err, ErrWouldBlock) {
			return n, err
		}
		if c.NotifyReadable(signal) {
			awaitRaise(t, signal)
		}
	}
}

// awaitEvents returns once the poller has told the socket of something that makes reads stop short.
func awaitEvents(t *testing.T, c *conn) {
	eventually.Check(t, func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		if !c.in.mayStopShort {
			return errors.New("the event has not come")
		}
		return nil
	})
}

func TestSleepingReaderMissesNoByte(t *testing.T) {
	server, client := pair(t)
	want := make([]byte, limits.MiB)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	var sending sync.WaitGroup
	defer sending.Wait()
	defer server.Close()
	sending.Go(func() {
		// Each piece is echoed before the next is sent, so no later event makes up for a lost one.
		for rest := want; len(rest) > 0; {
			n, _ := client.Write(rest[:min(len(rest), 1+rand.IntN(1024))])
			if _, err := io.ReadFull(client, make([]byte, n)); err != nil || n == 0 {
				return
			}
			rest = rest[n:]
		}
	})
	var got []byte
	for len(got) < len(want) {
		p := make([]byte, 1+rand.IntN(1024))
		n, err := readSleeping(t, server, p)
		must(t, err)
		got = append(got, p[:n]...)
		_, err = server.Write(p[:n])
		must(t, err)
	}
	if !bytes.Equal(got, want) {
		t.Error("the bytes have changed")
	}
}

func TestEndThatCameWithTheLastBytesIsSeen(t *testing.T) {
	server, client := pair(t)
	_, err := client.Write([]byte("last"))
	must(t, errors.Join(err, client.CloseWrite()))
	awaitEvents(t, server)
	p := make([]byte, 100)
	if n, err := readSleeping(t, server, p); string(p[:n]) != "last" {
		t.Fatalf("read %q and %v", p[:n], err)
	}
	if _, err := readSleeping(t, server, p); !errors.Is(err, io.EOF) {
		t.Errorf("got %v, want the end", err)
	}
}

func TestBytesBehindUrgentDataAreRead(t *testing.T) {
	server, client := pair(t)
	raw, err := client.SyscallConn()
	must(t, err)
	must(t, raw.Control(func(fd uintptr) {
		must(t, unix.Sendto(int(fd), []byte("a!"), unix.MSG_OOB|unix.MSG_MORE, nil))
		must(t, unix.Sendto(int(fd), []byte("b"), 0, nil))
	}))
	awaitEvents(t, server)
	for got, p := "", make([]byte, 100); got != "ab"; {
		n, err := readSleeping(t, server, p)
		must(t, err)
		got += string(p[:n])
	}
}

func TestSleepingReaderIsRaised(t *testing.T) {
	soon := func() time.Time { return time.Now().Add(10 * time.Millisecond) }
	for name, c := range map[string]struct {
		change func(*conn) error
		want   error
	}{
		"by a deadline that moves closer": {func(c *conn) error { return c.SetReadDeadline(soon()) }, os.ErrDeadlineExceeded},
		"by a deadline that moves away": {func(c *conn) error {
			return errors.Join(c.SetReadDeadline(soon()), c.SetReadDeadline(soon().Add(20*time.Millisecond)))
		}, os.ErrDeadlineExceeded},
		"by a close": {(*conn).Close, net.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			server, _ := pair(t)
			must(t, server.SetReadDeadline(time.Now().Add(time.Hour)))
			signal := wake.NewSignal()
			if !server.NotifyReadable(signal) {
				t.Fatal("a silent client's socket is readable")
			}
			must(t, c.change(server))
			awaitRaise(t, signal)
			if _, err := readSleeping(t, server, make([]byte, 1)); !errors.Is(err, c.want) {
				t.Errorf("got %v, want %v", err, c.want)
			}
		})
	}
}

func TestTimersComeDueInOrderOfTheirLastTimes(t *testing.T) {
	server, _ := pair(t)
	all := timers{epoll: server.poller.file}
	sockets, want := make([]conn, 200), map[*conn]instant{}
	for range 1000 {
		switch socket := &sockets[rand.IntN(len(sockets))]; rand.IntN(4) {
		case 0:
			all.stop(socket)
			delete(want, socket)
		case 1:
			all.set(socket, now()+instant(time.Hour))
			delete(want, socket)
		default:
			want[socket] = 1 + rand.N[instant](1000)
			all.set(socket, want[socket])
		}
	}
	var last instant
	for _, socket := range all.takeDue(len(sockets)) {
		if want[socket] == 0 || want[socket] < last {
			t.Fatalf("a timer for %d came after one for %d", want[socket], last)
		}
		last = want[socket]
		delete(want, socket)
	}
	if len(want) > 0 {
		t.Errorf("%d timers did not come", len(want))
	}
}

func TestInputThatCameInTimeIsReadLate(t *testing.T) {
	server, client := pair(t)
	signal := wake.NewSignal()
	server.NotifyReadable(signal)
	_, err := client.Write([]byte("ab"))
	must(t, err)
	awaitRaise(t, signal)
	// A takeover sets a short deadline, which can pass while the reader waits for a worker.
	must(t, server.SetReadDeadline(time.Now()))
	_, err = readSleeping(t, server, make([]byte, 1))
	must(t, err)
	if _, err := readSleeping(t, server, make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the second read gave %v, want a timeout", err)
	}
}

func TestWriteGoesOnWhenTheClientReads(t *testing.T) {
	server, client := pair(t)
	const size = 32 * limits.MiB
	var writing sync.WaitGroup
	defer writing.Wait()
	defer server.Close()
	writing.Go(func() { _, _ = server.Write(make([]byte, size)) })
	must(t, client.SetReadDeadline(time.Now().Add(eventually.Timeout)))
	_, err := io.CopyN(io.Discard, client, size)
	must(t, err)
}

func TestAcceptedSocketHasItsOptionsAndAddresses(t *testing.T) {
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		t.Run(address, func(t *testing.T) {
			l, err := Listen(t.Context(), "tcp", address, func(syscall.RawConn) {})
			if errors.Is(err, unix.EADDRNOTAVAIL) || errors.Is(err, unix.EAFNOSUPPORT) {
				t.Skip(err)
			}
			must(t, err)
			server, client := pairOn(t, l)
			for _, o := range inheritedOptions {
				if got, err := unix.GetsockoptInt(int(server.fd), o.level, o.name); err != nil || got != o.value {
					t.Errorf("option %+v is %d (%v)", o, got, err)
				}
			}
			for _, state := range []string{"open", "closed"} {
				if got, want := server.LocalAddr().String(), client.RemoteAddr().String(); got != want {
					t.Errorf("the %s socket's local address is %s, want %s", state, got, want)
				}
				if got, want := server.RemoteAddr().String(), client.LocalAddr().String(); got != want {
					t.Errorf("the %s socket's remote address is %s, want %s", state, got, want)
				}
				_ = server.Close()
			}
		})
	}
}

func TestPollerEndsWithItsLastSocket(t *testing.T) {
	server, _ := pair(t)
	must(t, server.Close())
	if err := server.Close(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("a second close gave %v", err)
	}
	if err := server.poller.file.Close(); !errors.Is(err, os.ErrClosed) {
		t.Errorf("the epoll set was still open (%v)", err)
	}
}
