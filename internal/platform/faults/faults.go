// Package faults provides a host.Host whose clock can be skewed and whose links can be cut or slowed,
// without privileges. The cluster tests and braidmq demo use it. Start with Injector.
package faults

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// Faults is what is wrong with one node.
type Faults struct {
	// Skew is added to its wall clock.
	Skew time.Duration
	// Unreachable lists cluster addresses. Connections that the node makes to them pass no
	// bytes either way, and report no error.
	Unreachable []string
	// HeldTo and HeldFrom are the same for one direction. A new connection needs both.
	HeldTo, HeldFrom []string
	// Delay is how long bytes take, each way, on the connections that the node makes from now on.
	Delay time.Duration
}

const relayBytes = 64 << 10

// direction picks the addresses whose bytes are held.
type direction func(Faults) []string

func outward(f Faults) []string   { return slices.Concat(f.Unreachable, f.HeldTo) }
func inward(f Faults) []string    { return slices.Concat(f.Unreachable, f.HeldFrom) }
func eitherWay(f Faults) []string { return slices.Concat(outward(f), inward(f)) }

// Injector applies Faults. It is safe for concurrent use.
type Injector struct {
	mu      sync.Mutex
	faults  Faults
	changed wake.Broadcast
}

// NewInjector starts with no faults.
func NewInjector() *Injector { return new(Injector) }

// Set replaces the faults.
func (i *Injector) Set(f Faults) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.faults = f
	i.changed.Notify()
}

func (i *Injector) current() Faults {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.faults
}

// Follow reads each Faults as JSON from in, sets it, and confirms it with a line on out.
// It closes first once one has been set, and returns when in ends.
func (i *Injector) Follow(in io.Reader, out io.Writer, first chan<- struct{}) {
	started := sync.OnceFunc(func() { close(first) })
	for decoder := json.NewDecoder(in); ; started() {
		var f Faults
		if decoder.Decode(&f) != nil {
			return
		}
		i.Set(f)
		fmt.Fprintln(out, "ok")
	}
}

// Host is the real host under the faults.
func (i *Injector) Host() host.Host {
	h := host.Real()
	dial := h.Dial
	h.Now = func() time.Time { return time.Now().Add(i.current().Skew) }
	h.Dial = func(ctx context.Context, addr string) (net.Conn, error) {
		if !i.awaitLink(addr, eitherWay, ctx.Done()) {
			return nil, context.Cause(ctx)
		}
		conn, err := dial(ctx, addr)
		if err != nil {
			return nil, err
		}
		return i.relay(conn, addr, i.current().Delay), nil
	}
	return h
}

// awaitLink waits while bytes are held, and reports false if giveUp closed first.
func (i *Injector) awaitLink(addr string, held direction, giveUp <-chan struct{}) bool {
	for {
		i.mu.Lock()
		cut, changed := slices.Contains(held(i.faults), addr), i.changed.Changed()
		i.mu.Unlock()
		if !cut {
			return true
		}
		select {
		case <-changed:
		case <-giveUp:
			return false
		}
	}
}

// relay puts a pipe in front of conn, so that deadlines work while bytes are
// held. Bytes held at a heal arrive late, as TCP's would.
func (i *Injector) relay(conn net.Conn, addr string, delay time.Duration) net.Conn {
	near, far := net.Pipe()
	closed := make(chan struct{})
	forward := func(to, from net.Conn, held direction) {
		defer to.Close()
		done := make(chan struct{})
		defer close(done)
		for buf, line := make([]byte, relayBytes), delayed(from, delay, done); ; {
			n, err := line.Read(buf)
			if !i.awaitLink(addr, held, closed) || err != nil {
				return
			}
			if _, err := to.Write(buf[:n]); err != nil {
				return
			}
		}
	}
	go forward(conn, far, outward)
	go forward(far, conn, inward)
	return relayed{Conn: near, socket: conn, closed: sync.OnceFunc(func() { close(closed) })}
}

// relayed has the addresses of its socket, so that a node does not take the relay for a proxy.
type relayed struct {
	net.Conn
	socket net.Conn
	closed func()
}

func (r relayed) LocalAddr() net.Addr  { return r.socket.LocalAddr() }
func (r relayed) RemoteAddr() net.Addr { return r.socket.RemoteAddr() }

func (r relayed) Close() error {
	r.closed()
	return r.Conn.Close()
}
