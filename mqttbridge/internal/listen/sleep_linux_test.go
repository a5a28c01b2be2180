package listen

import (
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/mqttbridge/internal/poll"
)

func TestReadThatWouldBlockLosesNothing(t *testing.T) {
	overEachScheme(t, bind, func(t *testing.T, server, client net.Conn) {
		socket, _ := accept.FindLayer[poll.Socket](server)
		socket.SetReadsWait(false)
		// The longer text takes several TLS records, and leaves bytes in each layer after a read.
		for _, want := range []string{"a", strings.Repeat("0123456", 5000), "b"} {
			if err := readByte(server); !errors.Is(err, poll.ErrWouldBlock) {
				t.Fatalf("a silent client's read gave %v", err)
			}
			send(t, client, want)
			var got []byte
			must(t, begin(t, func() error {
				for p, signal := make([]byte, 100), wake.NewSignal(); len(got) < len(want); {
					n, err := server.Read(p)
					got = append(got, p[:n]...)
					if err != nil && !errors.Is(err, poll.ErrWouldBlock) {
						return err
					} else if err != nil && socket.NotifyReadable(signal) {
						<-signal
					}
				}
				return nil
			})())
			if string(got) != want {
				t.Errorf("a text of %d bytes has changed", len(want))
			}
		}
	})
}
