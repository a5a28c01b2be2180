package accept

import (
	"net"
	"net/netip"
	"slices"

	"github.com/pires/go-proxyproto"
)

// Proxied returns a listener on which the balancers' connections must start with a PROXY header,
// which gives their RemoteAddr. Anyone else is a direct client.
func Proxied(l net.Listener, balancers []netip.Prefix) net.Listener {
	return wrapping{l, func(socket net.Conn) net.Conn {
		from := socket.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap().WithZone("")
		if !slices.ContainsFunc(balancers, func(p netip.Prefix) bool { return p.Contains(from) }) {
			return socket
		}
		return proxiedConn{proxyproto.NewConn(socket, proxyproto.WithPolicy(proxyproto.REQUIRE))}
	}}
}

type proxiedConn struct{ *proxyproto.Conn }

func (c proxiedConn) CloseWrite() error { return CloseWrite(c.Raw()) }
func (c proxiedConn) NetConn() net.Conn { return c.Raw() }
