package bench

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/protocol/endpoint"
)

// Target says how to reach a broker.
type Target struct {
	// Nodes are each host:port, or an mqtt://, mqtts://, ws:// or wss:// URL. Clients are spread over them.
	Nodes []string
	// TLS, if not nil, is used for every node but those given as mqtt:// or ws://.
	TLS                *tls.Config
	Username, Password string
	// Dial, if not nil, opens every connection in place of TCP. No limit on open files or ports then applies.
	Dial func(context.Context) (net.Conn, error)
}

// spareFiles is how many open files the process needs besides its connections.
const spareFiles = 16

var (
	errOpenFiles = errors.New("too few open files are allowed: raise the limit with ulimit -n, or use fewer clients")
	errPorts     = errors.New("there are too few local ports: give more addresses, widen the range of ports (on Linux, net.ipv4.ip_local_port_range), or use fewer clients")
)

// route is the way to one node.
type route struct {
	address string
	// tls is nil without TLS. webSocket is nil for plain MQTT.
	tls       *tls.Config
	webSocket *url.URL
	// customDial is the Dial of the Target.
	customDial func(context.Context) (net.Conn, error)
	// sources is how many loopback addresses the connections come from, in turn. At zero the system chooses the address.
	sources uint32
	dials   atomic.Uint32
}

// Check returns an error if an address is wrong, or if this process cannot hold the connections that s needs.
func (t Target) Check(s Spec) error {
	_, err := t.routes(s.connections())
	return err
}

func (t Target) routes(connections int) ([]*route, error) {
	if t.Dial != nil {
		connections = 0
	}
	if limit := fsutil.MaxOpenFiles(); connections+spareFiles > limit {
		return nil, fmt.Errorf("it needs %d open files, and the limit is %d: %w", connections+spareFiles, limit, errOpenFiles)
	}
	if len(t.Nodes) == 0 {
		return nil, errors.New("no node is given")
	}
	routes, ports := make([]*route, len(t.Nodes)), localPorts()
	for i, text := range t.Nodes {
		r, err := parseRoute(text, t.TLS)
		if err == nil {
			err = r.planSources(connections/len(t.Nodes), ports)
		}
		if err != nil {
			return nil, err
		}
		r.customDial, routes[i] = t.Dial, r
	}
	return routes, nil
}

func parseRoute(text string, config *tls.Config) (*route, error) {
	r, text := new(route), strings.TrimSpace(text)
	if scheme, _, _ := strings.Cut(strings.ToLower(text), "://"); strings.Contains(text, "://") && (scheme == "ws" || scheme == "wss") {
		u, err := url.Parse(text)
		if err != nil || u.Hostname() == "" || u.User != nil { // The text is left out, since it may have a password.
			return nil, errors.New("a WebSocket's address must be ws://host:port/path or wss://host:port/path, with no user name")
		}
		text = "mqtt://" + net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "80"))
		if scheme == "wss" {
			text = "mqtts://" + net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443"))
		}
		u.Scheme, r.webSocket = "ws", u // dial adds TLS itself.
	}
	parsed, err := endpoint.Parse([]string{text}, config != nil)
	if err != nil {
		return nil, err
	}
	r.address = parsed[0].Address
	if parsed[0].TLS {
		host, _, _ := net.SplitHostPort(r.address) // Parse has joined these.
		r.tls = cmp.Or(config, new(tls.Config)).Clone()
		r.tls.ServerName = cmp.Or(r.tls.ServerName, host)
	}
	return r, nil
}

// planSources spreads many connections over several source addresses, since each address has its own ports. It gives
// each address an eighth of them at most: the search for a free port is slow once half are taken, and other runs
// may hold some.
func (r *route) planSources(connections, ports int) error {
	to, _ := netip.ParseAddrPort(r.address) // A host's name is not known to be loopback.
	switch share := max(ports/8, 1); {
	case hasManyLoopbackAddresses && to.Addr().Is4() && to.Addr().IsLoopback() && connections > 2*share:
		r.sources = uint32(connections/share + 1)
	case connections > ports:
		return fmt.Errorf("it needs %d connections to %s, and %d ports are allowed: %w", connections, r.address, ports, errPorts)
	}
	return nil
}

// dial returns a connection that is ready for MQTT, and still has the deadline.
func (r *route) dial(ctx context.Context, deadline time.Time) (net.Conn, error) {
	socket, err := r.openSocket(ctx, deadline)
	if err != nil {
		return nil, err
	}
	_ = socket.SetDeadline(deadline) // This fails only on a closed socket, and then so does the next write.
	layered, err := r.addLayers(ctx, socket)
	if err != nil {
		_ = socket.Close()
	}
	return layered, err
}

func (r *route) openSocket(ctx context.Context, deadline time.Time) (net.Conn, error) {
	if r.customDial != nil {
		return r.customDial(ctx)
	}
	dialer := net.Dialer{KeepAlive: -1, Deadline: deadline}
	if r.sources > 0 {
		const firstLoopback = 127<<24 | 1
		dialer.LocalAddr = &net.TCPAddr{IP: binary.BigEndian.AppendUint32(nil, firstLoopback+r.dials.Add(1)%r.sources)}
		dialer.Control = choosePortAtConnect
	}
	socket, err := dialer.DialContext(ctx, "tcp", r.address)
	switch {
	case errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE):
		return nil, errOpenFiles
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return nil, errPorts
	case errors.Is(err, syscall.ECONNREFUSED):
		return nil, errors.New("the connection is refused (is a broker running at this address?)")
	}
	return socket, err
}

func (r *route) addLayers(ctx context.Context, socket net.Conn) (net.Conn, error) {
	if r.tls != nil {
		secure := tls.Client(socket, r.tls)
		if err := secure.HandshakeContext(ctx); err != nil {
			return nil, err
		}
		socket = secure
	}
	if r.webSocket != nil {
		return openWebSocket(ctx, socket, r.webSocket)
	}
	return socket, nil
}
