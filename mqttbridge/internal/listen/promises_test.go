package listen

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func expectTimeout(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v, want a timeout", err)
	}
}

func TestReadTimeoutIsNotFatal(t *testing.T) {
	overEach(t, func(t *testing.T, server, client net.Conn) {
		for range 3 {
			must(t, server.SetReadDeadline(time.Now().Add(time.Millisecond)))
			expectTimeout(t, readByte(server))
			send(t, server, "down")
			expect(t, client, "down")
			send(t, client, "up")
			expectTimeout(t, readByte(server))
			must(t, server.SetReadDeadline(time.Time{}))
			expect(t, server, "up")
		}
	})
}

// beginStuckWrite returns once a write that cannot finish is under way.
func beginStuckWrite(t *testing.T, server, client net.Conn) (wait func() error) {
	wait = begin(t, func() error {
		_, err := server.Write(make([]byte, 64*limits.MiB))
		return err
	})
	must(t, readByte(client))
	return wait
}

func TestDeadlineReachesBlockedCalls(t *testing.T) {
	overEach(t, func(t *testing.T, server, client net.Conn) {
		read := begin(t, func() error { return readByte(server) })
		write := beginStuckWrite(t, server, client)
		must(t, server.SetDeadline(time.Now()))
		expectTimeout(t, read())
		expectTimeout(t, write())

		must(t, server.SetReadDeadline(time.Time{}))
		send(t, client, "still heard")
		expect(t, server, "still heard")
	})
}

func TestWriteKeepsAnEarlierDeadline(t *testing.T) {
	overEach(t, func(t *testing.T, server, _ net.Conn) {
		must(t, server.SetWriteDeadline(time.Now()))
		_, err := server.Write([]byte("late"))
		expectTimeout(t, err)
	})
}

func TestCloseWriteFollowsTheDataAndLeavesReading(t *testing.T) {
	overEach(t, func(t *testing.T, server, client net.Conn) {
		send(t, server, "last words")
		must(t, server.(interface{ CloseWrite() error }).CloseWrite())
		if got, err := io.ReadAll(client); err != nil || string(got) != "last words" {
			t.Fatalf("read %q and %v", got, err)
		}
		send(t, client, "reply")
		expect(t, server, "reply")
		must(t, client.Close())
		if err := readByte(server); !errors.Is(err, io.EOF) {
			t.Errorf("got %v, want the end", err)
		}
	})
}

func TestCloseDoesNotWaitForAStuckClient(t *testing.T) {
	overEach(t, func(t *testing.T, server, client net.Conn) {
		send(t, client, "never read")
		write := beginStuckWrite(t, server, client)
		must(t, begin(t, server.Close)())
		if write() == nil {
			t.Error("the write succeeded")
		}
	})
}

func TestRemoteAddrIsTheClients(t *testing.T) {
	overEach(t, func(t *testing.T, server, client net.Conn) {
		if got, want := server.RemoteAddr().String(), client.LocalAddr().String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}

// exhausted has no file descriptor for every other Accept.
type exhausted struct {
	net.Listener
	calls int
}

func (e *exhausted) Accept() (net.Conn, error) {
	if e.calls++; e.calls%2 == 1 {
		return nil, os.NewSyscallError("accept", syscall.EMFILE)
	}
	return e.Listener.Accept()
}

func TestAcceptFailsOnlyOnceClosed(t *testing.T) {
	for _, scheme := range mqtttest.Schemes {
		t.Run(scheme, func(t *testing.T) {
			f := serve(t, scheme, &exhausted{Listener: bind(t)})
			f.connect()
			server, client := f.connect()
			must(t, f.Close())
			if _, err := f.Accept(); !errors.Is(err, net.ErrClosed) {
				t.Errorf("got %v, want a closed listener", err)
			}
			send(t, server, "still open")
			expect(t, client, "still open")
		})
	}
}
