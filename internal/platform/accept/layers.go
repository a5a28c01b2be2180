package accept

import "net"

// FindLayer returns the first T among conn and the connections that it wraps. A wrapper exposes the
// next one with a NetConn method, as *tls.Conn does.
func FindLayer[T any](conn net.Conn) (T, bool) {
	for {
		found, ok := conn.(T)
		layer, more := conn.(interface{ NetConn() net.Conn })
		if ok || !more {
			return found, ok
		}
		conn = layer.NetConn()
	}
}

// CloseWrite closes the sending half of conn, if conn supports that.
func CloseWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}
