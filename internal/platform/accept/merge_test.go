package accept_test

import (
	"errors"
	"net"
	"testing"

	"github.com/braidmq/braidmq/internal/platform/accept"
)

func TestMergedListenerAcceptsFromAllAndClosesAll(t *testing.T) {
	parts := make([]net.Listener, 3)
	for i := range parts {
		var err error
		parts[i], err = net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
	}
	l := accept.Merge(parts...)
	for i, addr := range accept.Addrs(l) {
		client, err := net.Dial("tcp", addr.String())
		must(t, err)
		server, err := l.Accept()
		must(t, err)
		if got := server.LocalAddr().String(); got != parts[i].Addr().String() {
			t.Errorf("the connection to %s came in at %s", parts[i].Addr(), got)
		}
		must(t, errors.Join(client.Close(), server.Close()))
	}

	// Close must not wait for someone to accept this one.
	waiting, err := net.Dial("tcp", l.Addr().String())
	must(t, err)
	defer waiting.Close()
	must(t, l.Close())
	for _, closed := range append(parts, l) {
		if _, err := closed.Accept(); !errors.Is(err, net.ErrClosed) {
			t.Errorf("got %v from a closed listener", err)
		}
	}
}
