// Package mqtttest is an MQTT client for tests. It never acknowledges, pings or reconnects by itself, so a test decides
// every packet. Start with Connect and Client. The package also makes the certificates and files that nodes need.
package mqtttest

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"net"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/eventually"
)

// Options are the fields of a CONNECT.
type Options struct {
	ID string
	// Version is the protocol level. Zero means 4, which is MQTT 3.1.1.
	Version byte
	// Persistent resumes the session, and keeps it afterwards.
	Persistent bool
	Keepalive  uint16
	Properties packets.Properties
	// Will is given as a PUBLISH. Its delay is one of its properties.
	Will *packets.Packet
	// Username and Password are each left out if empty.
	Username, Password string
}

// Client is one connection, for one goroutine at a time. Methods that return no error fail the test instead, so call
// them only on the test's goroutine.
type Client struct {
	// Connack is the broker's answer to the CONNECT.
	Connack packets.Packet

	t       testing.TB
	conn    net.Conn
	in      *bufio.Reader
	out     bytes.Buffer
	version byte
	lastID  uint16
	// deliveries are the PUBLISH packets that arrived while Await was waiting for another kind.
	deliveries []packets.Packet
}

// Open dials addr, and sends nothing.
func Open(t testing.TB, addr string, version byte) *Client {
	t.Helper()
	return NewClient(t, Dial(t, "mqtt", addr, nil), version)
}

// NewClient wraps a connection that the test has made, and sends nothing.
func NewClient(t testing.TB, conn net.Conn, version byte) *Client {
	c := &Client{t: t, conn: conn, version: cmp.Or(version, 4)}
	c.in = bufio.NewReaderSize(flusher{c}, 32<<10)
	t.Cleanup(c.Close)
	return c
}

// flusher sends the queued packets whenever the client is about to wait for input.
type flusher struct{ c *Client }

func (f flusher) Read(p []byte) (int, error) {
	_ = f.c.Flush() // even if this fails, the broker's last packets can still be read
	if err := f.c.conn.SetReadDeadline(time.Now().Add(eventually.Timeout)); err != nil {
		return 0, err
	}
	return f.c.conn.Read(p)
}

// TryConnect sends the CONNECT and reads the CONNACK, whether or not the broker accepts.
func TryConnect(t testing.TB, addr string, o Options) *Client {
	t.Helper()
	c := Open(t, addr, o.Version)
	c.Queue(ConnectPacket(o))
	c.Connack = c.Expect(packets.Connack)
	return c
}

// Connect returns a client that the broker has accepted.
func Connect(t testing.TB, addr string, o Options) *Client {
	t.Helper()
	c := TryConnect(t, addr, o)
	if code := c.Connack.ReasonCode; code != 0 {
		t.Fatalf("client %q was refused with code %#x: %s", o.ID, code, c.Connack.Properties.ReasonString)
	}
	return c
}

// Close drops the connection without a DISCONNECT.
func (c *Client) Close() { _ = c.conn.Close() }

// Queue adds a packet to what the next Flush or Read sends.
func (c *Client) Queue(pk packets.Packet) {
	pk.ProtocolVersion, pk.Mods.AllowResponseInfo = c.version, true
	var err error
	switch pk.FixedHeader.Type {
	case packets.Connect:
		err = pk.ConnectEncode(&c.out)
	case packets.Publish:
		err = pk.PublishEncode(&c.out)
	case packets.Puback, packets.Pubrec, packets.Pubrel, packets.Pubcomp: // one layout
		err = pk.PubackEncode(&c.out)
	case packets.Subscribe:
		err = pk.SubscribeEncode(&c.out)
	case packets.Unsubscribe:
		err = pk.UnsubscribeEncode(&c.out)
	case packets.Disconnect:
		err = pk.DisconnectEncode(&c.out)
	default:
		pk.FixedHeader.Encode(&c.out)
	}
	if err != nil {
		c.t.Errorf("encode a packet: %v", err)
	}
}

// QueueBytes is Queue for raw bytes.
func (c *Client) QueueBytes(b ...byte) { c.out.Write(b) }

// Flush sends what is queued.
func (c *Client) Flush() error {
	_, err := c.out.WriteTo(c.conn)
	c.out.Reset()
	return err
}

// Read returns the next packet on the wire.
func (c *Client) Read() (packets.Packet, error) {
	pk := packets.Packet{ProtocolVersion: c.version}
	first, err := c.in.ReadByte()
	if err != nil {
		return pk, err
	}
	if err := pk.FixedHeader.Decode(first); err != nil {
		return pk, err
	}
	if pk.FixedHeader.Remaining, _, err = packets.DecodeLength(c.in); err != nil {
		return pk, err
	}
	body := make([]byte, pk.FixedHeader.Remaining)
	if _, err := io.ReadFull(c.in, body); err != nil {
		return pk, err
	}
	switch pk.FixedHeader.Type {
	case packets.Connack:
		err = pk.ConnackDecode(body)
	case packets.Publish:
		err = pk.PublishDecode(body)
	case packets.Puback, packets.Pubrec, packets.Pubrel, packets.Pubcomp:
		err = pk.PubackDecode(body)
	case packets.Suback:
		err = pk.SubackDecode(body)
	case packets.Unsuback:
		err = pk.UnsubackDecode(body)
	case packets.Disconnect:
		err = pk.DisconnectDecode(body)
	}
	return pk, err
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
