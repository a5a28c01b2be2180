package accept_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/meter"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

// tlsLimiter is a Limiter with one slot for handshakes.
type tlsLimiter struct {
	*accept.Limiter
	t        *testing.T
	listener net.Listener
	cert     mqtttest.Certificate
}

func newTLSLimiter(t *testing.T) tlsLimiter {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	bound, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	limiter := accept.NewLimiter(100, 100, time.Hour)
	d := tlsLimiter{limiter, t, limiter.Listener(bound), mqtttest.NewCertificate(t)}
	t.Cleanup(func() { _ = d.listener.Close() })
	return d
}

func (d tlsLimiter) connect() (client, server net.Conn) {
	client = mqtttest.Dial(d.t, "mqtt", d.listener.Addr().String(), nil)
	server, err := d.listener.Accept()
	if err != nil {
		d.t.Fatal(err)
	}
	d.t.Cleanup(func() { _ = server.Close() })
	return client, server
}

func (d tlsLimiter) serve(socket net.Conn) <-chan error {
	outcome := make(chan error, 1)
	_, handshake := accept.TLSServer(socket, d.cert.Server)
	go func() { outcome <- handshake() }()
	return outcome
}

func (d tlsLimiter) await(want meter.Admission) {
	d.t.Helper()
	eventually.Check(d.t, func() error {
		if got := d.Load().Handshakes; got != want {
			return fmt.Errorf("got %+v, want %+v", got, want)
		}
		return nil
	})
}

// sendHello is the first step of a client that never reads.
func (d tlsLimiter) sendHello(client net.Conn) {
	_ = tls.Client(unread{client}, d.cert.Client).Handshake()
}

type unread struct{ net.Conn }

func (unread) Read([]byte) (int, error) { return 0, net.ErrClosed }

// stalled tells of each write, which then blocks as if the client's window were full.
type stalled struct {
	net.Conn
	writes chan struct{}
}

func (s stalled) Write(p []byte) (int, error) {
	s.writes <- struct{}{}
	<-s.writes
	return s.Conn.Write(p)
}

func (s stalled) NetConn() net.Conn { return s.Conn }

func TestHandshakeHoldsNoTurnWhileItWaitsForItsClient(t *testing.T) {
	d, writes := newTLSLimiter(t), make(chan struct{})
	client, server := d.connect()
	outcome := d.serve(stalled{server, writes})
	d.sendHello(client)
	<-writes
	d.await(meter.Admission{})
	writes <- struct{}{}
	if _, err := client.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	d.await(meter.Admission{})
	_ = client.Close()
	if <-outcome == nil {
		t.Error("a handshake succeeded whose client had left")
	}
}

func TestHandshakeWaitsForItsTurnAndIsSparedIfItsClientLeaves(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells of a close without a read")
	}
	const full = 1 + limits.BlockedHandshakes
	d, hellos := newTLSLimiter(t), 0
	d.cert.Server.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		hellos++
		return nil, nil
	}
	_, other := d.connect()
	var turns []*accept.Turn
	for range full {
		turn, err := accept.SignatureTurn(t.Context(), other, nil)
		if err != nil {
			t.Fatal(err)
		}
		turns = append(turns, turn)
	}
	leaves, server := d.connect()
	left := d.serve(server)
	d.sendHello(leaves)
	stays, server := d.connect()
	stayed := d.serve(server)
	go func() { _ = tls.Client(stays, d.cert.Client).Handshake() }() // The server's outcome tells.
	d.await(meter.Admission{Running: full, Waiting: 2})

	_ = leaves.Close()
	if err := <-left; !errors.Is(err, accept.ErrGone) {
		t.Errorf("the client that left: got %v", err)
	}
	for _, turn := range turns {
		turn.End()
	}
	if err := <-stayed; err != nil || hellos != 1 {
		t.Errorf("the client that stayed: got %v, and %d hellos were answered", err, hellos)
	}
	d.await(meter.Admission{Abandoned: 1})
}
