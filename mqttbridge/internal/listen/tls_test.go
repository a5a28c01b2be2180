package listen

import (
	"crypto/tls"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

// given accepts the same connection every time.
type given struct {
	net.Listener
	conn net.Conn
}

func (g given) Accept() (net.Conn, error) { return g.conn, nil }

// deaf never reads.
type deaf struct{ net.Conn }

func (deaf) Read([]byte) (int, error) { return 0, net.ErrClosed }

// overPipe has no buffers, so the server's writes wait for the client's reads.
func overPipe(t *testing.T, config *tls.Config) (server, rawClient net.Conn) {
	near, far := net.Pipe()
	server, err := TLS(given{conn: near}, config, slog.New(slog.DiscardHandler)).Accept()
	must(t, err)
	t.Cleanup(func() { _ = server.Close() })
	return server, far
}

func TestReadDeadlineBoundsTheHandshakesWrites(t *testing.T) {
	cert := mqtttest.NewCertificate(t)
	server, raw := overPipe(t, cert.Server)
	read := begin(t, func() error { return readByte(server) })
	_ = tls.Client(deaf{raw}, cert.Client).Handshake() // sends its hello, and gives up
	must(t, server.SetReadDeadline(time.Now()))
	expectTimeout(t, read())
}

func TestOldTLSIsRefusedWhateverTheConfiguration(t *testing.T) {
	cert := mqtttest.NewCertificate(t)
	cert.Server.MinVersion = tls.VersionTLS10
	cert.Client.MinVersion, cert.Client.MaxVersion = tls.VersionTLS10, tls.VersionTLS11
	server, raw := overPipe(t, cert.Server)
	read := begin(t, func() error { return readByte(server) })
	if err := tls.Client(raw, cert.Client).Handshake(); err == nil || !strings.Contains(err.Error(), "protocol version") {
		t.Fatalf("got %v, want a refusal of the version", err)
	}
	if read() == nil {
		t.Error("the server read a byte")
	}
}
