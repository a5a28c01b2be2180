package faults_test

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/platform/faults"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readWithin(conn net.Conn, patience time.Duration) error {
	_ = conn.SetReadDeadline(time.Now().Add(patience)) // the read fails too, then
	_, err := io.ReadFull(conn, make([]byte, 1))
	return err
}

func TestBytesAreHeldInOneDirectionUntilTheHeal(t *testing.T) {
	t.Parallel()
	for _, direction := range []string{"to", "from"} {
		t.Run(direction, func(t *testing.T) {
			t.Parallel()
			listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
			must(t, err)
			defer listener.Close()
			injector, addr := faults.NewInjector(), listener.Addr().String()
			muted, err := injector.Host().Dial(t.Context(), addr)
			must(t, err)
			defer muted.Close()
			deaf, err := listener.Accept()
			must(t, err)
			defer deaf.Close()
			cut := faults.Faults{HeldTo: []string{addr}}
			if direction == "from" {
				cut, muted, deaf = faults.Faults{HeldFrom: []string{addr}}, deaf, muted
			}

			injector.Set(cut)
			for _, conn := range []net.Conn{muted, deaf} {
				_, err := conn.Write([]byte{1})
				must(t, err)
			}
			must(t, readWithin(muted, eventually.Timeout))
			if err := readWithin(deaf, 50*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatalf("a read of held bytes ended with %v", err)
			}
			injector.Set(faults.Faults{})
			must(t, readWithin(deaf, eventually.Timeout))
		})
	}
}
