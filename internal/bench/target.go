package bench

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"syscall"

	"github.com/braidmq/braidmq/internal/protocol/endpoint"
)

// Target says how to reach a broker.
type Target struct {
	// Nodes are each host:port, or an mqtt:// or mqtts:// URL. Clients are spread over them.
	Nodes []string
	// TLS, if not nil, is used for every node but those given as mqtt://.
	TLS                *tls.Config
	Username, Password string
}

var errOpenFiles = errors.New("too few open files are allowed: raise the limit with ulimit -n, or use fewer clients")

func (t Target) dial(ctx context.Context, e endpoint.Endpoint) (socket net.Conn, err error) {
	plain := &net.Dialer{KeepAlive: -1}
	if e.TLS {
		socket, err = (&tls.Dialer{NetDialer: plain, Config: t.TLS}).DialContext(ctx, "tcp", e.Address)
	} else {
		socket, err = plain.DialContext(ctx, "tcp", e.Address)
	}
	switch {
	case errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE):
		return nil, errOpenFiles
	case errors.Is(err, syscall.ECONNREFUSED):
		return nil, errors.New("the connection is refused (is a broker running at this address?)")
	}
	return socket, err
}
