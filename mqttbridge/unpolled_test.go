package mqttbridge_test

import (
	"net"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/mqttbridge"
)

// opaqueListener hides what lies beneath its sockets. They then cannot report input, as on systems other than Linux.
type opaqueListener struct{ net.Listener }

func (l opaqueListener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	return struct{ net.Conn }{socket}, err
}

func TestSocketThatCannotReportInputIsServed(t *testing.T) {
	f := newAutoCommit(t, func(c *mqttbridge.Config) { c.Listener = opaqueListener{c.Listener} })
	o := persistent(v5)
	o.Keepalive = 1
	c := f.connect(o)
	c.Queue(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Pingreq}})
	c.Expect(packets.Pingresp)
	c.ExpectEnd(packets.ErrKeepAliveTimeout.Code)
}
