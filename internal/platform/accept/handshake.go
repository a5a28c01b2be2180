package accept

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"runtime"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

// newHandshakeQueue leaves one core for Raft and for connected clients. A handshake waits for at most
// half of the time that a client is given to complete it and send its first packet.
func newHandshakeQueue() *Queue {
	return NewQueue(QueueConfig{
		Slots: max(runtime.GOMAXPROCS(0)-1, 1), MaxWait: 5 * time.Second,
		Overtime: 20 * time.Millisecond, OvertimeTurns: limits.BlockedHandshakes,
	})
}

// SignatureTurn waits in the queue of TLS handshakes for a turn in which to verify a signature, which
// costs about as much. The turn is nil if conn did not come through a Limiter.
func SignatureTurn(ctx context.Context, conn net.Conn, gone func() bool) (*Turn, error) {
	limited, ok := FindLayer[*limitedConn](conn)
	if !ok {
		return nil, nil
	}
	_, begun := FindLayer[*tls.Conn](conn)
	return limited.listener.limiter.handshakes.Wait(ctx, Request{From: conn.RemoteAddr(), Begun: begun, Gone: gone})
}

// TLSServer is like tls.Server, but the handshake uses the processor only during turns of the
// socket's Limiter. Call handshake once, before any other use of the connection.
func TLSServer(socket net.Conn, config *tls.Config) (_ *tls.Conn, handshake func() error) {
	limited, ok := FindLayer[*limitedConn](socket)
	if !ok {
		secure := tls.Server(socket, config)
		return secure, secure.Handshake
	}
	steps := &handshakeSteps{Conn: socket, listener: limited.listener}
	secure := tls.Server(steps, config)
	return secure, func() (err error) {
		defer func() {
			steps.writing.Lock()
			defer steps.writing.Unlock()
			err, steps.listener = cmp.Or(err, steps.pause()), nil
		}()
		return secure.Handshake()
	}
}

// handshakeSteps wraps the socket under TLS. A handshake computes between its reads, so a turn lasts from one read
// to the next. Writes are buffered until the turn ends, because a write can block too.
type handshakeSteps struct {
	net.Conn
	// writing guards the end of the handshake, at which a Close on another goroutine may write an alert.
	writing              sync.Mutex
	listener             *limitedListener // nil once the handshake is over
	turn                 *Turn
	unsent               []byte
	hasRead, hasAnswered bool
}

func (s *handshakeSteps) Read(p []byte) (int, error) {
	if s.listener == nil {
		return s.Conn.Read(p)
	}
	if err := s.pause(); err != nil {
		return 0, err
	}
	n, err := s.Conn.Read(p)
	if n == 0 {
		return 0, err
	}
	request := Request{From: s.RemoteAddr(), Begun: s.hasRead}
	// A client that has had an answer may send all its data and close, without having given up.
	if !s.hasAnswered {
		request.Gone = func() bool { return HasHungUp(s.Conn) }
	}
	s.hasRead = true
	if s.turn, err = s.listener.limiter.handshakes.Wait(s.listener.open, request); err != nil {
		return 0, err
	}
	return n, nil
}

func (s *handshakeSteps) Write(p []byte) (int, error) {
	s.writing.Lock()
	if s.listener == nil {
		s.writing.Unlock()
		return s.Conn.Write(p)
	}
	defer s.writing.Unlock()
	s.unsent, s.hasAnswered = append(s.unsent, p...), true
	return len(p), nil
}

// pause ends the turn, and then sends what was written in it.
func (s *handshakeSteps) pause() (err error) {
	s.turn.End()
	if len(s.unsent) > 0 {
		_, err = s.Conn.Write(s.unsent)
	}
	s.turn, s.unsent = nil, nil
	return err
}

func (s *handshakeSteps) NetConn() net.Conn { return s.Conn }
