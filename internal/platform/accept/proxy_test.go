package accept_test

import (
	"cmp"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
)

const (
	v1 = "PROXY TCP4 192.0.2.7 192.0.2.1 4000 1883\r\n"
	// After the signature come the command, the family, and the length of the rest.
	v2      = "\r\n\r\n\x00\r\nQUIT\n"
	v2Addrs = "\xc0\x00\x02\x07\xc0\x00\x02\x01\x0f\xa0\x07\x5b"
)

var loopback = []string{"127.0.0.1/32"}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// connect returns both ends of a connection through the layers that a node uses. The client
// has sent nothing, so Accept must not wait for the header.
func connect(t *testing.T, balancers ...string) (client *net.TCPConn, server net.Conn) {
	t.Helper()
	var networks []netip.Prefix
	for _, b := range balancers {
		networks = append(networks, netip.MustParsePrefix(b))
	}
	bound, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	l := accept.Proxied(accept.NewLimiter(1, 1, grace).Listener(bound), networks)
	defer l.Close()
	client, err = net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr))
	must(t, err)
	server, err = l.Accept()
	must(t, err)
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	deadline := time.Now().Add(eventually.Timeout)
	must(t, cmp.Or(client.SetDeadline(deadline), server.SetDeadline(deadline)))
	return client, server
}

func TestHeaderNamesTheClient(t *testing.T) {
	for name, c := range map[string]struct {
		balancers []string
		header    string
		// from is "" for the socket's own address, and read is "" for a refusal.
		from, read string
	}{
		"v1":                 {loopback, v1, "192.0.2.7:4000", "hello"},
		"v1 with IPv6":       {loopback, "PROXY TCP6 2001:db8::7 2001:db8::1 4000 1883\r\n", "[2001:db8::7]:4000", "hello"},
		"v1 UNKNOWN":         {loopback, "PROXY UNKNOWN\r\n", "", "hello"},
		"v2":                 {loopback, v2 + "\x21\x11\x00\x0c" + v2Addrs, "192.0.2.7:4000", "hello"},
		"v2 with extensions": {loopback, v2 + "\x21\x11\x00\x11" + v2Addrs + "\x04\x00\x02\x00\x00", "192.0.2.7:4000", "hello"},
		"v2 LOCAL":           {loopback, v2 + "\x20\x00\x00\x00", "", "hello"},
		"missing":            {loopback, "", "", ""},
		"garbled":            {loopback, "PROXY TCP4 nowhere\r\n", "", ""},
		"cut short":          {loopback, v2 + "\x21\x11\x00\x0c", "", ""},
		"listed":             {[]string{"10.0.0.0/8", "127.0.0.0/8"}, v1, "192.0.2.7:4000", "hello"},
		"listed, missing":    {[]string{"127.0.0.1/32"}, "", "", ""},
		"none listed":        {nil, v1, "", v1 + "hello"},
		"unlisted":           {[]string{"10.0.0.0/8"}, "", "", "hello"},
		"unlisted, header":   {[]string{"10.0.0.0/8"}, v1, "", v1 + "hello"},
	} {
		client, server := connect(t, c.balancers...)
		_, err := io.WriteString(client, c.header+"hello")
		must(t, cmp.Or(err, client.CloseWrite()))
		read, err := io.ReadAll(server)
		if from := server.RemoteAddr().String(); string(read) != c.read || (err != nil) != (c.read == "") || from != cmp.Or(c.from, client.LocalAddr().String()) {
			t.Errorf("%s: read %q from %s, %v", name, read, from, err)
		}
	}
}

func TestLayersLeadToTheSocketAndPassOnAHalfClose(t *testing.T) {
	client, server := connect(t, loopback...)
	if _, ok := accept.FindLayer[*net.TCPConn](server); !ok {
		t.Error("no socket is beneath the layers")
	}
	must(t, accept.CloseWrite(server))
	_, err := io.ReadAll(client)
	must(t, err)
	_, err = io.WriteString(client, v1+"x")
	must(t, err)
	_, err = io.ReadFull(server, make([]byte, 1))
	must(t, err)
}
