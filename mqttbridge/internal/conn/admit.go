package conn

import (
	"errors"
	"fmt"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/gate"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
)

// admitWait is how long the check of a client's credentials may take, with its waits.
const admitWait = 10 * time.Second

var errBusy = codec.WithReason(packets.ErrServerBusy, "this node has more clients connecting than it can take in time: try again")

// whyNoTurn words the errors of an accept.Queue for the client, and leaves any other as it is.
func whyNoTurn(err error) error {
	switch {
	case errors.Is(err, accept.ErrBusy):
		return errBusy
	case errors.Is(err, accept.ErrGone):
		return errClientLeft
	}
	return err
}

// hasGivenUp reports whether the client has closed, with nothing after its CONNECT. It does not wait for the client.
func (c *conn) hasGivenUp() bool { return accept.HasHungUp(c.socket) && !c.stillWanted(true) }

func forbidden(format string, args ...any) packets.Code {
	return codec.WithReason(packets.ErrNotAuthorized, fmt.Sprintf(format, args...))
}

func overLimit(format string, args ...any) packets.Code {
	return codec.WithReason(packets.ErrQuotaExceeded, fmt.Sprintf(format, args...))
}

func notInGroup(pattern string) packets.Code {
	return forbidden("%.200q needs read access to every topic that its filter matches", pattern)
}

// admit gives the connection its pass, and one of the node's seats.
func (c *conn) admit(pk *codec.Packet) (err error) {
	if limit := c.Limits.Connections; limit > 0 && c.seats.taken.Load() >= int64(limit) {
		return c.noSeat() // To check its credentials first would be wasted work.
	}
	defer time.AfterFunc(admitWait, func() { c.end(errBusy) }).Stop()
	arrival := gate.Login{Listener: c.listener, Socket: c.socket, Client: c.client, Connect: &pk.Packet, Gone: c.hasGivenUp, Review: c.review}
	c.Meters.Logins.Add(1)
	c.pass, err = c.Gate.Admit(c.ctx, arrival)
	if c.Meters.Logins.Add(-1); err != nil {
		c.user = c.Gate.KnownUser(&pk.Packet)
		return whyNoTurn(err)
	}
	if c.user, c.seated = c.pass.User, c.seats.take(c.Limits.Connections); !c.seated {
		return c.noSeat()
	}
	accept.MarkAuthenticated(c.socket)
	return nil
}

func (c *conn) noSeat() error {
	return overLimit("this node has its limit of %d connections (--max-connections)", c.Limits.Connections)
}

// dismiss undoes admit.
func (c *conn) dismiss(cause error, expiry entry.Expiry) {
	if c.seated {
		c.seats.give()
	}
	if c.pass != nil {
		c.pass.Close(cause, expiry == entry.WithConnection || errors.Is(cause, hub.ErrDeleted))
	}
}

// checkWill admits a client whose will is denied, without that will, as firmware that was
// written for Mosquitto expects.
func (c *conn) checkWill(op *entry.Connect) error {
	if op.Will == nil {
		return nil
	}
	if err := c.Limits.Topic.Check(op.Will.Topic); err != nil {
		return codec.WithReason(packets.ErrTopicNameInvalid, "the will topic is not valid: "+err.Error())
	}
	if !c.pass.MayWrite(op.Will.Topic) {
		c.logDenied("dropped a will that is not allowed", op.Will.Topic)
		op.Will, op.WillDelay = nil, 0
		c.Meters.DeniedWills.Add(1)
	}
	return nil
}

// review may come before the connect is done, which then looks for itself.
func (c *conn) review(verdict error) {
	if c.reviewed.Store(true); verdict != nil {
		c.end(verdict)
	} else if w := c.serving.Load(); w != nil {
		w.reviewRights()
	}
}

// reviewRights ends a connection whose will, groups or replays are no longer allowed. All else is judged
// message by message.
func (w *writer) reviewRights() {
	if w.willIsDenied() {
		w.end(forbidden("the will's topic is no longer allowed"))
	}
	w.mu.Lock()
	w.reviewReplays()
	groups := w.session.Groups()
	w.mu.Unlock()
	if pattern, barred := w.barredGroup(groups); barred {
		w.end(notInGroup(pattern))
	}
}

func (c *conn) willIsDenied() bool { return c.will != nil && !c.pass.MayWrite(c.will.Topic) }

func (c *conn) barredGroup(patterns []string) (string, bool) {
	for _, pattern := range patterns {
		if filter, _ := topic.Shared(pattern); !c.pass.MayJoin(filter) {
			return pattern, true
		}
	}
	return "", false
}

// judge says why the client cannot have this session and producer, if it cannot. Apply need not
// look again: the connect names both their epochs, and holds only if neither has changed hands.
func (c *claim) judge(current state.Session, producer state.Producer) error {
	isForeign := func(owner string) bool { return owner != "" && owner != c.pass.User && !c.pass.Unchecked }
	switch {
	case isForeign(current.User):
		return forbidden("this client id belongs to another user")
	case isForeign(producer.User):
		return forbidden("this producer belongs to another user")
	case current.Epoch.IsZero() && c.Limits.Sessions > 0 && c.Store.Sessions() >= c.Limits.Sessions:
		return overLimit("the cluster has its limit of %d sessions (--max-sessions)", c.Limits.Sessions)
	case current.Epoch.IsZero() || c.op.Clean || !c.pass.Restricted():
		return nil
	}
	// To take the session out of the group instead could end the group, and its backlog with it.
	groups, err := c.Store.Groups(c.client)
	if err != nil {
		return Unavailable(err)
	}
	if pattern, barred := c.barredGroup(groups); barred {
		return forbidden("%s: allow that, or connect with a clean start", notInGroup(pattern).Reason)
	}
	return nil
}

// confirm returns a refusal, or nil once this node has caught up and is to judge again. Clients
// take that code for final, and the session may have ended a moment ago.
func (c *claim) confirm(refusal error, onIsland bool) error {
	if code, _ := errors.AsType[packets.Code](refusal); code.Code != packets.ErrNotAuthorized.Code || c.caughtUp || onIsland {
		return refusal
	}
	applied := wake.NewSignal()
	if err := c.append(new(entry.Noop), applied.Raise); err != nil {
		return err
	}
	select {
	case <-applied:
		c.caughtUp = true
	case <-c.ctx.Done():
	}
	return nil
}
