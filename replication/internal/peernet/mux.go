// Package peernet carries all traffic between nodes, including gossip, over one TCP port. Start at Mux.
//
// Every connection opens with a handshake (handshake.go) that names its purpose, the caller, the node that the caller
// wants, and the generation of each side. With a cluster key, the whole connection is inside mutual TLS (keys.go).
package peernet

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

// Raft and Forward are open only to nodes of one cluster. The others are also open to nodes that have no cluster yet.
const (
	Raft         Purpose = "raft"
	Forward      Purpose = "forward"
	GossipPacket Purpose = "gossip-packet"
	GossipStream Purpose = "gossip-stream"
	Control      Purpose = "control"
)

const handshakeTimeout = 3 * time.Second

// Handler takes over an accepted connection, and must make sure that it is closed.
type Handler func(conn net.Conn, from member.Peer)

// LocalNode tells a Mux who this node is and where its peers are.
type LocalNode interface {
	Self() member.Peer
	Generation() ident.Generation
	// Addr returns the last known address of a peer, or "".
	Addr(member.ID) string
	// Learn is called with every peer that completes a handshake.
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
	keyWarnings  rate.Sometimes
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
		default: // The peer will call again.
		}
	}
	if errors.Is(err, ErrOtherKey) {
		m.keyWarnings.Do(func() {
			m.logger.Warn("refused a caller on the cluster port", "from", conn.RemoteAddr().String(), "cause", ErrOtherKey)
		})
		_, _ = io.WriteString(socket, wrongKeyReply) // The caller learns nothing else.
		_, _ = io.Copy(io.Discard, socket)           // Closing with unread bytes could reset the connection and lose that reply.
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

// Dial connects to a member at its last known address. So a node can move without a change of members, or a quorum.
func (m *Mux) Dial(ctx context.Context, to member.ID, purpose Purpose) (net.Conn, error) {
	addr := m.local.Addr(to)
	if addr == "" {
		return nil, fmt.Errorf("no address is known for node %s", to.Name())
	}
	return m.DialAddr(ctx, addr, to, purpose)
}

// DialAddr connects to addr and runs the handshake. If to is not empty, the node that answers must have that ID.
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

// ForeignCall is a connection from a cluster that this node does not belong to. To is the node that the caller wanted.
type ForeignCall struct {
	From       member.Peer
	Generation ident.Generation
	To         member.ID
}

// ForeignCalls has the calls from other clusters, and drops them while it is full. For a node that has no cluster yet,
// every cluster is another one.
func (m *Mux) ForeignCalls() <-chan ForeignCall { return m.foreignCalls }

// Close closes every connection and waits for the handlers.
func (m *Mux) Close() error {
	err := m.listener.Close()
	m.cancel()
	m.serving.Wait()
	return err
}

// CloseWith returns conn, wrapped so that it closes when ctx ends.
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
