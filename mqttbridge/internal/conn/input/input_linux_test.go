package input_test

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/env"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/input"
)

// lateSocket lets each short read deadline pass before the read begins, as happens on a loaded machine.
type lateSocket struct{ net.Conn }

func (s lateSocket) NetConn() net.Conn { return s.Conn }

func (s lateSocket) SetReadDeadline(deadline time.Time) error {
	if time.Until(deadline) < 10*time.Millisecond {
		deadline = time.Now()
	}
	return s.Conn.SetReadDeadline(deadline)
}

func TestProbeOnALoadedNodeFindsBytesThatHaveArrived(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	socket, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()

	in := input.New(&env.Conn{Node: new(env.Node)}, lateSocket{socket}, 1024, nil)
	if pipelined, closed := in.Probe(); pipelined || closed {
		t.Fatalf("a silent client has pipelined %t, closed %t", pipelined, closed)
	}
	if _, err := client.Write([]byte{0xc0, 0}); err != nil {
		t.Fatal(err)
	}
	eventually.Check(t, func() error {
		if !accept.IsReadable(socket) {
			return errors.New("the PINGREQ has not arrived")
		}
		return nil
	})
	if pipelined, closed := in.Probe(); !pipelined || closed || in.Received != 2 {
		t.Errorf("after a PINGREQ: pipelined %t, closed %t, %d bytes", pipelined, closed, in.Received)
	}
}
