// Package link carries all traffic between nodes over one TCP port. Every
// connection opens with a handshake that says what it is for, who is calling,
// who is meant, and which cluster each side belongs to. With a cluster key, all of
// that is inside mutual TLS.
package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/accept"
)

// Purpose says what a connection carries.
type Purpose string

// Raft and Forward are for members of one cluster. The others are also open to
// nodes that have no cluster yet.
const (
	Raft         Purpose = "raft"
	Forward      Purpose = "forward"
	GossipPacket Purpose = "gossip-packet"
	GossipStream Purpose = "gossip-stream"
	Control      Purpose = "control"
)

const handshakeTimeout = 3 * time.Second

// Handler takes over an accepted connection, and sees to it that it is closed.
type Handler func(conn net.Conn, from member.Peer)

// LocalNode is what a Mux knows of this node and its peers.
type LocalNode interface {
	Self() member.Peer
	Generation() ident.Generation
	// Addr returns the last known address of a peer, or "".
	Addr(member.ID) string
	// Learn is told of every peer that completes a handshake.
	Learn(member.Peer)
}

// Mux accepts and dials peer connections, and closes them all when it closes.
type Mux struct {
	listener net.Listener
	dial     func(ctx context.Context, addr string) (net.Conn, error)
	keys     *Keys
	local    LocalNode
	logger   *slog.Logger

	ctx          context.Context
	cancel       context.CancelFunc
	handlers     sync.Map // Purpose → Handler
	serving      sync.WaitGroup
	foreignCalls chan ForeignCall
	// keyWarnings spares the log from a peer that keeps calling.
	keyWarnings rate.Sometimes
}

// Serve accepts peers on listener. A purpose is refused until it has a handler.
func Serve(listener net.Listener, dial func(context.Context, string) (net.Conn, error), keys *Keys, local LocalNode, logger *slog.Logger) *Mux {
	m := &Mux{listener: accept.Retrying(listener, logger), dial: dial, keys: keys, local: local, logger: logger, foreignCalls: make(chan ForeignCall, 8)}
	m.keyWarnings.Interval = time.Minute
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.serving.Go(func() {
		for {
			conn, err := m.listener.Accept()
			if err != nil {
				return
			}
			m.serving.Go(func() { m.serve(CloseWith(m.ctx, conn)) })
		}
	})
	return m
}

// Handle routes the connections for purpose to handler.
func (m *Mux) Handle(purpose Purpose, handler Handler) { m.handlers.Store(purpose, handler) }

func (m *Mux) serve(socket net.Conn) {
	conn := m.keys.wrap(socket, tls.Server)
	var client clientHello
	err := errors.Join(conn.SetDeadline(time.Now().Add(handshakeTimeout)), asKeyError(readHello(conn, &client)))
	stored, _ := m.handlers.Load(client.Purpose)
	handler, _ := stored.(Handler)
	generation := m.local.Generation()
	if err == nil {
		server := serverHello{Protocol: protocol, Generation: generation, From: m.local.Self(), Serving: handler != nil}
		err = errors.Join(writeHello(conn, server), checkHandshake(client, server), conn.SetDeadline(time.Time{}))
	}
	if client.Generation != 0 && client.Generation != generation {
		select {
		case m.foreignCalls <- ForeignCall{From: client.From, Generation: client.Generation, To: client.To}:
		default: // it will call again
		}
	}
	if errors.Is(err, ErrOtherKey) {
		m.keyWarnings.Do(func() {
			m.logger.Warn("refused a caller on the cluster port", "from", conn.RemoteAddr().String(), "cause", ErrOtherKey)
		})
		_, _ = io.WriteString(socket, wrongKeyReply) // all that the caller learns
		_, _ = io.Copy(io.Discard, socket)           // a close with bytes unread could destroy that answer
	}
	if err != nil {
		m.logger.Debug("refused a peer", "from", conn.RemoteAddr().String(), "error", err)
		_ = conn.Close()
		return
	}
	accept.MarkAuthenticated(conn)
	m.local.Learn(client.From)
	handler(conn, client.From)
}

// Dial connects to a member at its last known address.
func (m *Mux) Dial(ctx context.Context, to member.ID, purpose Purpose) (net.Conn, error) {
	addr := m.local.Addr(to)
	if addr == "" {
		return nil, fmt.Errorf("no address is known for node %s", to.Name())
	}
	return m.DialAddr(ctx, addr, to, purpose)
}

// DialAddr connects to addr. If to is not empty, no other node will do.
func (m *Mux) DialAddr(ctx context.Context, addr string, to member.ID, purpose Purpose) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	defer context.AfterFunc(m.ctx, cancel)()
	raw, err := m.dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	conn := m.keys.wrap(CloseWith(m.ctx, raw), tls.Client)
	stopTimeout := context.AfterFunc(ctx, func() { _ = conn.Close() })

	client := clientHello{Protocol: protocol, Purpose: purpose, Generation: m.local.Generation(), From: m.local.Self(), To: to}
	var server serverHello
	if err = writeHello(conn, client); err == nil {
		err = readHello(conn, &server)
	}
	err = asKeyError(err)
	if !stopTimeout() {
		err = ctx.Err()
	} else if err == nil {
		err = checkHandshake(client, server)
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("peer %s: %w", addr, err)
	}
	m.local.Learn(server.From)
	return conn, nil
}

// ForeignCall is a call from a cluster that this node is not in, and the node that it was meant for.
type ForeignCall struct {
	From       member.Peer
	Generation ident.Generation
	To         member.ID
}

// ForeignCalls gives some of the calls from other clusters. While this node has no cluster, that is any cluster.
func (m *Mux) ForeignCalls() <-chan ForeignCall { return m.foreignCalls }

// Close closes every connection and waits for the handlers.
func (m *Mux) Close() error {
	err := m.listener.Close()
	m.cancel()
	m.serving.Wait()
	return err
}

// CloseWith returns conn, set to close when ctx ends.
func CloseWith(ctx context.Context, conn net.Conn) net.Conn {
	return ctxConn{Conn: conn, release: context.AfterFunc(ctx, func() { _ = conn.Close() })}
}

type ctxConn struct {
	net.Conn
	release func() bool
}

func (c ctxConn) NetConn() net.Conn { return c.Conn }

func (c ctxConn) Close() error {
	c.release()
	return c.Conn.Close()
}
