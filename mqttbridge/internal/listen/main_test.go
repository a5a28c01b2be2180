package listen

import (
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/auth/weborigin"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

type fixture struct {
	net.Listener
	t      *testing.T
	scheme string
	cert   mqtttest.Certificate
}

func bind(t *testing.T) net.Listener {
	bound, err := Bind(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	return bound
}

func serve(t *testing.T, scheme string, bound net.Listener) fixture {
	logger := slog.New(slog.NewTextHandler(t.Output(), nil))
	f := fixture{TCP(bound, logger), t, scheme, mqtttest.NewCertificate(t)}
	if scheme == "mqtts" || scheme == "wss" {
		f.Listener = TLS(f.Listener, f.cert.Server, logger)
	}
	if strings.HasPrefix(scheme, "ws") {
		f.Listener = WebSocket(f.Listener, weborigin.Policy{}, logger)
	}
	t.Cleanup(func() { _ = f.Close() })
	return f
}

// connect returns both ends of a connection that has carried a byte.
func (f fixture) connect() (server, client net.Conn) {
	accepted := make(chan net.Conn, 1)
	go func() {
		conn, err := f.Accept()
		if err == nil {
			_, _ = conn.Write([]byte("!"))
		}
		accepted <- conn
	}()
	client = mqtttest.Dial(f.t, f.scheme, f.Addr().String(), f.cert.Client)
	must(f.t, client.SetDeadline(time.Now().Add(eventually.Timeout)))
	expect(f.t, client, "!")
	server = <-accepted
	f.t.Cleanup(func() { _ = server.Close() })
	return server, client
}

// bindStandard gives the sockets that Bind does on systems other than Linux.
func bindStandard(t *testing.T) net.Listener {
	bound, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	return bound
}

// overEach runs a test over each scheme, on both kinds of socket.
func overEach(t *testing.T, test func(t *testing.T, server, client net.Conn)) {
	overEachScheme(t, bind, test)
	t.Run("standard", func(t *testing.T) { overEachScheme(t, bindStandard, test) })
}

func overEachScheme(t *testing.T, bind func(*testing.T) net.Listener, test func(t *testing.T, server, client net.Conn)) {
	for _, scheme := range mqtttest.Schemes {
		t.Run(scheme, func(t *testing.T) {
			server, client := serve(t, scheme, bind(t)).connect()
			test(t, server, client)
		})
	}
}

func send(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(conn, text)
	must(t, err)
}

func expect(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got); err != nil || string(got) != want {
		t.Fatalf("read %q and %v, want %q", got, err, want)
	}
}

// begin runs call beside the test, and returns what waits for its result.
func begin(t *testing.T, call func() error) (wait func() error) {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return func() error {
		t.Helper()
		select {
		case err := <-result:
			return err
		case <-time.After(eventually.Timeout):
			t.Fatal("the call is still blocked")
			return nil
		}
	}
}

func readByte(conn net.Conn) error {
	_, err := conn.Read(make([]byte, 1))
	return err
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
