package accept_test

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/platform/accept"
)

// These tests run on synctest's clock, so their times are exact and take none.
const grace = time.Second

// pipes is a listener at which a client is always waiting. A goroutine that is blocked on a
// real socket would stop that clock.
type pipes struct{ net.Listener }

func (pipes) Close() error { return nil }

func (pipes) Accept() (net.Conn, error) {
	server, _ := net.Pipe()
	return server, nil
}

func isOpen(conn net.Conn) bool { return !errors.Is(conn.SetDeadline(time.Time{}), io.ErrClosedPipe) }

// knock starts an Accept, and returns once that has ended or has to wait.
func knock(l net.Listener) <-chan net.Conn {
	entered := make(chan net.Conn, 1)
	go func() {
		conn, _ := l.Accept()
		entered <- conn
	}()
	synctest.Wait()
	return entered
}

func enter(t *testing.T, l net.Listener, after time.Duration) net.Conn {
	t.Helper()
	began := time.Now()
	conn := <-knock(l)
	if waited := time.Since(began); waited != after {
		t.Fatalf("entered after %s, want %s", waited, after)
	}
	return conn
}

func expectOpen(t *testing.T, want map[net.Conn]bool) {
	t.Helper()
	for conn, open := range want {
		if isOpen(conn) != open {
			t.Errorf("a socket should have open = %t", open)
		}
	}
}

func expectKeptOut(t *testing.T, entered <-chan net.Conn) {
	t.Helper()
	select {
	case <-entered:
		t.Fatal("a socket has entered a full limiter")
	case <-time.After(100 * grace):
	}
}

func TestOldestUnauthenticatedSocketIsEvictedAfterItsGrace(t *testing.T) {
	for name, bounds := range map[string][2]int{"sockets": {3, 100}, "unauthenticated": {100, 2}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				limiter := accept.NewLimiter(bounds[0], bounds[1], grace)
				l, other := limiter.Listener(pipes{}), limiter.Listener(pipes{})
				known := enter(t, l, 0)
				accept.MarkAuthenticated(tls.Server(known, nil))
				first, second := enter(t, l, 0), enter(t, other, 0)
				third := enter(t, other, grace)
				expectOpen(t, map[net.Conn]bool{known: true, first: false, second: true})
				if load := limiter.Load(); load.Accepted != 4 || load.Evicted != 1 || load.Open.Depth != 3 || load.Unauthenticated.Depth != 2 {
					t.Errorf("the load is %+v", load)
				}
				enter(t, l, 0) // the second's grace has run out meanwhile
				expectOpen(t, map[net.Conn]bool{known: true, second: false, third: true})

				// The owners of the expelled find out late, which must make no more room.
				accept.MarkAuthenticated(first)
				_, _ = first.Close(), second.Close()
				enter(t, l, grace)
			})
		})
	}
}

func TestSocketThatAuthenticatesFreesItsPlaceAndStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, began := accept.NewLimiter(2, 1, grace).Listener(pipes{}), time.Now()
		first, waiting := enter(t, l, 0), knock(l)
		accept.MarkAuthenticated(first)
		if <-waiting; time.Since(began) != 0 || !isOpen(first) {
			t.Errorf("entered after %s, and the first has open = %t", time.Since(began), isOpen(first))
		}
	})
}

func TestKnownSocketsMakeWayOnlyByClosing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := accept.NewLimiter(2, 2, grace).Listener(pipes{})
		first, second, waiting := enter(t, l, 0), enter(t, l, 0), knock(l)
		accept.MarkAuthenticated(first) // while the third waits for its place
		accept.MarkAuthenticated(second)
		expectKeptOut(t, waiting)
		expectOpen(t, map[net.Conn]bool{first: true, second: true})

		_, _ = first.Close(), first.Close()
		accept.MarkAuthenticated(<-waiting)
		expectKeptOut(t, knock(l))
		_ = l.Close()
	})
}

// last remembers the socket that it gave last.
type last struct {
	pipes
	conn net.Conn
}

func (l *last) Accept() (_ net.Conn, err error) {
	l.conn, err = l.pipes.Accept()
	return l.conn, err
}

func TestCloseEndsTheWaitAndTheSocketThatWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := new(last)
		l := accept.NewLimiter(1, 1, grace).Listener(inner)
		inside := enter(t, l, 0)
		time.AfterFunc(grace/2, func() { _, _ = l.Close(), l.Close() })
		if _, err := l.Accept(); !errors.Is(err, net.ErrClosed) {
			t.Errorf("got %v", err)
		}
		expectOpen(t, map[net.Conn]bool{inside: true, inner.conn: false})
	})
}
