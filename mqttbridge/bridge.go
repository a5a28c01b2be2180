// Package mqttbridge is a node's MQTT server. It turns clients' packets into entries, and applied commits into
// deliveries. It is written for package node and uses this module's internal types, so programs embed node instead.
// Start at Serve, and go on in internal/conn, which runs each connection, and internal/hub, which dispatches each commit.
//
// mochi-mqtt supplies the packet codec and the interface of hooks. Its broker engine is not used, because that
// acknowledges before storing and drops what does not fit.
//
// Create the Bridge before anything is applied, pass it every commit in order, and Close it while the log takes appends.
package mqttbridge

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/auth"
	"github.com/braidmq/braidmq/internal/auth/weborigin"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/mqttbridge/internal/access"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/env"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
	"github.com/braidmq/braidmq/mqttbridge/internal/listen"
	"github.com/braidmq/braidmq/store"
)

// Warnings have a rate limit, because clients cause most of them and must not be able to flood the log.
const warningBurst, warningsPerSecond = 100, 10

// Config sets up a Bridge.
type Config struct {
	// Listener is for plain TCP. The other three may be nil, and are plain too: the Bridge adds TLS and WebSocket.
	// Each should come from Listen, or wrap one that does. Otherwise each of its connections keeps a goroutine.
	Listener       net.Listener
	MQTTS, WS, WSS net.Listener
	// TLS is needed for MQTTS and WSS.
	TLS *tls.Config
	// WSOrigins are the other sites whose pages may connect, or "*".
	WSOrigins []string

	Log           env.Log
	Store         *store.Store
	MaxPacketSize int
	// MaxKeepalive is the longest keepalive of an MQTT 5 client, or zero for any.
	MaxKeepalive time.Duration
	// LocalAck acknowledges publishes without waiting for the quorum.
	LocalAck bool
	// Rules may be nil, for none. Hooks are started and stopped by the Bridge.
	Rules  *auth.Rules
	Hooks  []mqtt.HookLoadConfig
	Limits Limits
	Logger *slog.Logger
}

// Limits are the limits that an operator sets.
type Limits = env.Limits

// Bridge is a node's MQTT server.
type Bridge struct {
	broker    *conn.Broker
	hooks     *access.Hooks
	listeners map[string]net.Listener
	accepting sync.WaitGroup

	// ctx is for the work in the background.
	ctx    context.Context
	stop   context.CancelFunc
	closed sync.Once
}

// Listen binds a TCP address for a Config.
func Listen(ctx context.Context, network, address string) (net.Listener, error) {
	return listen.Bind(ctx, network, address)
}

// Serve accepts clients until Close.
func Serve(config Config) (*Bridge, error) {
	capabilities := mqtt.NewDefaultServerCapabilities()
	capabilities.MaximumClientWritesPending = 1 // or each client that a hook sees would cost 64 KiB
	server := mqtt.New(&mqtt.Options{Capabilities: capabilities, Logger: slog.New(slog.DiscardHandler)})
	hooks, err := access.StartHooks(server, config.Hooks, config.Logger)
	if err != nil {
		return nil, err
	}
	config.Logger = accept.LimitWarnings(config.Logger, warningBurst, warningsPerSecond)
	b := &Bridge{hooks: hooks, listeners: config.listen(), broker: &conn.Broker{
		Node: env.Node{
			Log: config.Log, Store: config.Store, Hub: hub.New(config.Store.Head().Position),
			Logger: config.Logger, Limits: config.Limits, LocalAck: config.LocalAck,
		},
		Access:        access.New(cmp.Or(config.Rules, new(auth.Rules)), hooks),
		MaxPacketSize: config.MaxPacketSize,
		MaxKeepalive:  config.MaxKeepalive,
	}}
	b.ctx, b.stop = context.WithCancel(context.Background())
	b.broker.Start(b.ctx)
	for name, listener := range b.listeners {
		b.accepting.Go(func() { b.accept(name, listener) })
	}
	return b, nil
}

func (c Config) listen() map[string]net.Listener {
	tcp := func(bound net.Listener) net.Listener { return listen.TCP(bound, c.Logger) }
	all := map[string]net.Listener{"mqtt": tcp(c.Listener)}
	if c.MQTTS != nil {
		all["mqtts"] = listen.TLS(tcp(c.MQTTS), c.TLS, c.Logger)
	}
	if c.WS != nil {
		pages := weborigin.Policy{Listed: c.WSOrigins, LocalOnly: isAllLoopback(c.WS)}
		all["ws"] = listen.WebSocket(tcp(c.WS), pages, c.Logger)
	}
	if c.WSS != nil {
		// The upgrade needs HTTP/1.1, whatever else the configuration is used for.
		web := c.TLS.Clone()
		web.NextProtos = nil
		all["wss"] = listen.WebSocket(listen.TLS(tcp(c.WSS), web, c.Logger), weborigin.Policy{Listed: c.WSOrigins}, c.Logger)
	}
	return all
}

func isAllLoopback(l net.Listener) bool {
	return !slices.ContainsFunc(accept.Addrs(l), func(addr net.Addr) bool {
		tcp, ok := addr.(*net.TCPAddr)
		return !ok || !tcp.IP.IsLoopback()
	})
}

func (b *Bridge) accept(name string, listener net.Listener) {
	for {
		socket, err := listener.Accept()
		if err != nil { // The listener is closed.
			return
		}
		b.broker.Serve(name, socket)
	}
}

// Applied hands the events of one commit to the connections. It never waits for a client.
func (b *Bridge) Applied(applied state.Applied) {
	b.broker.Meters.Lost.Add(applied.Counts[state.OwedDropped])
	b.broker.Meters.Expired.Add(applied.Counts[state.ExpiredSession])
	b.broker.Hub.Dispatch(applied)
}

// Interrupted closes every connection, unless the node is an island, and tells the clients to try again.
func (b *Bridge) Interrupted(cause error) { b.broker.Hub.Interrupt(env.Unavailable(cause)) }

// Cut makes the node an island, which serves its clients from fork.
func (b *Bridge) Cut(fork *store.Fork) { b.broker.Hub.StartIsland(fork) }

// ForkApplied is Applied for a commit of the fork.
func (b *Bridge) ForkApplied(applied state.Applied) { b.broker.Hub.DispatchFork(applied) }

// Rejoined ends the island. The store, which by now has all that the fork had, serves the clients again.
func (b *Bridge) Rejoined(head state.Head) { b.broker.Hub.Rejoin(head.Position, nil) }

// Stranded ends an island that could not rejoin in good order. It closes every connection, with cause as the reason.
func (b *Bridge) Stranded(head state.Head, cause error) {
	b.broker.Hub.Rejoin(head.Position, env.Unavailable(cause))
}

// Reload puts rules in force, and begins to disconnect the clients that they no longer allow. Calls must not overlap.
func (b *Bridge) Reload(rules *auth.Rules) { b.broker.Access.Reload(b.ctx, rules) }

// Connections is the number of connected clients.
func (b *Bridge) Connections() int { return b.broker.Hub.Load().Connections }

// Meters returns the Bridge's counters.
func (b *Bridge) Meters() *stats.Clients { return &b.broker.Meters }

// Load reports how full the Bridge's queues are.
func (b *Bridge) Load() stats.Load { return b.broker.Load() }

// Close ends every connection, and returns once each has appended its last progress.
func (b *Bridge) Close() {
	b.closed.Do(func() {
		for _, listener := range b.listeners {
			_ = listener.Close() // fails only if it is closed already
		}
		b.accepting.Wait()
		b.stop()
		b.broker.Close(packets.ErrServerShuttingDown)
		b.hooks.Stop()
	})
}
