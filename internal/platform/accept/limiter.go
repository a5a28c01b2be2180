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

// Limiter bounds the open sockets of some listeners, and separately those that have not authenticated yet. At either
// limit it closes the oldest of the latter, so that sockets which send nothing cannot keep real clients out.
type Limiter struct {
	maxSockets, maxUnauthenticated int
	grace                          time.Duration
	accepted, evicted              meter.Counter
	handshakes                     *Queue

	mu              sync.Mutex
	sockets         int
	unauthenticated list.List // of *limitedConn, oldest first
	changed         wake.Broadcast
}

// NewLimiter returns a Limiter that evicts no socket until it has been open for grace.
func NewLimiter(maxSockets, maxUnauthenticated int, grace time.Duration) *Limiter {
	return &Limiter{maxSockets: maxSockets, maxUnauthenticated: maxUnauthenticated, grace: grace, handshakes: newHandshakeQueue()}
}

// Load returns the current counts.
func (lim *Limiter) Load() meter.Sockets {
	lim.mu.Lock()
	defer lim.mu.Unlock()
	return meter.Sockets{
		Open:            meter.Queue{Depth: lim.sockets, Limit: lim.maxSockets},
		Unauthenticated: meter.Queue{Depth: lim.unauthenticated.Len(), Limit: lim.maxUnauthenticated},
		Accepted:        lim.accepted.Load(), Evicted: lim.evicted.Load(), Handshakes: lim.handshakes.Load(),
	}
}

// Listener wraps l so that its Accept waits while the Limiter is full.
func (lim *Limiter) Listener(l net.Listener) net.Listener {
	open, cancel := context.WithCancelCause(context.Background())
	return &limitedListener{Listener: l, limiter: lim, open: open, markClosed: cancel}
}

type limitedListener struct {
	net.Listener
	limiter    *Limiter
	open       context.Context // ends at Close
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
	for c := (&limitedConn{Conn: socket, listener: l}); ; {
		changed, oldest := l.limiter.tryAdmit(c)
		if changed == nil {
			return c, nil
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

// tryAdmit counts c and returns nil if there is capacity. Otherwise it returns a channel that closes
// when there may be, and the socket that is next to be evicted, if there is one.
func (lim *Limiter) tryAdmit(c *limitedConn) (changed <-chan struct{}, oldest *limitedConn) {
	lim.mu.Lock()
	defer lim.mu.Unlock()
	if lim.sockets < lim.maxSockets && lim.unauthenticated.Len() < lim.maxUnauthenticated {
		lim.sockets++
		lim.accepted.Add(1)
		c.acceptedAt, c.element = time.Now(), lim.unauthenticated.PushBack(c)
		return nil, nil
	}
	if first := lim.unauthenticated.Front(); first != nil {
		oldest = first.Value.(*limitedConn)
	}
	return lim.changed.Changed(), oldest
}

type limitedConn struct {
	net.Conn
	listener   *limitedListener
	acceptedAt time.Time

	// The Limiter's lock guards these. element is nil once the socket has authenticated or closed.
	element *list.Element
	closed  bool
}

// MarkAuthenticated protects the socket under conn from eviction.
func MarkAuthenticated(conn net.Conn) {
	if c, ok := FindLayer[*limitedConn](conn); ok {
		c.unlist(false)
	}
}

// unlist takes c off the list of unauthenticated sockets. If closing is set, c also stops counting as open.
func (c *limitedConn) unlist(closing bool) (wasListed bool) {
	lim := c.listener.limiter
	lim.mu.Lock()
	defer lim.mu.Unlock()
	if wasListed = c.element != nil; wasListed {
		lim.unauthenticated.Remove(c.element)
	}
	if closing && !c.closed {
		lim.sockets--
	}
	c.element, c.closed = nil, c.closed || closing
	lim.changed.Notify()
	return wasListed
}

func (c *limitedConn) evict() {
	if c.unlist(false) {
		c.listener.limiter.evicted.Add(1)
		_ = c.Close() // The owner of the socket sees an error, and closes it again.
	}
}

func (c *limitedConn) Close() error {
	defer c.unlist(true)
	return c.Conn.Close()
}

func (c *limitedConn) CloseWrite() error { return CloseWrite(c.Conn) }
func (c *limitedConn) NetConn() net.Conn { return c.Conn }
