package mqttbridge_test

import (
	"net"
	"sync"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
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

func TestSocketThatCannotReportInputIsTakenOverAndShutDown(t *testing.T) {
	f := newAutoCommit(t, func(c *mqttbridge.Config) { c.Listener = opaqueListener{c.Listener} })
	o := persistent(v5)
	first := f.listen(o, nil, "t")
	first.Publish(mqtttest.Message("u", "unheard"))
	second := f.connect(o)
	first.ExpectEnd(packets.ErrSessionTakenOver.Code)
	f.log(marker("t"))
	second.ExpectPayloads(end)

	var closing sync.WaitGroup
	defer closing.Wait()
	closing.Go(f.Close)
	second.ExpectEnd(packets.ErrServerShuttingDown.Code)
}
