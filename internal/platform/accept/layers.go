package accept

import "net"

// FindLayer finds the first T among conn and the layers under it. A layer names the next with
// NetConn, as a *tls.Conn does.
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

// CloseWrite tells the other side that nothing follows, if conn has a way to.
func CloseWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}
