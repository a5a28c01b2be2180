package mqttbridge

import (
	"net"

	"github.com/braidmq/braidmq/internal/auth/weborigin"
	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/mqttbridge/internal/listen"
)

// listen puts each bound listener under its protocols, and returns them by name.
func (c Config) listen() map[string]net.Listener {
	tcp := func(bound net.Listener) net.Listener { return listen.TCP(bound, c.Logger) }
	all := map[string]net.Listener{"mqtt": tcp(c.Listener)}
	if c.MQTTS != nil {
		all["mqtts"] = listen.TLS(tcp(c.MQTTS), c.TLS, c.Logger)
	}
	if c.WS != nil {
		pages := weborigin.Policy{Listed: c.WSOrigins, LocalOnly: isAllLoopback(c.WS)}
		all["ws"] = listen.WebSocket(tcp(c.WS), pages, c.Logger)
	}
	if c.WSS != nil {
		// The upgrade needs HTTP/1.1, whatever else the configuration is used for.
		web := c.TLS.Clone()
		web.NextProtos = nil
		all["wss"] = listen.WebSocket(listen.TLS(tcp(c.WSS), web, c.Logger), weborigin.Policy{Listed: c.WSOrigins}, c.Logger)
	}
	return all
}

func isAllLoopback(l net.Listener) bool {
	for _, addr := range accept.Addrs(l) {
		if tcp, ok := addr.(*net.TCPAddr); !ok || !tcp.IP.IsLoopback() {
			return false
		}
	}
	return true
}
