// Package conn is the runtime of one MQTT connection. A reader goroutine turns
// packets into entries and never waits for a commit. A writer, which has a goroutine only
// while it has work, drives the session: it sends answers first, then deliveries.
package conn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/platform/budget"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/gate"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
	"github.com/braidmq/braidmq/mqttbridge/internal/sys"
	"github.com/braidmq/braidmq/store"
)

// Log is how a connection writes to the cluster.
type Log interface {
	// AwaitService waits while the node is starting, and fails if it cannot serve.
	AwaitService(ctx context.Context) error
	// NewEpoch names a connection that follows previous.
	NewEpoch(previous ident.Epoch) ident.Epoch
	// AppendFor adds an entry, waiting for the writer's turn unless it is a progress or a
	// disconnect. It calls acknowledge, in order, for each that is kept. The writer is nil
	// for an entry that sets up a new connection: all of those share a few turns.
	AppendFor(ctx context.Context, writer *fair.Account, e entry.Entry, acknowledge func()) error
	// TryTurn reports whether it is the writer's turn for a progress or a disconnect of about this
	// cost. AwaitTurn waits for that, or until ctx ends. Its writer is nil if no client waits for the entry.
	TryTurn(writer *fair.Account, cost int) bool
	AwaitTurn(ctx context.Context, writer *fair.Account, cost int)
	// Barrier returns once this node has applied all that it has appended so far.
	Barrier(ctx context.Context) error
	// Generation names the cluster, which every token does too.
	Generation() ident.Generation
	// Answers finds out, in a moment, whether the node of an origin is there.
	Answers(origin ident.Incarnation) bool
	// IsBehind reports whether commits arrive faster than this node applies them.
	IsBehind() bool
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
	Gate     *gate.Gate
	Limits   Limits
	// ConnectPackets is the memory for large CONNECTs, and Inbound the room for other large packets.
	ConnectPackets, Inbound *budget.Budget
	Logger                  *slog.Logger
	Meters                  stats.Clients
	// SysEvery is the time between the updates of $SYS.
	SysEvery time.Duration

	turns          turns
	connects       connectBounds
	seats, replays places
	crew           crew
	board          *sys.Sampler
	// watchers follow the Gate's rules until stopWatchers is called.
	watchers     sync.WaitGroup
	stopWatchers context.CancelFunc
}

// Start comes before the first Serve.
func (b *Broker) Start() {
	b.crew.jobs, b.board = make(chan func()), sys.NewSampler(b.figures)
	b.connects = newConnectBounds()
	var ctx context.Context
	ctx, b.stopWatchers = context.WithCancel(context.Background())
	b.watchers.Go(func() { b.Gate.WatchLists(ctx, b.Logger) })
	b.watchers.Go(func() { b.watchWills(ctx) })
}

// Close follows the return of the last Serve.
func (b *Broker) Close() {
	b.stopWatchers()
	b.watchers.Wait()
	b.crew.close()
}

type conn struct {
	*Broker
	listener string
	socket   net.Conn
	input    *input
	packets  *codec.Reader
	encode   codec.Writer

	// ctx ends, with the cause, when the connection is to end.
	ctx  context.Context
	end  context.CancelCauseFunc
	wake bell
	// unhurried ends when the disconnect may no longer wait for its turn. That is when the broker has
	// a reason of its own to end the connection, such as a takeover, even after the client has left.
	unhurried context.Context

	client string
	epoch  ident.Epoch
	inbox  *hub.Inbox
	desk   desk
	terms  terms
	// writes is the connection's share of the origin log, which guards it.
	writes fair.Account
	// subscribes counts its SUBSCRIBE packets. Only the reader uses it.
	subscribes int
	// hurryReport, under the writer's lock, is not nil while a goroutine of reporting waits to report
	// the progress. It moves that from the background's turns to the connection's own.
	hurryReport context.CancelFunc
	reporting   sync.WaitGroup

	// pass is nil until the client is admitted. user is for the log.
	pass           *gate.Rights
	user           string
	seated, warned bool
	// reviewed means that the rules have changed since. serving is nil until the connect is done.
	reviewed atomic.Bool
	serving  atomic.Pointer[writer]
	// refusedReplays is counted by the reader. replaysReviewed, under the writer's lock, is the
	// edition of the rules by which the session's replays were last judged.
	refusedReplays  int
	replaysReviewed uint64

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
func (b *Broker) Serve(ctx context.Context, listener string, socket net.Conn) {
	b.Meters.Sockets.Add(1)
	c := &conn{Broker: b, listener: listener, socket: socket, input: &input{socket: socket}}
	c.packets = codec.NewReader(c.input, b.MaxPacketSize)
	c.packets.ReadLarge = c.readLarge
	c.wake.signal, c.wake.crew = wake.NewSignal(), &b.crew
	c.desk.wake, c.desk.room = &c.wake, wake.NewSignal()
	var (
		end   context.CancelCauseFunc
		hurry context.CancelFunc
	)
	c.ctx, end = context.WithCancelCause(ctx)
	c.unhurried, hurry = context.WithCancel(ctx)
	defer hurry()
	c.end = func(cause error) {
		end(cause)
		if code, ok := errors.AsType[packets.Code](cause); ok && code.Code != packets.ErrKeepAliveTimeout.Code {
			hurry()
		}
	}
	defer socket.Close()
	defer c.end(nil)
	context.AfterFunc(c.ctx, func() {
		c.input.windDown(errors.Is(context.Cause(c.ctx), packets.ErrSessionTakenOver))
		c.wake.Raise()
	})

	// The connect needs a deep stack, which this goroutine would keep while it waits for the client.
	var writing sync.WaitGroup
	writing.Add(1)
	connected := make(chan *reader, 1)
	b.crew.do(func() { c.begin(connected, writing.Done) })
	if r := <-connected; r != nil {
		r.finish(r.run())
		writing.Wait()
		c.reporting.Wait()
		c.inbox.Close()
		c.dismiss(context.Cause(c.ctx), r.farewell.Expiry)
		c.logEnd("connection ended", context.Cause(c.ctx))
	}
}

// begin gives connected the reader, or nil for a client that it has refused, and goes on as the writer.
func (c *conn) begin(connected chan<- *reader, written func()) {
	r, w, err := c.connect()
	if c.input.release(); err != nil {
		c.dismiss(err, entry.WithConnection)
		c.refuse(err)
		connected <- nil
		return
	}
	if c.serving.Store(w); c.reviewed.Load() {
		w.reviewRights()
	}
	c.wake.writer = func() {
		if w.run() {
			w.sayGoodbye()
			written()
		}
	}
	connected <- r
	c.wake.writer()
}

// finish is not left to the writer, which a client that has stopped reading can hold up.
func (r *reader) finish(cause error) {
	endTurn := r.awaitTurnToLeave(cause)
	r.end(cause)
	r.farewell.DropWill = r.farewell.DropWill || r.willIsDenied()
	r.farewell.Reason = cmp.Or(r.farewell.Reason, departure(context.Cause(r.ctx)))
	r.Meters.Ended[r.farewell.Reason].Add(1)
	r.roster.leave(&r.Meters)
	r.writer.awaitLastTurn(r.unhurried)
	r.writer.finish(r.farewell)
	endTurn()
	if !errors.Is(context.Cause(r.ctx), errClientLeft) {
		r.drain()
	}
}

// drain reads on to the client's close. Closing with bytes unread would reset the
// connection, which can destroy the last packet before the client has read it.
func (c *conn) drain() {
	c.input.linger()
	_, _ = io.Copy(io.Discard, c.input)
}

func (c *conn) closeWrite() {
	_ = accept.CloseWrite(c.socket) // the client may be gone already
}

// setupSubscribes is how many of a connection's subscribes count as part of its arrival.
const setupSubscribes = 8

// writerOf keeps a storm of new connections from taking the log from those that are there.
func (c *conn) writerOf(op entry.Op) *fair.Account {
	switch op.(type) {
	case *entry.Connect, *entry.Evict:
		return nil
	case *entry.Subscribe:
		if c.subscribes++; c.subscribes <= setupSubscribes {
			return nil
		}
	}
	return &c.writes
}

func (c *conn) append(op entry.Op, acknowledge func()) error {
	err := c.Log.AppendFor(c.ctx, c.writerOf(op), entry.Entry{Client: c.client, Epoch: c.epoch, Op: op}, acknowledge)
	if err != nil && c.ctx.Err() == nil {
		return Unavailable(err)
	}
	return err
}

// disconnect can fail only if the origin has ended, which ends its connections too.
func (c *conn) disconnect(op entry.Disconnect) { _ = c.append(&op, nil) }

// Unavailable tells a client to try another node, and why.
func Unavailable(cause error) packets.Code {
	return codec.WithReason(packets.ErrServerUnavailable, cause.Error())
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
	if c.Logger.Enabled(context.Background(), level) {
		c.log(level, message, slog.String("cause", cause.Error()))
	}
}

func (c *conn) log(level slog.Level, message string, detail slog.Attr) {
	var user slog.Attr
	if c.user != "" {
		user = slog.String("user", clipped(c.user))
	}
	c.Logger.LogAttrs(context.Background(), level, message,
		slog.String("client", clipped(c.client)), user, slog.String("from", c.socket.RemoteAddr().String()), detail)
}

// clipped keeps a client from filling the log with its text.
func clipped(text string) string { return fmt.Sprintf("%.256s", text) }
