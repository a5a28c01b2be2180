package input_test

import (
	"errors"
	"net"
	"os"
	"testing"

	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/env"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/input"
)

func socketPair(t *testing.T) (client, socket net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	client, err = net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	socket, err = listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { socket.Close() })
	return client, socket
}

// ping returns once a PINGREQ has arrived at socket.
func ping(t *testing.T, client, socket net.Conn) {
	if _, err := client.Write([]byte{0xc0, 0}); err != nil {
		t.Fatal(err)
	}
	eventually.Check(t, func() error {
		if !accept.IsReadable(socket) {
			return errors.New("the PINGREQ has not arrived")
		}
		return nil
	})
}

func TestReadAheadOnALoadedNodeFindsBytesThatHaveArrived(t *testing.T) {
	client, socket := socketPair(t)
	var in input.Input
	in.Init(&env.Conn{Node: new(env.Node), Socket: mqtttest.LateSocket{Conn: socket}}, 1024, nil)
	if pipelined, closed := in.Probe(); pipelined || closed {
		t.Fatalf("a silent client has pipelined %t, closed %t", pipelined, closed)
	}
	ping(t, client, socket)
	in.ReadAhead()
	if pipelined, closed := in.Probe(); !pipelined || closed || in.Received != 2 {
		t.Errorf("after a PINGREQ: pipelined %t, closed %t, %d bytes", pipelined, closed, in.Received)
	}
}

// emptyLayer gives no bytes although its socket has some, as does a WebSocket whose client sends only pings.
type emptyLayer struct {
	net.Conn
	reads int
}

func (l *emptyLayer) NetConn() net.Conn { return l.Conn }

func (l *emptyLayer) Read([]byte) (int, error) {
	l.reads++
	return 0, os.ErrDeadlineExceeded
}

func TestClientThatKeepsItsSocketReadableCannotProlongAProbe(t *testing.T) {
	client, socket := socketPair(t)
	ping(t, client, socket)
	layer := &emptyLayer{Conn: socket}
	var in input.Input
	in.Init(&env.Conn{Node: new(env.Node), Socket: layer}, 1024, nil)
	if pipelined, closed := in.Probe(); pipelined || closed || layer.reads != 1 {
		t.Errorf("pipelined %t, closed %t after %d reads, want neither after 1", pipelined, closed, layer.reads)
	}
}
