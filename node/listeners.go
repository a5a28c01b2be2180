package node

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/mqttbridge"
)

// service says who a listener is for. The listeners of one service share a limit on sockets.
type service int

const (
	clients service = iota
	admins
	peers
)

// listenAddr is one address of a listener. name is the listener's flag, and secure means TLS.
type listenAddr struct {
	name, addr string
	serves     service
	secure     bool
}

func (p listenAddr) listenError(cause error) error {
	return fmt.Errorf("%w: choose another address with --%s", cause, p.name)
}

func (c Config) listenAddrs() (all []listenAddr) {
	for _, p := range []listenAddr{
		{name: "mqtt", addr: c.MQTT},
		{name: "mqtts", addr: c.MQTTS, secure: true},
		{name: "ws", addr: c.WS},
		{name: "wss", addr: c.WSS, secure: true},
		{name: "http", addr: c.HTTP, serves: admins},
		{name: "https", addr: c.HTTPS, serves: admins, secure: true},
		{name: "cluster", addr: c.Cluster, serves: peers},
	} {
		for _, p.addr = range addressesIn(p.addr) {
			all = append(all, p)
		}
	}
	return all
}

// addressesIn splits a listener's setting into its addresses. A setting that has only separators is returned
// whole, so that it is refused as a bad address and not taken for "off".
func addressesIn(setting string) []string {
	addrs := strings.Fields(strings.ReplaceAll(setting, ",", " "))
	if len(addrs) == 0 && setting != "" {
		return []string{setting}
	}
	return addrs
}

// listen binds every address, and merges those of one listener into a single net.Listener.
func (n *Node) listen(limiters map[service]*accept.Limiter) error {
	ports, bound := n.config.listenAddrs(), map[string][]net.Listener{}
	for _, p := range ports {
		bind := new(net.ListenConfig).Listen
		if p.serves == clients {
			bind = mqttbridge.Listen
		}
		listener, err := bind(n.running, p.network(ports), p.addr)
		if err != nil {
			return p.listenError(err)
		}
		listener = limiters[p.serves].Listener(listener)
		if slices.Contains(n.config.ProxyProtocol, p.name) {
			listener = accept.Proxied(listener, slices.Clone(n.config.ProxyFrom))
		}
		bound[p.name] = append(bound[p.name], listener)
		n.closeAtStop(listener)
	}
	n.listeners = map[string]net.Listener{}
	for name, parts := range bound {
		n.listeners[name] = accept.Merge(parts...)
		n.closeAtStop(n.listeners[name])
	}
	return nil
}

// network limits an address to its own family if an address of the other family has the same port. With "tcp", a wildcard
// address would bind the port for both IPv4 and IPv6.
func (p listenAddr) network(all []listenAddr) string {
	own, err := netip.ParseAddrPort(p.addr)
	sharesPort := err == nil && own.Port() != 0 && slices.ContainsFunc(all, func(other listenAddr) bool {
		theirs, err := netip.ParseAddrPort(other.addr)
		return err == nil && theirs.Port() == own.Port() && theirs.Addr().Unmap().Is4() != own.Addr().Unmap().Is4()
	})
	switch {
	case !sharesPort:
		return "tcp"
	case own.Addr().Unmap().Is4():
		return "tcp4"
	}
	return "tcp6"
}

func (n *Node) closeAtStop(listener net.Listener) {
	n.closers = append(n.closers, func() error {
		_ = listener.Close() // Its server has closed it already, unless that never started.
		return nil
	})
}

func (n *Node) logListening(connections int) {
	config, line := n.config, []any{"node", n.replicator.Status().Origin.Node}
	for _, p := range slices.CompactFunc(config.listenAddrs(), func(a, b listenAddr) bool { return a.name == b.name }) {
		if p.name != "cluster" { // For the cluster port, the advertised address is logged below.
			line = append(line, p.name, strings.Join(n.Addrs(p.name), ","))
		}
	}
	config.Logger.Info("listening", append(line, "cluster", config.Advertise, "data", config.DataDir, "ack", config.Ack, "max-connections", connections)...)
	config.warnOfExposure()
}

// socketLimits holds each service's sockets. connections is below clients, to leave some for MQTT clients that have not yet
// sent their CONNECT.
type socketLimits struct{ clients, connections, admins, peers int }

// socketLimits divides the process's limit on open files, so that no flood of connections leaves the store without any.
func (c Config) socketLimits(files int) socketLimits {
	sockets := files - min(files/4, 2*limits.HTTPSockets)
	return socketLimits{
		clients:     sockets,
		connections: min(c.MaxConnections, sockets-min(sockets/16, limits.UnauthenticatedSockets)),
		admins:      min(limits.HTTPSockets, files/8),
		peers:       min(limits.PeerSockets, files/16),
	}
}

func (s socketLimits) limiters() map[service]*accept.Limiter {
	// A socket that has not authenticated is safe from eviction for this long. An MQTT client may be on a slow radio.
	const clientGrace, otherGrace = 2 * time.Second, 500 * time.Millisecond
	return map[service]*accept.Limiter{
		clients: accept.NewLimiter(s.clients, limits.UnauthenticatedSockets, clientGrace),
		admins:  accept.NewLimiter(s.admins, s.admins, otherGrace),
		peers:   accept.NewLimiter(s.peers, s.peers, otherGrace),
	}
}

// Addrs returns all the addresses of a listener, in the order of its setting. listener is the name of its flag: "mqtt",
// "mqtts", "ws", "wss", "http", "https" or "cluster". MQTTAddr and the methods like it return only the first address.
func (n *Node) Addrs(listener string) (addrs []string) {
	if l := n.listeners[listener]; l != nil {
		for _, addr := range accept.Addrs(l) {
			addrs = append(addrs, addr.String())
		}
	}
	return addrs
}

func (n *Node) firstAddr(listener string) string { return cmp.Or(n.Addrs(listener)...) }

// MQTTAddr is the address that clients connect to.
func (n *Node) MQTTAddr() string { return n.firstAddr("mqtt") }

// MQTTSAddr is the address for clients over TLS, or "" if that is off.
func (n *Node) MQTTSAddr() string { return n.firstAddr("mqtts") }

// WSAddr is the address for clients over WebSocket, or "" if that is off.
func (n *Node) WSAddr() string { return n.firstAddr("ws") }

// WSSAddr is the address for clients over WebSocket with TLS, or "" if that is off.
func (n *Node) WSSAddr() string { return n.firstAddr("wss") }

// HTTPAddr is the address of the HTTP API.
func (n *Node) HTTPAddr() string { return n.firstAddr("http") }

// HTTPSAddr is the address of the HTTP API over TLS, or "" if that is off.
func (n *Node) HTTPSAddr() string { return n.firstAddr("https") }

// ClusterAddr is the address that peers connect to.
func (n *Node) ClusterAddr() string { return n.firstAddr("cluster") }
