package accept

import (
	"net"
	"net/netip"
	"slices"

	"github.com/pires/go-proxyproto"
)

// Proxied returns a listener on which the balancers' connections must start with a PROXY header,
// which gives their RemoteAddr. Anyone else is a direct client.
func Proxied(l net.Listener, balancers []netip.Prefix) net.Listener { return proxied{l, balancers} }

type proxied struct {
	net.Listener
	balancers []netip.Prefix
}

func (l proxied) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	from := socket.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap().WithZone("")
	if !slices.ContainsFunc(l.balancers, func(p netip.Prefix) bool { return p.Contains(from) }) {
		return socket, nil
	}
	return proxiedConn{proxyproto.NewConn(socket, proxyproto.WithPolicy(proxyproto.REQUIRE))}, nil
}

type proxiedConn struct{ *proxyproto.Conn }

func (c proxiedConn) CloseWrite() error { return CloseWrite(c.Raw()) }
func (c proxiedConn) NetConn() net.Conn { return c.Raw() }
