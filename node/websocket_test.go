package node_test

import (
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/gorilla/websocket"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

// byteByByte writes one byte at a time.
type byteByByte struct{ net.Conn }

func (w byteByByte) Write(p []byte) (int, error) {
	for i := range p {
		if _, err := w.Conn.Write(p[i : i+1]); err != nil {
			return i, err
		}
	}
	return len(p), nil
}

// [MQTT-6.0.0-2]
func TestPacketsNeedNotAlignWithFrames(t *testing.T) {
	l := startListening(t)
	for name, conn := range map[string]net.Conn{
		"a byte a frame":   byteByByte{mqtttest.Dial(t, "ws", l.WSAddr(), nil)},
		"all in one frame": mqtttest.Dial(t, "ws", l.WSAddr(), nil),
	} {
		t.Run(name, func(t *testing.T) {
			c := mqtttest.NewClient(t, conn, 4)
			c.Queue(mqtttest.ConnectPacket(mqtttest.Options{ID: name}))
			c.QueueWithID(mqtttest.SubscribePacket(mqtttest.Filter(name)))
			c.Queue(mqtttest.AtQoS0(mqtttest.Message(name, "one")))
			c.Queue(mqtttest.AtQoS0(mqtttest.Message(name, "two")))
			c.Expect(packets.Connack)
			c.Expect(packets.Suback)
			c.ExpectPayloads("one", "two")
		})
	}
}

// [MQTT-6.0.0-1]
func TestTextFrameClosesTheConnection(t *testing.T) {
	ws := mqtttest.DialWebSocket(t, "ws", startListening(t).WSAddr(), nil)
	c := connectOver(t, ws, mqtttest.Options{ID: "c"})
	must(t, ws.Frames.WriteMessage(websocket.TextMessage, []byte("hello")))
	if _, err := c.Read(); !websocket.IsCloseError(err, websocket.CloseUnsupportedData) {
		t.Errorf("got %v, want close code 1003", err)
	}
}

func TestWebSocketPathsAndOrigins(t *testing.T) {
	l := startListening(t, "https://app.example", "file://", "null")
	for _, c := range []struct {
		scheme, path, origin, host string
		status                     int
		body                       string
	}{
		{"ws", "/mqtt?token=1", "", "", 101, ""},
		{"ws", "/mqtt", "https://127.0.0.1", "", 101, ""},
		{"ws", "/mqtt", "http://localhost:3000", "", 101, ""},
		{"ws", "/mqtt", "https://app.example", "", 101, ""},
		{"wss", "/mqtt", "https://app.example", "", 101, ""},
		{"wss", "/mqtt", "https://broker.example", "broker.example:8084", 101, ""},
		{"ws", "/mqtt", "http://other.example", "other.example:8083", 403, "--ws-origins"},
		{"ws", "/mqtt", "https://other.example", "", 403, "--ws-origins"},
		{"wss", "/mqtt", "https://other.example", "", 403, "--ws-origins"},
		{"ws", "/", "", "", 101, ""},
		{"ws", "/ws", "file://", "", 101, ""},
		{"wss", "/mqtt/x", "null", "", 101, ""},
		{"ws", "/", "https://other.example", "", 403, "--ws-origins"},
	} {
		header := http.Header{}
		if c.origin != "" {
			header.Set("Origin", c.origin)
		}
		if c.host != "" {
			header.Set("Host", c.host)
		}
		dialer := websocket.Dialer{TLSClientConfig: l.trust}
		ws, response, err := dialer.DialContext(testContext(t), c.scheme+"://"+l.addrs[c.scheme]+c.path, header)
		if response == nil {
			t.Fatalf("%+v: %v", c, err)
		} else if err == nil {
			must(t, ws.Close())
		}
		body, err := io.ReadAll(response.Body)
		must(t, response.Body.Close())
		if err != nil || response.StatusCode != c.status || !strings.Contains(string(body), c.body) {
			t.Errorf("%+v: got %d %q (%v)", c, response.StatusCode, body, err)
		}
	}
}
