package consensus

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

// network connects nodes in memory. Real sockets would keep a synctest bubble's clock from
// advancing, and on the real clock a busy machine would start elections of its own.
type network struct {
	mu        sync.Mutex
	listeners map[string]*listener
	faults    map[route]fault
	conns     map[route][]net.Conn
	// delays has the time that a route's next dial takes.
	delays sync.Map // route → time.Duration
}

// route names the connections that one node dials to another.
type route struct{ from, to string }

type fault int

const (
	healthy fault = iota
	// refused closes the route's connections, and refuses new ones.
	refused
	// answersLost delivers what the caller sends, and drops what comes back.
	answersLost
)

func newNetwork() *network {
	return &network{listeners: map[string]*listener{}, faults: map[route]fault{}, conns: map[route][]net.Conn{}}
}

func (n *network) set(r route, f fault) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if f == refused || n.faults[r] == answersLost { // a stream that has lost bytes cannot go on
		for _, conn := range n.conns[r] {
			_ = conn.Close()
		}
		delete(n.conns, r)
	}
	n.faults[r] = f
}

func (n *network) fault(r route) fault {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.faults[r]
}

func (n *network) listen(addr string) net.Listener {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := &listener{addr: addr, accepted: make(chan net.Conn)}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	n.listeners[addr] = l
	return l
}

var errRefused = errors.New("connection refused")

func (n *network) dial(r route) (net.Conn, error) {
	if delay, ok := n.delays.LoadAndDelete(r); ok {
		time.Sleep(delay.(time.Duration))
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.listeners[r.to]
	if l == nil || n.faults[r] == refused {
		return nil, errRefused
	}
	caller, callerWire := net.Pipe()
	callee, calleeWire := net.Pipe()
	select {
	case l.accepted <- callee:
	case <-l.ctx.Done():
		return nil, errRefused
	}
	n.conns[r] = append(n.conns[r], callerWire, calleeWire)
	go carry(calleeWire, callerWire, func() bool { return false })
	go carry(callerWire, calleeWire, func() bool { return n.fault(r) == answersLost })
	return caller, nil
}

// carry copies one direction of a connection through a buffer, as a socket does.
func carry(to io.WriteCloser, from io.ReadCloser, drops func() bool) {
	buffer := make(chan []byte, 1024)
	defer close(buffer)
	go func() {
		defer to.Close()
		for chunk := range buffer {
			if _, err := to.Write(chunk); err != nil {
				_ = from.Close()
			}
		}
	}()
	for chunk := make([]byte, 4096); ; {
		size, err := from.Read(chunk)
		if err != nil {
			return
		}
		if !drops() {
			buffer <- append([]byte(nil), chunk[:size]...)
		}
	}
}

type listener struct {
	addr     string
	accepted chan net.Conn
	ctx      context.Context
	cancel   context.CancelFunc
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.accepted:
		return conn, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error   { l.cancel(); return nil }
func (l *listener) Addr() net.Addr { return &net.UnixAddr{Name: l.addr} }
