// Package mqttbridge speaks MQTT for a node. It turns clients' packets into
// entries, and what the store applies into deliveries. It serves package node,
// and speaks in this module's internal types; programs embed package node.
//
// mochi-mqtt hosts the listeners and supplies the packet codec. Its broker engine
// is not used: it acknowledges before storing and drops what does not fit.
//
// Its user must make the Bridge before anything is applied, pass it every commit
// in order, and Close it while the log still takes appends.
package mqttbridge

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/listeners"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/auth"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/platform/budget"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn"
	"github.com/braidmq/braidmq/mqttbridge/internal/gate"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
	"github.com/braidmq/braidmq/mqttbridge/internal/sys"
	"github.com/braidmq/braidmq/store"
)

// Clients cause most warnings, and must not be able to make a load of the log.
const warningBurst, warningsPerSecond = 100, 10

// Config sets up a Bridge.
type Config struct {
	// Listener is for plain TCP. The other three may be nil, and are plain TCP
	// listeners too: the Bridge adds TLS and WebSocket.
	Listener       net.Listener
	MQTTS, WS, WSS net.Listener
	// TLS is needed for MQTTS and WSS.
	TLS *tls.Config
	// WSOrigins are the other sites whose pages may connect, or "*".
	WSOrigins []string

	Log           conn.Log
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

// Limits are those that an operator sets.
type Limits = conn.Limits

// Bridge is a node's MQTT server.
type Bridge struct {
	server    *mqtt.Server
	release   func()
	broker    *conn.Broker
	listeners map[string]net.Listener

	// mu orders a new connection and Close.
	mu      sync.Mutex
	ctx     context.Context
	stop    context.CancelCauseFunc
	serving sync.WaitGroup
}

// Serve accepts clients until Close.
func Serve(config Config) (*Bridge, error) {
	capabilities := mqtt.NewDefaultServerCapabilities()
	capabilities.MaximumClientWritesPending = 1 // or each client that a hook sees would cost 64 KiB
	server := mqtt.New(&mqtt.Options{Capabilities: capabilities, Logger: slog.New(slog.DiscardHandler)})
	hooks, err := gate.StartHooks(server, config.Hooks, config.Logger)
	if err != nil {
		return nil, err
	}
	config.Logger = accept.LimitWarnings(config.Logger, warningBurst, warningsPerSecond)
	b := &Bridge{
		server: server,
		broker: &conn.Broker{
			Log:            config.Log,
			Store:          config.Store,
			Hub:            hub.New(config.Store.Head().Position),
			MaxPacketSize:  config.MaxPacketSize,
			MaxKeepalive:   config.MaxKeepalive,
			LocalAck:       config.LocalAck,
			Gate:           gate.New(cmp.Or(config.Rules, new(auth.Rules)), hooks),
			Limits:         config.Limits,
			ConnectPackets: budget.New(limits.ConnectPacketsBytes),
			Inbound:        budget.NewSpooling(limits.InboundBytes, config.Store.UploadFile),
			Logger:         config.Logger,
			SysEvery:       sys.Every,
		},
	}
	b.broker.Hub.IsBehind = config.Log.IsBehind
	b.listeners = config.listen()
	for name, listener := range b.listeners {
		if err := b.server.AddListener(listeners.NewNet(name, listener)); err != nil {
			b.closeListeners()
			hooks.Stop()
			return nil, fmt.Errorf("add the %s listener: %w", name, err)
		}
	}
	b.release = sync.OnceFunc(func() {
		b.broker.Close()
		hooks.Stop()
	})
	b.ctx, b.stop = context.WithCancelCause(context.Background())
	b.broker.Start()
	b.server.Listeners.ServeAll(b.serve)
	return b, nil
}

func (b *Bridge) serve(listener string, socket net.Conn) error {
	b.mu.Lock()
	if b.ctx.Err() != nil {
		b.mu.Unlock()
		return socket.Close()
	}
	b.serving.Add(1)
	b.mu.Unlock()
	defer b.serving.Done()
	b.broker.Serve(b.ctx, listener, socket)
	return nil
}

// Applied delivers the outcome of one commit. It never waits for a client.
func (b *Bridge) Applied(applied state.Applied) {
	b.broker.Meters.Lost.Add(applied.Counts[state.OwedDropped])
	b.broker.Meters.Expired.Add(applied.Counts[state.ExpiredSession])
	b.broker.Hub.Dispatch(applied)
}

// Interrupted closes every connection but an island's, and tells its client to try again.
func (b *Bridge) Interrupted(cause error) { b.broker.Hub.Interrupt(conn.Unavailable(cause)) }

// Cut serves the clients from a fork.
func (b *Bridge) Cut(fork *store.Fork) { b.broker.Hub.StartIsland(fork) }

// ForkApplied delivers the outcome of one commit of the fork.
func (b *Bridge) ForkApplied(applied state.Applied) { b.broker.Hub.DispatchFork(applied) }

// Rejoined serves the clients from the store again, which has all that the fork had.
func (b *Bridge) Rejoined(head state.Head) { b.broker.Hub.Rejoin(head.Position, nil) }

// Stranded goes back to the store without any connection.
func (b *Bridge) Stranded(head state.Head, cause error) {
	b.broker.Hub.Rejoin(head.Position, conn.Unavailable(cause))
}

// Reload puts rules in force, and returns once it has begun to cut off the clients that they no
// longer admit. Calls must not overlap.
func (b *Bridge) Reload(rules *auth.Rules) { b.broker.Gate.Reload(b.ctx, rules) }

// Connections is the number of connected clients.
func (b *Bridge) Connections() int { return b.broker.Hub.Load().Connections }

// Meters are what the Bridge has counted.
func (b *Bridge) Meters() *stats.Clients { return &b.broker.Meters }

// Load is how it stands now.
func (b *Bridge) Load() stats.Load { return b.broker.Load() }

// Close ends every connection, and returns once each has appended its last progress.
func (b *Bridge) Close() {
	b.closeListeners()
	b.mu.Lock()
	b.stop(packets.ErrServerShuttingDown)
	b.mu.Unlock()
	b.serving.Wait()
	b.release()
}

// closeListeners goes around mochi's CloseAll, which abandons a connection that is
// accepted meanwhile without closing it.
func (b *Bridge) closeListeners() {
	for _, listener := range b.listeners {
		_ = listener.Close() // fails only if it is closed already
	}
}
