// Package host is what a node takes from its machine: the clock, the way to its
// peers and the disk. Tests swap these to skew, partition and crash real nodes.
package host

import (
	"context"
	"net"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Host is a node's machine.
type Host struct {
	// Now is the wall clock, for versions and commit times. Timeouts do not use it.
	Now func() time.Time
	// Dial connects to a peer's cluster address.
	Dial func(ctx context.Context, addr string) (net.Conn, error)
	// FS holds the store and the origin log.
	FS vfs.FS
}

// Real returns the actual clock, network and file system.
func Real() Host {
	return Host{
		Now: time.Now,
		Dial: func(ctx context.Context, addr string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", addr)
		},
		FS: vfs.Default,
	}
}

type contextKey struct{}

// With makes nodes that are started under the returned context run on h. It
// travels in the context so that it stays out of the public configuration.
func With(ctx context.Context, h Host) context.Context {
	return context.WithValue(ctx, contextKey{}, h)
}

// From returns the Host given to With, or the real one.
func From(ctx context.Context) Host {
	if h, ok := ctx.Value(contextKey{}).(Host); ok {
		return h
	}
	return Real()
}
