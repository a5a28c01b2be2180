package listen

import (
	"log/slog"
	"net"

	"github.com/braidmq/braidmq/internal/platform/accept"
)

// TCP prepares a bound listener for MQTT. TLS and WebSocket go on top of it.
func TCP(bound net.Listener, logger *slog.Logger) net.Listener {
	return tcpListener{accept.Retrying(bound, logger)}
}

type tcpListener struct{ net.Listener }

func (l tcpListener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if tcp, ok := accept.FindLayer[*net.TCPConn](socket); ok {
		limitUnsent(tcp)
	}
	return socket, err
}
