package link

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"github.com/braidmq/braidmq/internal/protocol/endpoint"
)

// dial also returns the socket beneath TLS, whose Close never waits.
func (l *Link) dial(ctx context.Context, node endpoint.Endpoint) (conn, socket net.Conn, _ error) {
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
			err = fatalError{fmt.Errorf("%s: %w", node.Address, err)}
		}
		return nil, nil, err
	}
	return secured, socket, nil
}
