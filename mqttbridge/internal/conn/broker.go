// Package conn runs a node's MQTT connections. Start at Broker.Serve and the methods below it, which show a connection from
// its start to its end. connect.go has the steps from CONNECT to CONNACK, and takeover.go those that take the session in the cluster.
//
// The other parts are packages below this one, each with its own state:
//
//	socket ─► input ─► reader ─► origin log ─► … apply ─► hub
//	                     │           │                     │
//	                     └► pending ◄┘                     ▼
//	                           └────────────────────────► writer ─► socket
//
// env has what all parts share, options parses BraidMQ's extensions, worker lends goroutines to the reader and the writer,
// throttle has the node-wide bounds, and wills checks the wills of clients that are offline.
package conn

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/platform/budget"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/meter"
	"github.com/braidmq/braidmq/mqttbridge/internal/access"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/env"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/input"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/pending"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/reader"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/throttle"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/wills"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/worker"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/writer"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
	"github.com/braidmq/braidmq/mqttbridge/internal/sys"
)

// Broker serves all connections of a node. Its user sets the exported fields, and then calls Start.
type Broker struct {
	env.Node
	Access        *access.Controller
	MaxPacketSize int
	// MaxKeepalive, if not zero, is imposed on the clients that can be told of it.
	MaxKeepalive time.Duration
	Writers      writer.Shared

	workers       worker.Pool
	open          openConnections
	subscriptions *throttle.Subscriptions
	// connectPackets is the memory for large CONNECTs, and inbound the space for other large packets.
	connectPackets, inbound *budget.Budget
	connections             throttle.Slots
	clientLocks             throttle.ClientLocks
	// connects bounds the connects that are on their way through the log, and shares them out by source address.
	connects *accept.Queue
	// closing bounds the connections that are appending a disconnect because their client has left.
	closing  *worker.Limited
	watchers sync.WaitGroup
}

// Start must come before the first Serve. The Broker's background work runs until ctx ends.
func (b *Broker) Start(ctx context.Context) {
	b.Hub.IsBehind = b.Log.IsBehind
	b.Writers.Sys, b.Writers.SysEvery = sys.NewSampler(b.sysStats), sys.UpdateInterval
	b.subscriptions = throttle.NewSubscriptions()
	b.connectPackets, b.inbound = budget.New(limits.ConnectPacketsBytes), budget.NewSpooling(limits.InboundBytes, b.Store.UploadFile)
	b.connects = accept.NewQueue(accept.QueueConfig{Slots: limits.ConnectsInFlight, MaxWait: turnTimeout})
	b.closing = worker.NewLimited(&b.workers, limits.ClosingConnections)
	b.watchers.Go(func() { b.Access.WatchRevocationLists(ctx, b.Logger) })
	b.watchers.Go(func() { wills.Watch(ctx, &b.Node, b.Access) })
}

// connection owns the parts of one connection, and starts and stops them. No part knows its type.
//
// The parts are fields and not pointers. Small objects that live long would lie among the garbage
// of the connect, and keep its pages resident.
type connection struct {
	broker *Broker
	wakeup worker.Wakeup
	conn   env.Conn
	input  input.Input
	// hasSlot is set if the connection counts against the node's limit.
	hasSlot bool
	// previous and next belong to the Broker's openConnections.
	previous, next *connection

	// connect sets these.
	encoder codec.Writer
	inbox   *hub.Inbox
	queue   pending.Queue
	reader  reader.Reader
	writer  atomic.Pointer[writer.Writer]
	// readJob is the method read, as a value that is allocated only once.
	readJob func()
}

// Serve starts a connection, and returns at once.
func (b *Broker) Serve(listener string, socket net.Conn) {
	b.Meters.Sockets.Add(1)
	c := &connection{broker: b}
	c.conn.Init(&b.Node, socket, c.onEnd)
	c.input.Init(&c.conn, b.MaxPacketSize, b.connectPackets)
	c.wakeup.Pool = &b.workers
	b.open.add(c)
	b.workers.Go(func() { c.start(listener) })
}

// start connects the client, and then runs the reader and the writer for the first time.
func (c *connection) start(listener string) {
	err := c.connect(listener)
	c.input.ReleasePacket()
	if err != nil {
		c.refuse(err)
		c.release()
		return
	}
	c.readJob = c.read
	c.Raise()
	c.writer.Load().Run()
}

// Raise resumes the reader. The socket calls it when there is input, or a deadline has passed.
func (c *connection) Raise() { c.broker.workers.Go(c.readJob) }

// read runs the reader until it sleeps or stops. In the latter case it closes the connection.
func (c *connection) read() {
	cause := c.reader.Run(c)
	if cause == nil {
		return
	}
	c.conn.BeginDisconnect()
	if c.conn.Ctx.Err() != nil || !errors.Is(cause, env.ErrClientLeft) {
		c.appendDisconnect(cause)
		c.close()
		return
	}
	// Clients that drop together must not wake all their writers at once.
	c.reader.Disconnect.Reason = cmp.Or(c.reader.Disconnect.Reason, entry.Dropped) // A takeover during the wait is not the reason.
	c.broker.closing.Go(c.conn.Unhurried, func(done func()) {
		c.appendDisconnect(cause)
		done()
		c.close()
	})
}

func (c *connection) onEnd() {
	c.input.BeginClose()
	c.wakeup.Raise()
}

func (c *connection) release() {
	_ = c.conn.Socket.Close() // The limit on sockets may have closed it already.
	c.broker.open.remove(c)
}

// refuse ends a connection that has no session, with a CONNACK if the cause has a code.
func (c *connection) refuse(cause error) {
	meters := &c.broker.Meters
	c.logOut(cause, entry.WithConnection)
	c.conn.End(cause)
	meters.Refused[disconnectReason(env.ReadFailure(cause))].Add(1)
	c.logEnd("refused a connection", cause)
	if code, ok := errors.AsType[packets.Code](cause); ok {
		n, _ := c.conn.Socket.Write(c.encoder.Refuse(nil, code)) // The client may be gone already.
		meters.Out.Bytes.Add(n)
		meters.Out.Packets.Add(c.encoder.TakeCount())
		_ = accept.CloseWrite(c.conn.Socket)
		c.input.Drain()
	}
}

// close follows appendDisconnect.
func (c *connection) close() {
	defer c.release()
	cause := context.Cause(c.conn.Ctx)
	if !errors.Is(cause, env.ErrClientLeft) {
		c.input.Drain()
	}
	c.writer.Load().Wait()
	c.inbox.Close()
	c.logOut(cause, c.reader.Disconnect.Expiry)
	c.logEnd("connection ended", cause)
}

// appendDisconnect is not left to the writer, because a client that has stopped reading can block that.
func (c *connection) appendDisconnect(cause error) {
	disconnect := c.reader.Disconnect
	c.conn.End(cause)
	disconnect.DropWill = disconnect.DropWill || c.conn.WillIsDenied()
	disconnect.Reason = cmp.Or(disconnect.Reason, disconnectReason(context.Cause(c.conn.Ctx)))
	c.broker.Meters.Ended[disconnect.Reason].Add(1)
	c.writer.Load().Finish(disconnect)
}

// disconnectReason is the reason to record for a connection that ended without a DISCONNECT from its client.
func disconnectReason(cause error) entry.DisconnectReason {
	code, isCode := errors.AsType[packets.Code](cause)
	if !isCode {
		return entry.Dropped
	}
	switch code.Code {
	case packets.ErrKeepAliveTimeout.Code:
		return entry.TimedOut
	case packets.ErrSessionTakenOver.Code:
		return entry.TakenOver
	case packets.ErrNotAuthorized.Code, packets.ErrMaxConnectTime.Code, packets.ErrBadUsernameOrPassword.Code, packets.ErrBanned.Code:
		return entry.NotAllowed
	case packets.ErrQuotaExceeded.Code, packets.ErrPacketTooLarge.Code, packets.ErrReceiveMaximum.Code:
		return entry.OverLimit
	case packets.ErrServerShuttingDown.Code:
		return entry.NodeStopped
	case packets.ErrServerUnavailable.Code, packets.ErrServerBusy.Code:
		return entry.NodeUnavailable
	}
	return entry.Rejected
}

func (c *connection) logOut(cause error, expiry entry.Expiry) {
	if c.hasSlot {
		c.broker.connections.Release()
	}
	if c.conn.Rights != nil {
		c.conn.Rights.Close(cause, expiry == entry.WithConnection || errors.Is(cause, hub.ErrDeleted))
	}
}

// logEnd warns only if the client or its operator must change something.
func (c *connection) logEnd(message string, cause error) {
	level := slog.LevelDebug
	if code, ok := errors.AsType[packets.Code](cause); ok {
		switch code.Code {
		case packets.ErrServerUnavailable.Code, packets.ErrServerShuttingDown.Code,
			packets.ErrSessionTakenOver.Code, packets.ErrKeepAliveTimeout.Code:
		default:
			level = slog.LevelWarn
		}
	}
	if c.broker.Logger.Enabled(context.Background(), level) {
		c.conn.Log(level, message, slog.String("cause", cause.Error()))
	}
}

// Close ends every connection with the given code, and waits for them and for the Broker's goroutines.
// Call it once, after Start's ctx has ended and the last Serve has returned.
func (b *Broker) Close(cause packets.Code) {
	b.open.endAll(cause)
	b.watchers.Wait()
	b.workers.Close()
}

// Load reports how full the node's queues are. It takes no connection's lock.
func (b *Broker) Load() stats.Load {
	load := stats.Load{Hub: b.Hub.Load(), Replays: meter.Queue{Depth: b.Writers.Replays.Taken(), Limit: b.Limits.Replays}}
	load.Connections = meter.Queue{Depth: load.Hub.Connections, Limit: b.Limits.Connections}
	load.Inbound, load.InboundWaits = b.inbound.Load()
	load.ConnectPackets, load.ConnectPacketWaits = b.connectPackets.Load()
	load.Passwords, load.Connects = b.Access.PasswordLoad(), b.connects.Load()
	return load
}

func (b *Broker) sysStats() sys.Stats {
	load, retention, m := b.Hub.Load(), b.Store.Retention(), &b.Meters
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(heap)
	return sys.Stats{
		Connected: uint64(load.Connections), MostConnected: uint64(load.MostConnections), Sessions: b.Store.Sessions(),
		Stored: uint64(retention.Tail.Position - retention.Trimmed.Position), StoredBytes: uint64(retention.Tail.Size - retention.Trimmed.Size),
		Subscriptions: uint64(m.Subscriptions.Load()), Shared: uint64(m.Shared.Load()),
		Expired: m.Expired.Load(), Inflight: uint64(m.Inflight.Load()), Heap: heap[0].Value.Uint64(),
		PayloadIn: m.In.Payload.Load(), PayloadOut: m.Out.Payload.Load(),
		Totals: [...]uint64{
			sys.PacketsIn: m.In.Packets.Load(), sys.PacketsOut: m.Out.Packets.Load(),
			sys.PublishesIn: m.In.Messages.Load(), sys.PublishesOut: m.Out.Messages.Load(),
			sys.BytesIn: m.In.Bytes.Load(), sys.BytesOut: m.Out.Bytes.Load(),
			sys.Dropped: m.Lost.Load() + m.Dropped[stats.TooLarge].Load(),
			sys.Sockets: m.Sockets.Load(), sys.Connects: m.Connects.Load(),
		},
	}
}
