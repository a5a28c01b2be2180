package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"math"
	"net"
	"time"

	"github.com/braidmq/braidmq/client/internal/link"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/protocol/endpoint"
)

// Cluster says how to reach a cluster. Only Nodes is required.
type Cluster struct {
	// Nodes are tried in this order, starting again from the first after the last. Each is host:port, or an mqtt:// or
	// mqtts:// URL.
	Nodes []string
	// TLS, if not nil, is used for every node except those given as mqtt://.
	TLS *tls.Config
	// Username and Password are sent in the CONNECT.
	Username, Password string
	// NewPassword, if not nil, is called for each connection and replaces Password. Use it for a password that expires,
	// such as a JWT. An error counts as a failed attempt to connect.
	NewPassword func(context.Context) (string, error)
	// Keepalive is how long a node may be silent before the next is tried, in whole seconds. It defaults to 10 s.
	Keepalive time.Duration
	// RecoveryWindow is how long the Writer or Reader keeps trying to connect before it ends with [ErrUnreachable]. It
	// defaults to no limit.
	RecoveryWindow time.Duration
	// Dial opens each TCP connection; TLS is added on top. It defaults to [net.Dialer.DialContext].
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Logger receives a record of each connection that fails. It defaults to [slog.Default].
	Logger *slog.Logger
}

func (c Cluster) newLink() (*link.Link, error) {
	nodes, err := endpoint.Parse(c.Nodes, c.TLS != nil)
	if err != nil {
		return nil, err
	}
	l := &link.Link{
		Nodes: nodes, TLS: c.TLS, Dial: c.Dial, Username: c.Username, Password: c.NewPassword, RecoveryWindow: c.RecoveryWindow,
		Keepalive: cmp.Or(c.Keepalive, 10*time.Second).Truncate(time.Second), Logger: cmp.Or(c.Logger, slog.Default()), Wake: wake.NewSignal(),
	}
	if l.Password == nil {
		l.Password = func(context.Context) (string, error) { return c.Password, nil }
	}
	if l.Dial == nil {
		l.Dial = new(net.Dialer).DialContext
	}
	switch {
	case l.Keepalive < time.Second || l.Keepalive > math.MaxUint16*time.Second:
		return nil, errors.New("the keepalive must be from 1 to 65535 seconds")
	case c.RecoveryWindow < 0:
		return nil, errors.New("the recovery window cannot be negative")
	case len(c.Password) > math.MaxUint16:
		return nil, link.ErrLongPassword
	}
	return l, checkText("the user name", c.Username)
}
