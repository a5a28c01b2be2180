package node_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

// allListenersNode is a node with all of its listeners on.
type allListenersNode struct {
	*node.Node
	addrs map[string]string
	trust *tls.Config
}

func startListening(t *testing.T, origins ...string) allListenersNode {
	cert := mqtttest.NewCertificate(t)
	config := newConfig(t, "a")
	config.MQTTS, config.WS, config.WSS, config.TLS, config.WSOrigins = anyPort, anyPort, anyPort, cert.Server, origins
	n := start(t, config)
	return allListenersNode{n, map[string]string{"mqtt": n.MQTTAddr(), "mqtts": n.MQTTSAddr(), "ws": n.WSAddr(), "wss": n.WSSAddr()}, cert.Client}
}

func (l allListenersNode) connect(t *testing.T, scheme string, o mqtttest.Options) *mqtttest.Client {
	return connectOver(t, mqtttest.Dial(t, scheme, l.addrs[scheme], l.trust), o)
}

func connectOver(t *testing.T, conn net.Conn, o mqtttest.Options) *mqtttest.Client {
	t.Helper()
	o.Version = 5
	c := mqtttest.NewClient(t, conn, o.Version)
	c.Queue(mqtttest.ConnectPacket(o))
	if code := c.Expect(packets.Connack).ReasonCode; code != 0 {
		t.Fatalf("refused with code %#x", code)
	}
	return c
}

// stall opens a socket to each listener, and never finishes a handshake.
func (l allListenersNode) stall(t *testing.T) (stalled []net.Conn) {
	for scheme, first := range map[string]string{"mqtt": "\x10", "mqtts": "\x16\x03", "ws": "GET /mqtt HTTP/1.1\r\n", "wss": "\x16\x03"} {
		conn := mqtttest.Dial(t, "mqtt", l.addrs[scheme], nil)
		_, err := io.WriteString(conn, first)
		must(t, err)
		stalled = append(stalled, conn)
	}
	return stalled
}

func expectDisconnect(t *testing.T, c *mqtttest.Client, code byte) {
	t.Helper()
	if got := c.Expect(packets.Disconnect).ReasonCode; got != code {
		t.Errorf("got DISCONNECT %#x, want %#x", got, code)
	}
	if _, err := c.Read(); !errors.Is(err, io.EOF) {
		t.Errorf("got %v, want an orderly close", err)
	}
}

func TestExtraListenersAreOffByDefault(t *testing.T) {
	n := launch(t, newConfig(t, "a"))
	if got := n.MQTTSAddr() + n.WSAddr() + n.WSSAddr(); got != "" {
		t.Errorf("listening on %s", got)
	}
}

func TestPahoOverEachListener(t *testing.T) {
	l := startListening(t)
	payload := bytes.Repeat([]byte("0123456789"), 100_000)
	for _, scheme := range mqtttest.Schemes {
		t.Run(scheme, func(t *testing.T) {
			await := func(token paho.Token) {
				t.Helper()
				if !token.WaitTimeout(eventually.Timeout) {
					t.Fatal("no answer")
				}
				must(t, token.Error())
			}
			c := paho.NewClient(paho.NewClientOptions().AddBroker(scheme + "://" + l.addrs[scheme] + "/mqtt").SetTLSConfig(l.trust))
			await(c.Connect())
			defer c.Disconnect(1000)
			received := make(chan []byte, 1)
			await(c.Subscribe(scheme, 1, func(_ paho.Client, m paho.Message) { received <- m.Payload() }))
			await(c.Publish(scheme, 1, false, payload))
			select {
			case got := <-received:
				if !bytes.Equal(got, payload) {
					t.Errorf("the payload has changed, and has %d bytes", len(got))
				}
			case <-testContext(t).Done():
				t.Error("nothing was delivered")
			}
		})
	}
}

func TestLastDisconnectArrivesOverEachListener(t *testing.T) {
	l := startListening(t)
	for _, scheme := range mqtttest.Schemes {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			silent := l.connect(t, scheme, mqtttest.Options{ID: scheme + "-silent", Keepalive: 1})
			first := l.connect(t, scheme, mqtttest.Options{ID: scheme})
			second := l.connect(t, scheme, mqtttest.Options{ID: scheme})
			expectDisconnect(t, first, 0x8E)
			second.QueueBytes(0x30, 2, 0, 9) // a topic longer than its packet
			expectDisconnect(t, second, 0x81)
			expectDisconnect(t, silent, 0x8D)
		})
	}
}

func TestStalledHandshakeBlocksNobodyAndIsCutOff(t *testing.T) {
	t.Parallel()
	l := startListening(t)
	stalled := l.stall(t)
	var served []*mqtttest.Client
	for _, scheme := range mqtttest.Schemes {
		served = append(served, l.connect(t, scheme, mqtttest.Options{ID: scheme}))
	}
	for _, conn := range stalled {
		must(t, conn.SetReadDeadline(time.Now().Add(time.Millisecond)))
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the others were served only after a stalled socket had ended (%v)", err)
		}
	}
	// Once these are cut off, the handshake's limit has passed for the served too.
	for _, conn := range append(stalled, l.stall(t)...) {
		must(t, conn.SetReadDeadline(time.Now().Add(eventually.Timeout)))
		if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Error("a stalled socket is still open")
		}
	}
	for _, c := range served {
		c.Ping()
	}
}

func TestCloseWithOpenConnectionsLeavesNothing(t *testing.T) {
	l := startListening(t)
	l.stall(t)
	var clients []*mqtttest.Client
	for _, scheme := range mqtttest.Schemes {
		mqtttest.Dial(t, scheme, l.addrs[scheme], l.trust) // sends no CONNECT
		clients = append(clients, l.connect(t, scheme, mqtttest.Options{ID: scheme}))
	}
	must(t, l.Close())
	eventually.Check(t, func() error {
		var stacks strings.Builder
		must(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
		for _, owner := range []string{"/mqttbridge", "/listeners.", "net/http.(*conn)", "net/http.(*Server)"} {
			if strings.Contains(stacks.String(), owner) {
				return fmt.Errorf("a goroutine of %s is left:\n%s", owner, &stacks)
			}
		}
		return nil
	})
	for _, c := range clients {
		expectDisconnect(t, c, 0x8B)
	}
}
