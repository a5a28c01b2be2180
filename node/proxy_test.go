package node_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

// Both headers name a client at an address that is kept for documentation.
const (
	textHeader   = "PROXY TCP4 192.0.2.7 192.0.2.1 4242 1883\r\n"
	binaryHeader = "\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0c" + "\xc0\x00\x02\x07" + "\xc0\x00\x02\x01" + "\x10\x92\x07\x5b"
	proxiedAddr  = "192.0.2.7:4242"
)

var allListeners = []string{"mqtt", "mqtts", "ws", "wss", "http", "https"}

// proxiedNode is a node with every listener on, and some of them behind a load balancer.
type proxiedNode struct {
	addrs map[string]string
	trust *tls.Config
	log   logCapture
}

func startProxied(t *testing.T, proxied []string, balancers ...netip.Prefix) *proxiedNode {
	b, config := new(proxiedNode), newConfig(t, "a")
	b.log.attachTo(t, &config)
	config.MQTTS, config.WS, config.WSS, config.HTTPS = anyPort, anyPort, anyPort, anyPort
	config.AllowAnonymous, config.AdminTokenFile = true, newFile(t, firstToken)
	config.ProxyProtocol, config.ProxyFrom, b.trust = proxied, balancers, giveCertificate(t, &config)
	n := start(t, config)
	b.addrs = map[string]string{"mqtt": n.MQTTAddr(), "mqtts": n.MQTTSAddr(), "ws": n.WSAddr(), "wss": n.WSSAddr(), "http": n.HTTPAddr(), "https": n.HTTPSAddr()}
	return b
}

func (b *proxiedNode) dial(t *testing.T, listener, header string) net.Conn {
	conn := mqtttest.Dial(t, "mqtt", b.addrs[listener], nil)
	must(t, conn.SetDeadline(time.Now().Add(eventually.Timeout)))
	_, err := io.WriteString(conn, header)
	must(t, err)
	return conn
}

// tryListener sends the header and then speaks the listener's protocol, as the client id if that is MQTT.
func (b *proxiedNode) tryListener(t *testing.T, listener, header, id string) (from net.Addr, served bool) {
	conn := b.dial(t, listener, header)
	defer conn.Close()
	if from = conn.LocalAddr(); listener == "mqtts" || listener == "wss" || listener == "https" {
		conn = tls.Client(conn, b.trust)
	}
	switch listener {
	case "http", "https":
		_, _ = fmt.Fprintf(conn, "GET /v1/status HTTP/1.1\r\nHost: broker.example\r\nAuthorization: Bearer %s\r\n\r\n", firstToken)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		return from, err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	case "ws", "wss":
		dialer := websocket.Dialer{Subprotocols: []string{"mqtt"}, NetDialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}
		frames, _, err := dialer.Dial("ws://"+b.addrs[listener]+"/mqtt", nil) //nolint:bodyclose // it is in memory
		if err != nil {
			return from, false
		}
		conn = &mqtttest.WebSocket{Conn: conn, Frames: frames}
	}
	client := mqtttest.NewClient(t, conn, 5)
	client.Queue(mqtttest.ConnectPacket(mqtttest.Options{ID: id}))
	connack, err := client.Await(packets.Connack)
	return from, err == nil && connack.ReasonCode == 0
}

// expect checks that each listener serves only those who send a header, or only those who send none.
func (b *proxiedNode) expect(t *testing.T, wantsHeader bool, listeners ...string) {
	t.Helper()
	for _, listener := range listeners {
		for kind, header := range map[string]string{"no": "", "text": textHeader, "binary": binaryHeader} {
			id := listener + "-" + kind
			from, served := b.tryListener(t, listener, header, id)
			switch {
			case served != (wantsHeader == (header != "")):
				t.Errorf("%s with %s header: served is %t", listener, kind, served)
			case !served || listener == "http" || listener == "https":
			case wantsHeader:
				b.log.await(t, "client="+id+" from="+proxiedAddr)
			default:
				b.log.await(t, "client="+id+" from="+from.String())
			}
		}
	}
}

func TestProxyHeaderIsRequiredAndNamesTheClient(t *testing.T) {
	b := startProxied(t, allListeners, netip.MustParsePrefix("127.0.0.1/32"))
	for _, listener := range allListeners { // a header that is slow to come must hold up nobody
		b.dial(t, listener, textHeader[:10])
	}
	b.expect(t, true, allListeners...)

	// This is the one place where the API names its client.
	b.dial(t, "https", textHeader+"this is not TLS")
	b.log.await(t, `a TLS handshake failed" from=`+proxiedAddr)
}

func TestOnlyTheNamedListenersTakeAProxyHeader(t *testing.T) {
	b := startProxied(t, []string{"mqtts", "http"}, netip.MustParsePrefix("192.0.2.0/24"), netip.MustParsePrefix("127.0.0.0/8"))
	b.expect(t, true, "mqtts", "http")
	b.expect(t, false, "mqtt", "ws", "wss", "https")
}

func TestOnlyBalancersMaySendAProxyHeader(t *testing.T) {
	startProxied(t, allListeners, netip.MustParsePrefix("192.0.2.0/24")).expect(t, false, allListeners...)
}
