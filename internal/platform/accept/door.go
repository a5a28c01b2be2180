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
	maxSockets, maxStrangers int
	grace                    time.Duration
	accepted, expelled       meter.Counter
	// handshakes bounds the processor time that the strangers get.
	handshakes *Queue

	mu        sync.Mutex
	sockets   int
	strangers list.List // of *guest, oldest first
	changed   wake.Broadcast
}

// NewLimiter returns a Door at which a stranger keeps its place for grace, whoever else waits.
func NewLimiter(maxSockets, maxStrangers int, grace time.Duration) *Limiter {
	return &Limiter{maxSockets: maxSockets, maxStrangers: maxStrangers, grace: grace, handshakes: newHandshakeQueue()}
}

// Load is how the Door stands now.
func (d *Limiter) Load() meter.Sockets {
	d.mu.Lock()
	defer d.mu.Unlock()
	return meter.Sockets{
		Open:            meter.Queue{Depth: d.sockets, Limit: d.maxSockets},
		Unauthenticated: meter.Queue{Depth: d.strangers.Len(), Limit: d.maxStrangers},
		Accepted:        d.accepted.Load(), Evicted: d.expelled.Load(), Handshakes: d.handshakes.Load(),
	}
}

// Listener returns a listener whose Accept waits while there is no room.
func (d *Limiter) Listener(l net.Listener) net.Listener {
	open, cancel := context.WithCancelCause(context.Background())
	return &guarded{Listener: l, door: d, open: open, markClosed: cancel}
}

type guarded struct {
	net.Listener
	door *Limiter
	// open ends when the listener is closed.
	open       context.Context
	markClosed context.CancelCauseFunc
}

func (l *guarded) Close() error {
	l.markClosed(net.ErrClosed)
	return l.Listener.Close()
}

func (l *guarded) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	for g := (&guest{Conn: socket, listener: l}); ; {
		changed, oldest := l.door.enter(g)
		if changed == nil {
			return g, nil
		}
		var overdue <-chan time.Time
		if oldest != nil {
			overdue = time.After(l.door.grace - time.Since(oldest.came))
		}
		select {
		case <-changed:
		case <-overdue:
			oldest.expel()
		case <-l.open.Done():
			_ = socket.Close()
			return nil, net.ErrClosed
		}
	}
}

// enter lets g in, or returns what to wait for.
func (d *Limiter) enter(g *guest) (changed <-chan struct{}, oldest *guest) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.sockets < d.maxSockets && d.strangers.Len() < d.maxStrangers {
		d.sockets++
		d.accepted.Add(1)
		g.came, g.place = time.Now(), d.strangers.PushBack(g)
		return nil, nil
	}
	if first := d.strangers.Front(); first != nil {
		oldest = first.Value.(*guest)
	}
	return d.changed.Changed(), oldest
}

type guest struct {
	net.Conn
	listener *guarded
	came     time.Time

	// Guarded by the door's lock. place is nil once it is no stranger.
	place *list.Element
	left  bool
}

// MarkAuthenticated says that conn, which may lie on top of what a Door has let in, is no stranger any more.
func MarkAuthenticated(conn net.Conn) {
	if g, ok := FindLayer[*guest](conn); ok {
		g.settle(false)
	}
}

// settle reports whether g was a stranger until now.
func (g *guest) settle(leaves bool) (wasStranger bool) {
	d := g.listener.door
	d.mu.Lock()
	defer d.mu.Unlock()
	if wasStranger = g.place != nil; wasStranger {
		d.strangers.Remove(g.place)
	}
	if leaves && !g.left {
		d.sockets--
	}
	g.place, g.left = nil, g.left || leaves
	d.changed.Notify()
	return wasStranger
}

func (g *guest) expel() {
	if g.settle(false) {
		g.listener.door.expelled.Add(1)
		_ = g.Close() // its owner finds out, and closes it again
	}
}

func (g *guest) Close() error {
	defer g.settle(true)
	return g.Conn.Close()
}

func (g *guest) CloseWrite() error { return CloseWrite(g.Conn) }
func (g *guest) NetConn() net.Conn { return g.Conn }
