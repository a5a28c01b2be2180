package mqtttest

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"testing"

	"github.com/gorilla/websocket"

	"github.com/braidmq/braidmq/internal/testkit/eventually"
)

// Schemes names the transports, as the flags and URLs do.
var Schemes = []string{"mqtt", "mqtts", "ws", "wss"}

// Dial connects over one of Schemes, and completes the TLS and WebSocket handshakes.
func Dial(t testing.TB, scheme, addr string, trust *tls.Config) net.Conn {
	t.Helper()
	var (
		conn   net.Conn
		err    error
		dialer = &net.Dialer{Timeout: eventually.Timeout}
	)
	switch scheme {
	case "mqtt":
		conn, err = dialer.Dial("tcp", addr)
	case "mqtts":
		conn, err = tls.DialWithDialer(dialer, "tcp", addr, trust)
	default:
		return DialWebSocket(t, scheme, addr, trust)
	}
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// WebSocket sends each write as one message, and reads a normal close as io.EOF.
type WebSocket struct {
	net.Conn
	Frames  *websocket.Conn
	message io.Reader
}

// DialWebSocket connects over ws or wss.
func DialWebSocket(t testing.TB, scheme, addr string, trust *tls.Config) *WebSocket {
	t.Helper()
	dialer := websocket.Dialer{Subprotocols: []string{"mqtt"}, TLSClientConfig: trust, HandshakeTimeout: eventually.Timeout}
	frames, response, err := dialer.Dial(scheme+"://"+addr+"/mqtt", nil)
	must(t, err)
	must(t, response.Body.Close())
	t.Cleanup(func() { _ = frames.Close() })
	frames.SetCloseHandler(func(int, string) error { return nil }) // so that the test can still write
	return &WebSocket{Conn: frames.NetConn(), Frames: frames}
}

func (w *WebSocket) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil {
		if w.message == nil {
			_, w.message, err = w.Frames.NextReader()
		} else if n, err = w.message.Read(p); errors.Is(err, io.EOF) {
			w.message, err = nil, nil
		}
	}
	if websocket.IsCloseError(err, websocket.CloseNormalClosure) {
		err = io.EOF
	}
	return n, err
}

func (w *WebSocket) Write(p []byte) (int, error) {
	if err := w.Frames.WriteMessage(websocket.BinaryMessage, p); err != nil {
		return 0, err
	}
	return len(p), nil
}
