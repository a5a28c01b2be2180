// Package link keeps one MQTT 5 connection to some node of a cluster: it dials, pings, backs
// off and fails over. What is said on the connection is its Peer's affair.
//
// It speaks through paho.golang's packet codec. That library's Client would hand over
// acknowledgements and deliveries on different goroutines, and their order carries meaning here.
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
	// Each round over the nodes that fails doubles both the pause and the time for a CONNACK.
	firstPause, maxPause                   = 50 * time.Millisecond, 2 * time.Second
	firstConnackTimeout, maxConnackTimeout = 3 * time.Second, 15 * time.Second
	// takeoverPause is the head start of a connection that has displaced this one.
	takeoverPause = time.Second
)

// ErrUnreachable ends a link that has been down for its whole recovery window.
var ErrUnreachable = errors.New("no node could be used within the recovery window")

// ErrLongPassword is one that a CONNECT cannot carry.
var ErrLongPassword = errors.New("the password cannot be longer than 65,535 bytes")

// Handler is the owner of a link. A connection's calls all come before Disconnected, and so
// before any of the next. An error that it returns ends the link.
type Handler interface {
	// ConnectPacket may wait until a connection is wanted.
	ConnectPacket(context.Context) (*packets.Connect, error)
	Connected(*packets.Connack) error
	Receive(packets.Packet) error
	// Outgoing is called at the start and after each Wake, until it is empty. A DISCONNECT ends the link.
	Outgoing() []packets.Packet
	Disconnected(cause error) error
}

// Link is its settings. Zero has a meaning only for RecoveryWindow: no limit.
type Link struct {
	Nodes          []endpoint.Endpoint
	TLS            *tls.Config
	Dial           func(ctx context.Context, network, address string) (net.Conn, error)
	Username       string
	Password       func(context.Context) (string, error)
	Keepalive      time.Duration
	RecoveryWindow time.Duration
	Logger         *slog.Logger
	Wake           wake.Signal
}

// Run returns why the link has ended, or nil once the peer has disconnected.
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
			// A silent minority must leave time for one more node.
			timeout = min(timeout, time.Until(giveUp), l.RecoveryWindow/time.Duration(len(l.Nodes)/2+1))
		}

		node := l.Nodes[attempt%len(l.Nodes)]
		result, err := l.runConnection(ctx, node, connect, time.Now().Add(timeout), handler)
		if f, ok := errors.AsType[fatalError](err); ok {
			return f.error
		} else if err == nil || ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if errors.Is(err, context.DeadlineExceeded) { // must not pass for the end of a caller's context
			err = os.ErrDeadlineExceeded
		}
		lastErr = fmt.Errorf("%s: %w", node.Address, err)
		level := slog.LevelDebug
		if result.worked || failures < len(l.Nodes) { // once for each node in an outage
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

// fatalError is an error that another try would only repeat.
type fatalError struct{ error }

// Refusal is a node's reason code, and its words.
type Refusal struct {
	Code   byte
	Reason string
}

func (r *Refusal) Error() string { return fmt.Sprintf("the node said 0x%02X: %q", r.Code, r.Reason) }

// IsTakenOver reports whether another connection has taken the client id or the producer.
func IsTakenOver(err error) bool { return hasCode(err, packets.DisconnectSessionTakenOver) }

func hasCode(err error, code byte) bool {
	r, ok := errors.AsType[*Refusal](err)
	return ok && r.Code == code
}

// refusalError is fatal unless another node, or a later time, may answer otherwise. CONNACK and
// DISCONNECT give their codes the same meanings.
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
		if connected { // this node cannot read a message; in a CONNACK, it is about what was asked
			return refusal
		}
	}
	return fatalError{refusal}
}
