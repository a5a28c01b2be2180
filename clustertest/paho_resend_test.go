package clustertest_test

import (
	"bytes"
	"net"
	"net/url"
	"sync"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/eclipse/paho.mqtt.golang/packets"
)

// resendDetector notes which messages a paho.mqtt.golang client sends again after their PUBREL.
type resendDetector struct {
	mu       sync.Mutex
	payloads map[uint16]string
	released map[string]bool
	again    map[string]int
}

func newResendDetector() *resendDetector {
	return &resendDetector{payloads: map[uint16]string{}, released: map[string]bool{}, again: map[string]int{}}
}

func (w *resendDetector) sentAfterRelease(payload string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.again[payload]
}

func (w *resendDetector) dial(server *url.URL, options mqtt.ClientOptions) (net.Conn, error) {
	conn, err := options.Dialer.Dial("tcp", server.Host)
	if err != nil {
		return nil, err
	}
	return inspectedConn{conn, w}, nil
}

type inspectedConn struct {
	net.Conn
	*resendDetector
}

// Write is given one whole packet at a time.
func (c inspectedConn) Write(b []byte) (int, error) {
	written, err := packets.ReadPacket(bytes.NewReader(b))
	if err != nil {
		return 0, err
	}
	c.mu.Lock()
	switch pk := written.(type) {
	case *packets.PublishPacket:
		payload := string(pk.Payload)
		if c.payloads[pk.MessageID] = payload; c.released[payload] {
			c.again[payload]++
		}
	case *packets.PubrelPacket:
		c.released[c.payloads[pk.MessageID]] = true
	}
	c.mu.Unlock()
	return c.Conn.Write(b)
}
