package node

import (
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/accept"
	"github.com/braidmq/braidmq/internal/limits"
)

// service is who a port is for.
type service int

const (
	clients service = iota
	admins
	peers
)

// port is an address to listen on, named as its flag is.
type port struct {
	name, addr string
	serves     service
	secure     bool
}

func (p port) unusable(cause error) error {
	return fmt.Errorf("%w: choose another address with --%s", cause, p.name)
}

// ports leaves out those that are off.
func (c Config) ports() []port {
	return slices.DeleteFunc([]port{
		{name: "mqtt", addr: c.MQTT},
		{name: "mqtts", addr: c.MQTTS, secure: true},
		{name: "ws", addr: c.WS},
		{name: "wss", addr: c.WSS, secure: true},
		{name: "http", addr: c.HTTP, serves: admins},
		{name: "https", addr: c.HTTPS, serves: admins, secure: true},
		{name: "cluster", addr: c.Cluster, serves: peers},
	}, func(p port) bool { return p.addr == "" })
}

// shares are how many sockets each service may have. connections is how many MQTT clients fit
// beside the sockets that have yet to connect.
type shares struct{ clients, connections, admins, peers int }

// share deals out the process's open files, so that no crowd leaves the store without any.
func (c Config) share(files int) shares {
	sockets := files - min(files/4, 2*limits.HTTPSockets)
	return shares{
		clients:     sockets,
		connections: min(c.MaxConnections, sockets-min(sockets/16, limits.Strangers)),
		admins:      min(limits.HTTPSockets, files/8),
		peers:       min(limits.PeerSockets, files/16),
	}
}

func (s shares) doors() map[service]*accept.Door {
	// An MQTT client may be on a slow radio.
	const clientGrace, otherGrace = 2 * time.Second, 500 * time.Millisecond
	return map[service]*accept.Door{
		clients: accept.NewDoor(s.clients, limits.Strangers, clientGrace),
		admins:  accept.NewDoor(s.admins, s.admins, otherGrace),
		peers:   accept.NewDoor(s.peers, s.peers, otherGrace),
	}
}

func (n *Node) listen(config Config, doors map[service]*accept.Door) error {
	n.listeners = map[string]net.Listener{}
	for _, p := range config.ports() {
		listener, err := new(net.ListenConfig).Listen(n.running, "tcp", p.addr)
		if err != nil {
			return p.unusable(err)
		}
		if listener = doors[p.serves].Guard(listener); slices.Contains(config.ProxyProtocol, p.name) {
			listener = accept.Proxied(listener, slices.Clone(config.ProxyFrom))
		}
		n.listeners[p.name] = listener
		n.closers = append(n.closers, func() error {
			_ = listener.Close() // its server has, unless it never started
			return nil
		})
	}
	return nil
}

func (n *Node) logListening(config Config, connections int) {
	line := []any{"node", n.replicator.Status().Origin.Node}
	for _, p := range config.ports() {
		if p.name != "cluster" { // peers need the advertised address
			line = append(line, p.name, n.addr(p.name))
		}
	}
	config.Logger.Info("listening", append(line, "cluster", config.Advertise, "data", config.DataDir, "ack", config.Ack, "max-connections", connections)...)
	config.warnOfExposure()
}

func (n *Node) addr(name string) string {
	if listener := n.listeners[name]; listener != nil {
		return listener.Addr().String()
	}
	return ""
}

// MQTTAddr is the address that clients connect to.
func (n *Node) MQTTAddr() string { return n.addr("mqtt") }

// MQTTSAddr is the address for clients over TLS, or "" if that is off.
func (n *Node) MQTTSAddr() string { return n.addr("mqtts") }

// WSAddr is the address for clients over WebSocket, or "" if that is off.
func (n *Node) WSAddr() string { return n.addr("ws") }

// WSSAddr is the address for clients over WebSocket with TLS, or "" if that is off.
func (n *Node) WSSAddr() string { return n.addr("wss") }

// HTTPAddr is the address of the HTTP API.
func (n *Node) HTTPAddr() string { return n.addr("http") }

// HTTPSAddr is the address of the HTTP API over TLS, or "" if that is off.
func (n *Node) HTTPSAddr() string { return n.addr("https") }

// ClusterAddr is the address that peers connect to.
func (n *Node) ClusterAddr() string { return n.addr("cluster") }
