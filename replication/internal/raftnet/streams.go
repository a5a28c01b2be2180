package raftnet

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/replication/internal/peernet"
)

// IOTimeout is how long an exchange with a peer may make no progress.
const IOTimeout = 10 * time.Second

// streams is a raft.StreamLayer on the cluster port.
type streams struct {
	ctx      context.Context
	self     member.ID
	mux      *peernet.Mux
	accepted chan net.Conn

	mu            sync.Mutex
	inbound       context.Context
	cancelInbound context.CancelFunc
}

func newStreams(ctx context.Context, self member.ID, mux *peernet.Mux) *streams {
	s := &streams{ctx: ctx, self: self, mux: mux, accepted: make(chan net.Conn)}
	s.inbound, s.cancelInbound = context.WithCancel(ctx)
	mux.Handle(peernet.Raft, func(conn net.Conn, _ member.Peer) {
		s.mu.Lock()
		conn = peernet.CloseWith(s.inbound, conn)
		s.mu.Unlock()
		select {
		case s.accepted <- conn:
		case <-ctx.Done():
		}
	})
	return s
}

// closeInbound closes the connections that peers have opened so far.
func (s *streams) closeInbound() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cancelInbound()
	s.inbound, s.cancelInbound = context.WithCancel(s.ctx)
}

func (s *streams) Accept() (net.Conn, error) {
	select {
	case conn := <-s.accepted:
		return conn, nil
	case <-s.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (s *streams) Dial(to raft.ServerAddress, _ time.Duration) (net.Conn, error) {
	conn, err := s.mux.Dial(s.ctx, member.ID(to), peernet.Raft)
	if err != nil {
		return nil, err
	}
	return &progressConn{Conn: peernet.CloseWith(s.ctx, conn)}, nil
}

// Close does nothing: the streams end with their context.
func (*streams) Close() error     { return nil }
func (s *streams) Addr() net.Addr { return idAddr(s.self) }

type idAddr member.ID

func (idAddr) Network() string  { return "braidmq" }
func (a idAddr) String() string { return string(a) }

// progressConn replaces Raft's one deadline for a whole call, which is hours long for a snapshot, with IOTimeout.
type progressConn struct {
	net.Conn
	answerTimeout time.Duration
}

// SetDeadline remembers the time that Raft allows, which Write then gives the peer for its answer.
func (p *progressConn) SetDeadline(t time.Time) error {
	p.answerTimeout = time.Until(t)
	return p.Conn.SetDeadline(t)
}

func (p *progressConn) Write(b []byte) (int, error) {
	written, err := peernet.WriteChunks(p.Conn, b, 256*limits.KiB, IOTimeout)
	if err == nil {
		err = p.SetReadDeadline(time.Now().Add(max(p.answerTimeout, IOTimeout)))
	}
	return written, err
}
