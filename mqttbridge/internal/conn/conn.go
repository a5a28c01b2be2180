// Package conn is the runtime of one MQTT connection. A reader goroutine turns
// packets into entries and never waits for a commit. A writer goroutine drives the
// session: it sends answers first, then deliveries.
package conn

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/wake"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
	"github.com/braidmq/braidmq/store"
)

// Log is how a connection writes to the cluster.
type Log interface {
	// AwaitService waits while the node is starting, and fails if it cannot serve.
	AwaitService(ctx context.Context) error
	// NewEpoch names a connection that follows previous.
	NewEpoch(previous ident.Epoch) ident.Epoch
	// Append adds an entry, waiting for room unless it is a progress or a
	// disconnect. It calls acknowledge, in order, for each that is kept.
	Append(ctx context.Context, e entry.Entry, acknowledge func()) error
	// Generation names the cluster, which every token does too.
	Generation() ident.Generation
	// Answers finds out, in a moment, whether the node of an origin is there.
	Answers(origin ident.Incarnation) bool
}

// Broker is what all connections of a node share.
type Broker struct {
	Log           Log
	Store         *store.Store
	Hub           *hub.Hub
	MaxPacketSize int
	// MaxKeepalive, if not zero, is imposed on the clients that can be told.
	MaxKeepalive time.Duration
	// LocalAck acknowledges QoS 1 without waiting for the quorum.
	LocalAck bool
	Logger   *slog.Logger

	turns turns
}

type conn struct {
	*Broker
	socket  net.Conn
	input   *input
	packets *codec.Reader
	encode  codec.Writer

	// ctx ends, with the cause, when the connection is to end.
	ctx context.Context
	end context.CancelCauseFunc
	// wake is the writer's.
	wake wake.Signal

	client string
	epoch  ident.Epoch
	inbox  *hub.Inbox
	desk   desk
	terms  terms

	// will is nil if there is none. announced means that the client has published to its
	// topic on an island, and provisional that an island has accepted the connect.
	will        *entry.Publish
	willDelay   entry.Expiry
	announced   atomic.Bool
	provisional bool
	// awaiting counts the QoS 2 packets whose answers wait for the cluster.
	awaiting atomic.Int32
}

// Serve runs a connection until it ends. When ctx ends, its cause is the
// packets.Code that the client is told.
func (b *Broker) Serve(ctx context.Context, socket net.Conn) {
	c := &conn{Broker: b, socket: socket, input: &input{socket: socket}, wake: wake.NewSignal()}
	c.packets = codec.NewReader(c.input, b.MaxPacketSize)
	c.desk.wake, c.desk.room = c.wake, wake.NewSignal()
	c.ctx, c.end = context.WithCancelCause(ctx)
	defer socket.Close()
	defer c.end(nil)
	context.AfterFunc(c.ctx, func() { c.input.windDown(errors.Is(context.Cause(c.ctx), packets.ErrSessionTakenOver)) })

	r, w, err := c.connect()
	if err != nil {
		c.refuse(err)
		return
	}
	var reading sync.WaitGroup
	reading.Go(func() {
		c.end(r.run())
		// Not left to the writer, which a client that has stopped reading can hold up.
		w.finish(r.farewell)
		if !errors.Is(context.Cause(c.ctx), errClientLeft) {
			c.drain()
		}
	})
	w.run()
	w.sayGoodbye()
	reading.Wait()
	c.inbox.Close()
	c.logEnd("connection ended", context.Cause(c.ctx))
}

// drain reads on to the client's close. Closing with bytes unread would reset the
// connection, which can destroy the last packet before the client has read it.
func (c *conn) drain() {
	c.input.linger()
	_, _ = io.Copy(io.Discard, c.input)
}

func (c *conn) closeWrite() {
	if half, ok := c.socket.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite() // the client may be gone already
	}
}

func (c *conn) append(op entry.Op, acknowledge func()) error {
	err := c.Log.Append(c.ctx, entry.Entry{Client: c.client, Epoch: c.epoch, Op: op}, acknowledge)
	if err != nil && c.ctx.Err() == nil {
		return Unavailable(err)
	}
	return err
}

// disconnect can fail only if the origin has ended, which ends its connections too.
func (c *conn) disconnect(op entry.Disconnect) { _ = c.append(&op, nil) }

// Unavailable tells a client to try another node, and why.
func Unavailable(cause error) packets.Code {
	return codec.Because(packets.ErrServerUnavailable, cause.Error())
}

// logEnd is loud only where the client or its operator must change something.
func (c *conn) logEnd(message string, cause error) {
	level := slog.LevelDebug
	if code := (packets.Code{}); errors.As(cause, &code) {
		switch code.Code {
		case packets.ErrServerUnavailable.Code, packets.ErrServerShuttingDown.Code,
			packets.ErrSessionTakenOver.Code, packets.ErrKeepAliveTimeout.Code:
		default:
			level = slog.LevelWarn
		}
	}
	c.Logger.Log(context.Background(), level, message, "client", c.client, "from", c.socket.RemoteAddr().String(), "cause", cause.Error())
}
