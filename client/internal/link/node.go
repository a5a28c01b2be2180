package link

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
)

// Node is where one node listens.
type Node struct {
	Address string
	TLS     bool
}

// ParseNode takes host:port, or an mqtt:// or mqtts:// URL. secure is what the first form means.
func ParseNode(text string, secure bool) (Node, error) {
	address := strings.TrimSpace(text)
	if !strings.Contains(address, "://") {
		if address = "mqtt://" + address; secure {
			address = "mqtts" + strings.TrimPrefix(address, "mqtt")
		}
	}
	if at := strings.LastIndexByte(address, '@'); at >= 0 {
		return Node{}, fmt.Errorf("node %.80q: give the user name and password apart from the address", address[at+1:])
	}
	u, err := url.Parse(address)
	if err == nil && hasHost(u) && strings.TrimSuffix(u.RequestURI(), "/")+u.Fragment == "" {
		standard, known := map[string]string{"mqtt": "1883", "mqtts": "8883"}[u.Scheme]
		port := cmp.Or(u.Port(), standard)
		if n, err := strconv.ParseUint(port, 10, 16); known && err == nil && n > 0 {
			return Node{Address: net.JoinHostPort(u.Hostname(), port), TLS: u.Scheme == "mqtts"}, nil
		}
	}
	return Node{}, fmt.Errorf("node %.80q: want host:port, mqtt://host:port or mqtts://host:port", text)
}

// hasHost refuses what package url lets through: a bare IPv6 address, or a list of nodes.
func hasHost(u *url.URL) bool {
	return u.Hostname() != "" && (u.Host[0] == '[' || !strings.ContainsAny(u.Hostname(), ":,"))
}

// dial also returns the socket beneath TLS, whose Close never waits.
func (l *Link) dial(ctx context.Context, node Node) (conn, socket net.Conn, _ error) {
	socket, err := l.Dial(ctx, "tcp", node.Address)
	if err != nil || !node.TLS {
		return socket, socket, err
	}
	config := cmp.Or(l.TLS, new(tls.Config)).Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(node.Address)
	}
	secured := tls.Client(socket, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = socket.Close()
		if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
			err = fatal{fmt.Errorf("%s: %w", node.Address, err)}
		}
		return nil, nil, err
	}
	return secured, socket, nil
}
