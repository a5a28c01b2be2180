package accept

import (
	"container/list"
	"context"
	"net"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/platform/meter"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// Limiter bounds the sockets of some listeners, and among them the strangers: those that have yet
// to show who they are. When either is at its limit, the stranger that came first makes way, so
// that sockets which say nothing cannot keep anyone out.
type Limiter struct {
	maxSockets, maxUnauthenticated int
	grace                          time.Duration
	accepted, evicted              meter.Counter
	// handshakes bounds the processor time that the strangers get.
	handshakes *Queue

	mu              sync.Mutex
	sockets         int
	unauthenticated list.List // of *guest, oldest first
	changed         wake.Broadcast
}

// NewLimiter returns a Door at which a stranger keeps its place for grace, whoever else waits.
func NewLimiter(maxSockets, maxStrangers int, grace time.Duration) *Limiter {
	return &Limiter{maxSockets: maxSockets, maxUnauthenticated: maxStrangers, grace: grace, handshakes: newHandshakeQueue()}
}

// Load is how the Door stands now.
func (d *Limiter) Load() meter.Sockets {
	d.mu.Lock()
	defer d.mu.Unlock()
	return meter.Sockets{
		Open:            meter.Queue{Depth: d.sockets, Limit: d.maxSockets},
		Unauthenticated: meter.Queue{Depth: d.unauthenticated.Len(), Limit: d.maxUnauthenticated},
		Accepted:        d.accepted.Load(), Evicted: d.evicted.Load(), Handshakes: d.handshakes.Load(),
	}
}

// Listener returns a listener whose Accept waits while there is no room.
func (d *Limiter) Listener(l net.Listener) net.Listener {
	open, cancel := context.WithCancelCause(context.Background())
	return &limitedListener{Listener: l, limiter: d, open: open, markClosed: cancel}
}

type limitedListener struct {
	net.Listener
	limiter *Limiter
	// open ends when the listener is closed.
	open       context.Context
	markClosed context.CancelCauseFunc
}

func (l *limitedListener) Close() error {
	l.markClosed(net.ErrClosed)
	return l.Listener.Close()
}

func (l *limitedListener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	for g := (&limitedConn{Conn: socket, listener: l}); ; {
		changed, oldest := l.limiter.tryAdmit(g)
		if changed == nil {
			return g, nil
		}
		var overdue <-chan time.Time
		if oldest != nil {
			overdue = time.After(l.limiter.grace - time.Since(oldest.acceptedAt))
		}
		select {
		case <-changed:
		case <-overdue:
			oldest.evict()
		case <-l.open.Done():
			_ = socket.Close()
			return nil, net.ErrClosed
		}
	}
}

// tryAdmit lets g in, or returns what to wait for.
func (d *Limiter) tryAdmit(g *limitedConn) (changed <-chan struct{}, oldest *limitedConn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.sockets < d.maxSockets && d.unauthenticated.Len() < d.maxUnauthenticated {
		d.sockets++
		d.accepted.Add(1)
		g.acceptedAt, g.element = time.Now(), d.unauthenticated.PushBack(g)
		return nil, nil
	}
	if first := d.unauthenticated.Front(); first != nil {
		oldest = first.Value.(*limitedConn)
	}
	return d.changed.Changed(), oldest
}

type limitedConn struct {
	net.Conn
	listener   *limitedListener
	acceptedAt time.Time

	// Guarded by the door's lock. place is nil once it is no stranger.
	element *list.Element
	closed  bool
}

// MarkAuthenticated says that conn, which may lie on top of what a Door has let in, is no stranger any more.
func MarkAuthenticated(conn net.Conn) {
	if g, ok := FindLayer[*limitedConn](conn); ok {
		g.unlist(false)
	}
}

// unlist reports whether g was a stranger until now.
func (g *limitedConn) unlist(leaves bool) (wasStranger bool) {
	d := g.listener.limiter
	d.mu.Lock()
	defer d.mu.Unlock()
	if wasStranger = g.element != nil; wasStranger {
		d.unauthenticated.Remove(g.element)
	}
	if leaves && !g.closed {
		d.sockets--
	}
	g.element, g.closed = nil, g.closed || leaves
	d.changed.Notify()
	return wasStranger
}

func (g *limitedConn) evict() {
	if g.unlist(false) {
		g.listener.limiter.evicted.Add(1)
		_ = g.Close() // its owner finds out, and closes it again
	}
}

func (g *limitedConn) Close() error {
	defer g.unlist(true)
	return g.Conn.Close()
}

func (g *limitedConn) CloseWrite() error { return CloseWrite(g.Conn) }
func (g *limitedConn) NetConn() net.Conn { return g.Conn }
