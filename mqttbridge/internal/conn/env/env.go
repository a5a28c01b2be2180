// Package env holds what the parts of a connection have in common. Node is the node's services and settings, and
// Conn is one connection's identity, its lifetime and its way into the origin log. All other state belongs to one part.
package env

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync/atomic"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/auth/acl"
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/mqttbridge/internal/access"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/options"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
	"github.com/braidmq/braidmq/store"
)

// Log is how a connection writes to the cluster.
type Log interface {
	// AwaitService waits while the node is starting, and fails if it cannot serve.
	AwaitService(ctx context.Context) error
	// NewEpoch returns the epoch of a connection that follows previous.
	NewEpoch(previous ident.Epoch) ident.Epoch
	// AppendFor adds an entry in the account's turn, and calls acknowledge, in order, for each entry that is kept.
	// A nil account stands for the few that all new connections share, so that they cannot crowd out established ones.
	AppendFor(ctx context.Context, account *fair.Account, e entry.Entry, acknowledge func()) error
	// A progress or a disconnect takes its turn beforehand: TryTurn reports whether it is the account's, and
	// AwaitTurn waits for it until ctx ends. AwaitTurn's account is nil if no client waits for the entry.
	TryTurn(account *fair.Account, cost int) bool
	AwaitTurn(ctx context.Context, account *fair.Account, cost int)
	// Barrier returns once this node has applied all that it has appended so far.
	Barrier(ctx context.Context) error
	// Generation names the cluster's history. Every token carries it.
	Generation() ident.Generation
	// Answers reports whether the node of an origin responds. It may wait a moment to find out.
	Answers(origin ident.Incarnation) bool
	// IsBehind reports whether commits arrive faster than this node applies them.
	IsBehind() bool
}

// Limits are the limits that an operator sets. Zero means no limit.
type Limits struct {
	// Connections and Replays apply to the node, and Sessions to the cluster.
	Connections, Replays int
	Sessions             uint64
	// Subscriptions applies to one session. PublishRate is the publishes a second of one connection.
	Subscriptions, PublishRate int
	Topic                      topic.Limit
}

// Node is what all connections of a node share.
type Node struct {
	Log    Log
	Store  *store.Store
	Hub    *hub.Hub
	Logger *slog.Logger
	Meters stats.Clients
	Limits Limits
	// LocalAck acknowledges QoS 1 without waiting for the quorum.
	LocalAck bool
}

// SetupRequests is how many subscribes, and lookups of a retained value, count as part of a connect. Most devices need no more.
const SetupRequests = 8

// Conn is what all parts of one connection share.
type Conn struct {
	Node *Node
	// Ctx ends when the connection is to end. If its cause is a packets.Code, the client is sent that code.
	Ctx context.Context
	// Unhurried ends when the disconnect may no longer wait for its turn in the log: when the broker has a reason of
	// its own to end the connection, such as a takeover, even after the client has left. BeginDisconnect sets it.
	Unhurried context.Context
	cancel    context.CancelCauseFunc
	hurry     atomic.Pointer[context.CancelFunc]
	onEnd     func()
	// Writes is the connection's account with the origin log. Only that log may read or change it.
	Writes fair.Account
	// Socket is read only by package input, and written only by the writer or in a refusal.
	Socket                 net.Conn
	warned, ended, hurried atomic.Bool
	// WroteWillTopic is set once the client has published to its will's topic on the present island.
	WroteWillTopic atomic.Bool

	// The connect sets the rest, before the reader and the writer start.
	Client string
	Epoch  ident.Epoch
	// Rights is nil until the client has logged in. User is the name to log, even for a failed login.
	Rights    *access.Rights
	User      string
	Options   options.Connect
	Will      *entry.Publish // nil if the client has none
	WillDelay entry.Expiry
}

// Init prepares a zero Conn. Its first End calls onEnd, which must not block.
func (c *Conn) Init(node *Node, socket net.Conn, onEnd func()) {
	c.Node, c.Socket, c.onEnd = node, socket, onEnd
	c.Ctx, c.cancel = context.WithCancelCause(context.Background())
}

// End asks all parts of the connection to end. It never blocks, and only the first cause counts.
func (c *Conn) End(cause error) {
	c.cancel(cause)
	if code, ok := errors.AsType[packets.Code](cause); ok && code.Code != packets.ErrKeepAliveTimeout.Code {
		c.hurried.Store(true)
		if hurry := c.hurry.Load(); hurry != nil {
			(*hurry)()
		}
	}
	if !c.ended.Swap(true) {
		c.onEnd()
	}
}

// BeginDisconnect sets Unhurried, for which a connection has no use until then.
func (c *Conn) BeginDisconnect() {
	unhurried, hurry := context.WithCancel(context.Background())
	c.Unhurried = unhurried
	c.hurry.Store(&hurry)
	if c.hurried.Load() {
		hurry()
	}
}

// Append adds an entry to the origin log, on the connection's own account. acknowledge may be nil.
func (c *Conn) Append(op entry.Op, acknowledge func()) error {
	return c.AppendFor(&c.Writes, op, acknowledge)
}

// AppendFor is Append on the given account, which is nil for an entry that sets up the connection.
func (c *Conn) AppendFor(account *fair.Account, op entry.Op, acknowledge func()) error {
	err := c.Node.Log.AppendFor(c.Ctx, account, entry.Entry{Client: c.Client, Epoch: c.Epoch, Op: op}, acknowledge)
	if err != nil && c.Ctx.Err() == nil {
		return Unavailable(err)
	}
	return err
}

// WillIsDenied reports whether the client has a will that it may not publish.
func (c *Conn) WillIsDenied() bool { return c.Will != nil && !c.Rights.MayWrite(c.Will.Topic) }

// DeniedGroup returns the first of these shared subscriptions that the client may not have, or "".
func (c *Conn) DeniedGroup(patterns []string) string {
	for _, pattern := range patterns {
		if filter, _ := topic.Shared(pattern); !c.Rights.MayJoinGroup(filter) {
			return pattern
		}
	}
	return ""
}

// CheckReplay returns a packets.Code that says why the client may not replay a filter, or nil if it may.
func (c *Conn) CheckReplay(filter string) error {
	const needsRule = "a replay needs an ACL rule of its own: "
	switch rule := acl.ReplayPrefix + filter; {
	case !c.Rights.HasReplayRule(filter):
		section := "above the first user line"
		if c.Rights.User != "" {
			section = fmt.Sprintf("under %.261q", "user "+c.Rights.User)
		}
		return Forbidden(needsRule+"add %.1024q %s", "topic read "+rule, section)
	case c.Rights.HooksUnawareOfReplays():
		return Forbidden(needsRule+"give the hooks a rule for %.1024q, and set HooksCheckReplays", rule)
	case !c.Rights.MaySubscribe(rule):
		return Forbidden(needsRule+"a hook must allow reading %.1024q", rule)
	}
	return nil
}

// LogDenied logs a topic that the client may not use. Only the first is a warning.
func (c *Conn) LogDenied(message, name string) {
	level := slog.LevelDebug
	if c.warned.CompareAndSwap(false, true) {
		level = slog.LevelWarn
	}
	if c.Node.Logger.Enabled(context.Background(), level) {
		c.Log(level, message, slog.String("topic", truncate(name)))
	}
}

// Log logs a message that names the client.
func (c *Conn) Log(level slog.Level, message string, detail slog.Attr) {
	var user slog.Attr
	if c.User != "" {
		user = slog.String("user", truncate(c.User))
	}
	c.Node.Logger.LogAttrs(context.Background(), level, message,
		slog.String("client", truncate(c.Client)), user, slog.String("from", c.Socket.RemoteAddr().String()), detail)
}

// truncate keeps a client from filling the log with its text.
func truncate(text string) string { return fmt.Sprintf("%.256s", text) }

// TrafficCount counts a run of packets on one goroutine's stack, so that the cores do not contend for the meters.
type TrafficCount struct{ Packets, Messages, Payload int }

// AddMessage counts one message.
func (t *TrafficCount) AddMessage(payloadSize int) {
	t.Messages, t.Payload = t.Messages+1, t.Payload+payloadSize
}

// MoveTo adds the counts to the meters, and starts again from zero.
func (t *TrafficCount) MoveTo(meters *stats.Traffic) {
	meters.Packets.Add(t.Packets)
	meters.Messages.Add(t.Messages)
	meters.Payload.Add(t.Payload)
	*t = TrafficCount{}
}

// ErrClientLeft ends a connection whose client has sent a DISCONNECT or closed its socket.
var ErrClientLeft = errors.New("the client left")

// ErrNeedsQuorum turns a numbered producer, or a client that commits, away from an island.
var ErrNeedsQuorum = Unavailable(errors.New("this node is cut off from its cluster, and numbered producers and commits need a quorum"))

// Unavailable tells a client to try another node, and why.
func Unavailable(cause error) packets.Code {
	return codec.WithReason(packets.ErrServerUnavailable, cause.Error())
}

// Cannot refuses a request that BraidMQ could not carry out in full.
func Cannot(reason string) packets.Code {
	return codec.WithReason(packets.ErrImplementationSpecificError, reason)
}

// Forbidden refuses what the client has no right to do.
func Forbidden(format string, args ...any) packets.Code {
	return codec.WithReason(packets.ErrNotAuthorized, fmt.Sprintf(format, args...))
}

// GroupForbidden refuses a shared subscription.
func GroupForbidden(pattern string) packets.Code {
	return Forbidden("%.200q needs read access to every topic that its filter matches", pattern)
}

// OverLimit refuses what would exceed a limit of the broker's.
func OverLimit(format string, args ...any) packets.Code {
	return codec.WithReason(packets.ErrQuotaExceeded, fmt.Sprintf(format, args...))
}

// TooLargeForClient ends a connection whose client cannot take a packet that it must get.
func TooLargeForClient(packet string) packets.Code {
	return codec.WithReason(packets.ErrPacketTooLarge, "the "+packet+" is over the client's Maximum Packet Size: raise that")
}

// ReadFailure turns the error of a read from the client into the cause of the connection's end.
func ReadFailure(err error) error {
	if _, isCode := errors.AsType[packets.Code](err); isCode {
		return err
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		return packets.ErrKeepAliveTimeout
	}
	return fmt.Errorf("%w: %w", ErrClientLeft, err)
}
