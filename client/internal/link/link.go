// Package link keeps one MQTT 5 connection open to some node of a cluster: it dials, pings, backs off and fails over.
// Its Handler decides what else is sent. Start reading at Link.Run.
//
// The package uses only the packet types and codec of paho.golang. That library's Client passes on acknowledgements
// and deliveries from different goroutines, but here their order decides which messages a commit has covered.
package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/protocol/endpoint"
)

const (
	// The pause between attempts and the CONNACK timeout both double after each round in which every node fails.
	firstPause, maxPause                   = 50 * time.Millisecond, 2 * time.Second
	firstConnackTimeout, maxConnackTimeout = 3 * time.Second, 15 * time.Second
	// takeoverPause is the pause after a takeover. It gives the other client time to use its connection.
	takeoverPause = time.Second
)

// ErrUnreachable ends a link that has had no connection for its whole recovery window.
var ErrUnreachable = errors.New("no node could be used within the recovery window")

// ErrLongPassword means that the password does not fit into a CONNECT.
var ErrLongPassword = errors.New("the password cannot be longer than 65,535 bytes")

// Handler supplies and consumes a link's packets. All calls for one connection return before its Disconnected, and so
// before any call for the next connection. An error from any method ends the link.
type Handler interface {
	// ConnectPacket is called before each attempt. It may block until the handler wants a connection.
	ConnectPacket(context.Context) (*packets.Connect, error)
	Connected(*packets.Connack) error
	// Receive must not keep the packet, though it may keep its strings and bytes.
	Receive(packets.Packet) error
	// Received follows a run of packets, before the link waits for more.
	Received()
	// Send is called after the CONNACK and after each Wake, until it reports that it had nothing to send.
	Send(*Output) (sent bool)
	Disconnected(cause error) error
}

// Link holds the settings that client.Cluster documents, with the defaults filled in.
type Link struct {
	Nodes          []endpoint.Endpoint
	TLS            *tls.Config
	Dial           func(ctx context.Context, network, address string) (net.Conn, error)
	Username       string
	Password       func(context.Context) (string, error)
	Keepalive      time.Duration
	RecoveryWindow time.Duration
	Logger         *slog.Logger
	// Wake is raised by the handler when Send may have packets.
	Wake wake.Signal
}

// Run connects to each node in turn until the link ends. It returns the cause, or nil after the handler's DISCONNECT.
func (l *Link) Run(ctx context.Context, handler Handler) error {
	var (
		failures int
		giveUp   time.Time
		lastErr  error
	)
	for attempt := 0; ; attempt++ {
		connect, err := handler.ConnectPacket(ctx)
		if err != nil {
			return err
		}
		round := min(failures/len(l.Nodes), 8)
		timeout := min(firstConnackTimeout<<round, maxConnackTimeout)
		if l.RecoveryWindow > 0 {
			if failures == 0 {
				giveUp = time.Now().Add(l.RecoveryWindow)
			} else if !time.Now().Before(giveUp) {
				return fmt.Errorf("%w of %s: %w", ErrUnreachable, l.RecoveryWindow, lastErr)
			}
			// Even if a minority of the nodes never answers, there must be time left to try one more.
			timeout = min(timeout, time.Until(giveUp), l.RecoveryWindow/time.Duration(len(l.Nodes)/2+1))
		}

		node := l.Nodes[attempt%len(l.Nodes)]
		result, err := l.runConnection(ctx, node, connect, time.Now().Add(timeout), handler)
		if f, ok := errors.AsType[fatalError](err); ok {
			return f.error
		} else if err == nil || ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if errors.Is(err, context.DeadlineExceeded) { // A caller must not think that its own context has ended.
			err = os.ErrDeadlineExceeded
		}
		lastErr = fmt.Errorf("%s: %w", node.Address, err)
		level := slog.LevelDebug
		if result.worked || failures < len(l.Nodes) { // an outage gives one warning for each node
			level = slog.LevelWarn
		}
		l.Logger.Log(ctx, level, "no connection to BraidMQ; trying again", "node", node.Address, "cause", err.Error())

		pause := min(firstPause<<round, maxPause)
		failures++
		switch {
		case IsTakenOver(err):
			failures, pause = 0, takeoverPause
		case result.worked:
			failures, pause = 0, firstPause
		}
		pause = pause/2 + rand.N(pause/2) // so that a node's clients do not all come back at once
		if l.RecoveryWindow > 0 && failures > 0 {
			giveUp = giveUp.Add(result.lasted) // only time without a connection counts
			pause = min(pause, time.Until(giveUp))
		}
		if !wake.Sleep(ctx, pause) {
			return context.Cause(ctx)
		}
	}
}

// fatalError ends the link, because another attempt would fail in the same way.
type fatalError struct{ error }

// Refusal is the reason code and the reason string of a node's CONNACK or DISCONNECT.
type Refusal struct {
	Code   byte
	Reason string
}

func (r *Refusal) Error() string { return fmt.Sprintf("the node said 0x%02X: %q", r.Code, r.Reason) }

// IsTakenOver reports whether err says that another connection has taken over the client id or the producer.
func IsTakenOver(err error) bool { return hasCode(err, packets.DisconnectSessionTakenOver) }

func hasCode(err error, code byte) bool {
	r, ok := errors.AsType[*Refusal](err)
	return ok && r.Code == code
}

// refusalError returns a Refusal, which is fatal unless another node or a later attempt may succeed.
func refusalError(code byte, properties *packets.Properties, connected bool) error {
	refusal := &Refusal{Code: code, Reason: properties.ReasonString}
	switch code {
	case packets.DisconnectNormalDisconnection, packets.DisconnectUnspecifiedError, packets.ConnackServerUnavailable,
		packets.DisconnectServerBusy, packets.DisconnectServerShuttingDown, packets.DisconnectKeepAliveTimeout,
		packets.DisconnectSessionTakenOver, packets.DisconnectMessageRateTooHigh, packets.DisconnectQuotaExceeded,
		packets.DisconnectUseAnotherServer, packets.DisconnectServerMoved, packets.DisconnectConnectionRateExceeded,
		packets.DisconnectMaximumConnectTime:
		return refusal
	case packets.DisconnectImplementationSpecificError:
		if connected { // This node cannot read a message, but another may. In a CONNACK, the request is at fault.
			return refusal
		}
	}
	return fatalError{refusal}
}
