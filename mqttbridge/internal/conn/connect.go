package conn

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/mqttbridge/internal/access"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/env"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/options"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/writer"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

const (
	// loginTimeout limits the check of a client's credentials, with its waits.
	loginTimeout = 10 * time.Second
	// firstWindow is how many deliveries may be in flight at first to a client that has not said
	// how many it can take. Small libraries are written for this number, which is Mosquitto's.
	firstWindow = 20
)

var errBusy = codec.WithReason(packets.ErrServerBusy, "this node has more clients connecting than it can take in time: try again")

// connect takes a client from its CONNECT to a reader and a writer that are ready to run.
func (c *connection) connect(listener string) error {
	pk, err := c.input.Next()
	c.encoder = codec.NewWriter(pk)
	if err != nil {
		return err
	}
	arrived, meters := time.Now(), &c.broker.Meters
	meters.Connects.Add(1)
	meters.In.Packets.Add(1)

	// Check all that needs no session, because a connect that is refused must not take the session from anyone.
	connack, keepalive := c.negotiate(pk)
	if err := c.logIn(listener, pk); err != nil {
		return err
	}
	revision := c.conn.Rights.Revision()
	op, err := c.connectEntry(pk)
	if err != nil {
		return err
	}
	if op.Producer != nil {
		connack.Written = new(state.LastWrite)
	}
	if !c.encoder.ConnackFits(connack) {
		return env.TooLargeForClient("CONNACK")
	}
	settings := c.sessionSettings(pk, op)
	c.queue.Init(&c.wakeup, &meters.UnansweredWaits, settings.FirstWindow != 0)
	c.reader.Init(&c.conn, &c.input, &c.queue, c.broker.subscriptions, pk, op.Expiry)
	c.input.ReleasePacket()

	// Commit the connect, which takes the session from any other connection.
	t := takeover{broker: c.broker, conn: &c.conn, input: &c.input, wakeup: &c.wakeup, from: c.conn.Socket.RemoteAddr(), op: op}
	events, err := t.run()
	if errors.Is(err, env.ErrClientLeft) {
		// The client may have sent QoS 0 publishes before it closed, and those need no session.
		c.conn.End(err)
		_ = c.reader.Run(nil) // This returns the client's close again.
	}
	if err != nil {
		return err
	}
	meters.Connect.Since(arrived)

	// Resume the session, new or old, from the state that apply has returned.
	c.inbox = t.inbox
	connected := events[0].Change.(state.Connected)
	if err := c.completeConnack(&connack, connected); err != nil {
		c.inbox.Close()
		t.withdraw(err)
		return err
	}
	parts := writer.Parts{Conn: &c.conn, Shared: &c.broker.Writers, Wakeup: &c.wakeup, Inbox: c.inbox, Queue: &c.queue, Encoder: c.encoder}
	w := writer.New(parts, settings, connack, events)
	c.reader.Start(w, connected, connack.Lost)
	c.input.SetDeadline(time.Time{}, keepalive*3/2)
	c.writer.Store(w)
	if c.conn.Rights.Revision() != revision { // The rules were reloaded before there was a writer to tell.
		w.RecheckRights()
	}
	return nil
}

// negotiate settles the client id and the keepalive.
func (c *connection) negotiate(pk *codec.Packet) (connack codec.Connack, keepalive time.Duration) {
	connack.MaxPacketSize = c.broker.MaxPacketSize
	if pk.Connect.ClientIdentifier == "" {
		connack.AssignedID = "braid-" + rand.Text()
	}
	c.conn.Client = cmp.Or(connack.AssignedID, strings.Clone(pk.Connect.ClientIdentifier))
	keepalive = time.Duration(pk.Connect.Keepalive) * time.Second
	// Before MQTT 5 a client cannot be told of a shorter keepalive, and would be cut off for keeping to its own.
	if limit := c.broker.MaxKeepalive; limit > 0 && c.encoder.Version == codec.V5 && (keepalive == 0 || keepalive > limit) {
		keepalive, connack.Keepalive = limit, uint16(limit/time.Second)
	}
	return connack, keepalive
}

// logIn also counts the connection against the node's limit.
func (c *connection) logIn(listener string, pk *codec.Packet) (err error) {
	b, limit := c.broker, c.broker.Limits.Connections
	const atLimit = "this node has its limit of %d connections (--max-connections)"
	if limit > 0 && b.connections.Taken() >= limit {
		return env.OverLimit(atLimit, limit) // To check the credentials first would be wasted work.
	}
	timeout := time.AfterFunc(loginTimeout, func() { c.conn.End(errBusy) })
	defer timeout.Stop()
	b.Meters.Logins.Add(1)
	c.conn.Rights, err = b.Access.Admit(c.conn.Ctx, access.Login{
		Listener: listener, Socket: c.conn.Socket, Client: c.conn.Client, Connect: &pk.Packet, Gone: c.input.HasGivenUp, OnRecheck: c.onRightsChange,
	})
	b.Meters.Logins.Add(-1)
	if err != nil {
		c.conn.User = b.Access.LoggableUser(&pk.Packet)
		return queueFailure(err)
	}
	c.conn.User, c.hasSlot = c.conn.Rights.User, b.connections.Take(limit)
	if !c.hasSlot {
		return env.OverLimit(atLimit, limit)
	}
	accept.MarkAuthenticated(c.conn.Socket)
	c.input.Budget, c.input.BudgetTimeout = b.inbound, 0
	return nil
}

// queueFailure turns the errors of an accept.Queue, and no others, into causes of a connection's end.
func queueFailure(err error) error {
	switch {
	case errors.Is(err, accept.ErrBusy):
		return errBusy
	case errors.Is(err, accept.ErrGone):
		return env.ErrClientLeft
	}
	return err
}

func (c *connection) onRightsChange(revoked error) {
	if revoked != nil {
		c.conn.End(revoked)
	} else if w := c.writer.Load(); w != nil {
		w.RecheckRights()
	}
}

// connectEntry also checks the options and the will of a CONNECT, and stores them in c.conn.
func (c *connection) connectEntry(pk *codec.Packet) (_ *entry.Connect, err error) {
	conn := &c.conn
	if conn.Options, err = options.ParseConnect(pk.Properties.User, conn.Client); err != nil {
		return nil, env.Cannot(err.Error())
	}
	op := &entry.Connect{User: conn.User, Clean: pk.Connect.Clean, Expiry: entry.Expiry(pk.Properties.SessionExpiryInterval), SurvivesCutOff: c.broker.LocalAck}
	if c.encoder.Version != codec.V5 && !op.Clean {
		op.Expiry = entry.Never
	}
	if conn.Options.Producer != "" {
		op.Producer = &entry.ProducerConnect{Name: conn.Options.Producer, Instance: conn.Options.Instance}
	}
	if !pk.Connect.WillFlag {
		return op, nil
	}
	will := pk.Message
	if err := c.broker.Limits.Topic.Check(will.Topic); err != nil {
		return nil, codec.WithReason(packets.ErrTopicNameInvalid, "the will topic is not valid: "+err.Error())
	}
	if !conn.Rights.MayWrite(will.Topic) {
		// The client connects without its will, as firmware that was written for Mosquitto expects.
		conn.LogDenied("dropped a will that is not allowed", will.Topic)
		c.broker.Meters.DeniedWills.Add(1)
		return op, nil
	}
	// The copies let the rest of the packet be freed.
	will.Topic, will.Properties, will.Payload = strings.Clone(will.Topic), bytes.Clone(will.Properties), bytes.Clone(will.Payload)
	op.Will, op.WillDelay = &will, entry.Expiry(pk.Connect.WillProperties.WillDelayInterval)
	conn.Will, conn.WillDelay = op.Will, op.WillDelay
	return op, nil
}

func (c *connection) sessionSettings(pk *codec.Packet, op *entry.Connect) session.Connection {
	s := session.Connection{Client: c.conn.Client, Window: limits.Window, Persistent: op.Expiry != entry.WithConnection, Commits: c.conn.Options.Commits}
	if c.conn.Rights.Restricted() {
		s.MayRead = c.conn.Rights.MayRead
	}
	if asked := int(pk.Properties.ReceiveMaximum); asked > 0 {
		s.Window = min(s.Window, asked)
	} else if s.Commits == nil {
		s.FirstWindow = firstWindow
	}
	return s
}

// completeConnack adds what the CONNACK says about the session. A count of lost messages that does not fit
// stays with the session for a later CONNACK.
func (c *connection) completeConnack(connack *codec.Connack, connected state.Connected) error {
	connack.SessionPresent = connected.Resumed
	if c.conn.Options.Producer != "" {
		connack.Written = new(connected.Written)
	}
	if c.encoder.Version == codec.V5 {
		connack.Lost = connected.Session.CarriedOver.Lost
	}
	if c.conn.Options.Commits != nil { // Such a client relies on being told of its losses.
		connack.Generation = c.broker.Log.Generation()
		for _, sub := range connected.Subscriptions {
			connack.Filters = append(connack.Filters, sub.Pattern)
		}
	} else if !c.encoder.ConnackFits(*connack) {
		connack.Lost = 0
	}
	if !c.encoder.ConnackFits(*connack) {
		return env.TooLargeForClient("CONNACK")
	}
	return nil
}
