package conn

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/env"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/input"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/worker"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
	"github.com/braidmq/braidmq/mqttbridge/internal/source"
)

const (
	// commitTimeout is how long the cluster has to commit a connect. turnTimeout of that may go on waiting for a turn.
	commitTimeout = 10 * time.Second
	turnTimeout   = 8 * time.Second
	// evictTimeout is how long a connection on a live node has to end when it is asked to.
	evictTimeout = time.Second
	// recentFor is how long after its CONNECT a client is assumed to be still there.
	recentFor = 50 * time.Millisecond
)

var errCommitTimeout = env.Unavailable(errors.New("the cluster did not commit the connect in time"))

// takeover commits one client's connect, and so takes its session from any connection that has it.
//
// A connect entry names the epoch that this node last saw, and applies only if that is still the session's. The node
// tries again only while the client waits, so a connect that was stuck on a cut-off node cannot wipe a newer session.
//
// If the session is connected, an evict entry first asks that connection to end, so that its last progress and its
// client's DISCONNECT come before the connect in the log. Only one that stays silent is ended by the connect itself.
type takeover struct {
	broker *Broker
	conn   *env.Conn
	input  *input.Input
	wakeup *worker.Wakeup
	from   net.Addr
	op     *entry.Connect

	arrived time.Time
	// stored is the session as it was read when the hub's count of changes was readAt. onIsland is set if it came from a fork.
	stored   state.Session
	readAt   uint64
	onIsland bool
	// epochAtArrival is the connection that had the session when the CONNECT arrived, and evicted the last one asked to end.
	epochAtArrival, evicted ident.Epoch
	retrying, caughtUp      bool
	// inbox belongs to the present attempt. It stays open if that succeeds.
	inbox *hub.Inbox
}

// run returns the connection's first events, which start with a state.Connected.
func (t *takeover) run() ([]state.SessionEvent, error) {
	ctx := t.conn.Ctx
	timeout := time.AfterFunc(commitTimeout, func() { t.conn.End(errCommitTimeout) })
	defer timeout.Stop()
	if err := t.readSession(); err != nil {
		return nil, err
	}
	t.arrived, t.epochAtArrival = time.Now(), t.stored.Epoch
	unlock := t.broker.clientLocks.Lock(ctx, t.conn.Client)
	defer unlock()
	if err := t.broker.Log.AwaitService(ctx); err != nil {
		return nil, env.Unavailable(err)
	}
	// A retry always reads the session again, because the log may acknowledge an entry before the hub has its commit.
	for ; ctx.Err() == nil; t.retrying, t.readAt = true, 0 {
		if events, err := t.attempt(); err != nil || len(events) > 0 {
			return events, err
		}
	}
	return nil, context.Cause(ctx)
}

// attempt evicts the session's connection or appends the connect. With neither events nor an error, another follows.
func (t *takeover) attempt() (events []state.SessionEvent, err error) {
	endTurn, err := t.awaitTurn()
	if err != nil {
		return nil, err
	}
	defer endTurn()
	producer, err := t.prepareEntry()
	if err != nil {
		return nil, err
	}
	if refusal := t.checkAccess(producer); refusal != nil {
		return nil, t.confirmRefusal(refusal)
	}
	// A connection that ignores its eviction is ended even for a client that has given up, or each retry would wait anew.
	forced := t.stored.Connected && t.stored.Epoch == t.evicted
	if !forced && t.isAbandoned(producer) {
		return nil, env.ErrClientLeft
	}

	t.inbox = t.broker.Hub.Open(t.conn.Epoch, t.wakeup, t.conn.End)
	defer func() {
		if len(events) == 0 {
			t.inbox.Close()
		}
	}()
	if t.stored.Connected && !forced {
		t.evicted = t.stored.Epoch
		return nil, t.evict(endTurn)
	}
	events, err = t.appendConnect()
	endTurn()
	if len(events) > 0 && !t.isRecent() {
		if pipelined, closed := t.input.Probe(); closed && !pipelined {
			err = env.ErrClientLeft
		}
	}
	// A fork may have applied the connect, from a state that the cluster has left behind.
	if err == nil && t.conn.Options.NeedsQuorum() && slices.ContainsFunc(events, startsIsland) {
		err = env.ErrNeedsQuorum
	}
	if err != nil {
		t.withdraw(err)
		return nil, err
	}
	return events, nil
}

// awaitTurn waits until an attempt may go into the log. endTurn may be called more than once.
func (t *takeover) awaitTurn() (endTurn func(), _ error) {
	request := accept.Request{From: t.from, Begun: t.retrying}
	if !t.retrying { // A later attempt may be forced even for a client that has gone.
		request.Gone = t.input.HasGivenUp
	}
	turn, err := t.broker.connects.Wait(t.conn.Ctx, request)
	if err != nil {
		return nil, queueFailure(err)
	}
	if t.epochAtArrival.IsZero() {
		return turn.End, nil
	}
	from := t.broker.Store
	if count, err := from.CountSubscriptions(t.conn.Client, limits.ManySubscriptions); err == nil && count < limits.ManySubscriptions {
		return turn.End, nil
	}

	// A resume reads all of a session's subscriptions. Large sessions therefore wait apart, and hold up no small one.
	turn.End()
	ctx, cancel := context.WithDeadlineCause(t.conn.Ctx, t.arrived.Add(turnTimeout), errBusy)
	defer cancel()
	count, err := fair.Do(ctx, from.Reads(), new(fair.Account), func() (int, error) {
		return from.CountSubscriptions(t.conn.Client, limits.SubscriptionsInFlight)
	})
	if err != nil {
		return nil, cmp.Or[error](context.Cause(ctx), env.Unavailable(err))
	}
	return t.broker.subscriptions.AwaitResume(ctx, count)
}

// prepareEntry draws the connection's epoch, and names in the entry the epochs that now have the session and the producer.
func (t *takeover) prepareEntry() (producer state.Producer, err error) {
	if err := t.readSession(); err != nil {
		return producer, err
	}
	if t.onIsland && t.conn.Options.NeedsQuorum() {
		return producer, env.ErrNeedsQuorum
	}
	if t.op.Producer != nil {
		if producer, err = t.broker.Store.Producer(t.op.Producer.Name); err != nil {
			return producer, env.Unavailable(err)
		}
		t.op.Producer.Previous = producer.Epoch
	}
	t.conn.Epoch, t.op.Previous, t.op.AcceptedOnIsland = t.broker.Log.NewEpoch(t.stored.Epoch), t.stored.Epoch, t.onIsland
	return producer, nil
}

// readSession reads the store that the node serves from, unless nothing has changed since the last read.
func (t *takeover) readSession() error {
	for changes := t.broker.Hub.Changes(); changes != t.readAt; {
		from := source.Source{Cluster: t.broker.Store, Fork: t.broker.Hub.Fork()}
		stored, err := from.Store().Session(t.conn.Client)
		if err == nil {
			t.stored, t.readAt, t.onIsland = stored, changes, from.Fork != nil
		} else if t.broker.Hub.Fork() == from.Fork { // Otherwise the read may have failed because the fork was closed.
			return env.Unavailable(err)
		}
	}
	return nil
}

// checkAccess returns why the client cannot have the session and the producer, or nil. The check cannot go stale,
// because the connect names the epochs of both, and holds only if neither has changed hands.
func (t *takeover) checkAccess(producer state.Producer) error {
	rights, limit, isNew := t.conn.Rights, t.broker.Limits.Sessions, t.stored.Epoch.IsZero()
	isForeign := func(owner string) bool { return owner != "" && owner != rights.User && !rights.Unchecked }
	switch {
	case isForeign(t.stored.User):
		return env.Forbidden("this client id belongs to another user")
	case isForeign(producer.User):
		return env.Forbidden("this producer belongs to another user")
	case isNew && limit > 0 && t.broker.Store.Sessions() >= limit:
		return env.OverLimit("the cluster has its limit of %d sessions (--max-sessions)", limit)
	case isNew || t.op.Clean || !rights.Restricted():
		return nil
	}
	// To take the session out of a denied group instead could end the group, and its backlog with it.
	groups, err := t.broker.Store.Groups(t.conn.Client)
	if err != nil {
		return env.Unavailable(err)
	}
	if pattern := t.conn.DeniedGroup(groups); pattern != "" {
		return env.Forbidden("%s: allow that, or connect with a clean start", env.GroupForbidden(pattern).Reason)
	}
	return nil
}

// confirmRefusal returns the refusal, except for the first "not authorized". Clients take that code as final, and the
// other user's session may have ended a moment ago. So the node catches up with the cluster, and tries once more.
func (t *takeover) confirmRefusal(refusal error) error {
	if code, _ := errors.AsType[packets.Code](refusal); code.Code != packets.ErrNotAuthorized.Code || t.caughtUp || t.onIsland {
		return refusal
	}
	t.caughtUp = true
	if err := t.broker.Log.Barrier(t.conn.Ctx); err != nil && t.conn.Ctx.Err() == nil {
		return env.Unavailable(err)
	}
	return nil
}

func (t *takeover) isRecent() bool { return time.Since(t.arrived) < recentFor }

// isAbandoned reports whether the connect must be dropped because its client has closed. A connect that was held up
// could otherwise wipe the session that its client has since begun elsewhere.
func (t *takeover) isAbandoned(producer state.Producer) bool {
	// Even a recent CONNECT may have waited unread while the node was paused, so it is checked if it would end a connection.
	if !t.retrying && t.isRecent() && !t.stored.Connected && !producer.Connected {
		return false
	}
	// Connects to this node run in order, so an epoch of this origin is older than this connect.
	epoch := t.stored.Epoch
	harmless := epoch.IsZero() || epoch == t.epochAtArrival || epoch.Origin == t.conn.Epoch.Origin || t.isRecent()
	// A client that sent more packets and closed has not given up: it never meant to wait.
	pipelined, closed := t.input.Probe()
	return closed && (!pipelined || !harmless)
}

// evict asks the connection t.evicted to end, and waits for that while its node may still answer.
// It ends the turn once the evict entry is applied, since the rest of the wait costs the log nothing.
func (t *takeover) evict(endTurn func()) error {
	holder := t.evicted
	t.inbox.WatchEnd(holder)
	if err := t.readSession(); err != nil { // The holder may have ended before the inbox watched for that.
		return err
	}
	if !t.stored.Connected || t.stored.Epoch != holder || t.onIsland && holder.Origin != t.conn.Epoch.Origin {
		return nil
	}
	committed := wake.NewSignal()
	if err := t.conn.AppendFor(nil, &entry.Evict{Holder: holder}, committed.Raise); err != nil {
		return err
	}
	// The timeout counts from the commit, except on an island, where that comes only at the heal.
	if t.broker.Hub.Fork() != nil {
		endTurn()
	}
	timeout := time.NewTicker(evictTimeout)
	defer timeout.Stop()
	for isCommitted := false; len(t.inbox.TakeEvents()) == 0; {
		select {
		case <-committed:
			endTurn()
			if !t.broker.Log.Answers(holder.Origin) {
				return nil
			}
			isCommitted = true
			timeout.Reset(evictTimeout)
		case <-timeout.C:
			if isCommitted || t.broker.Hub.Fork() != nil {
				return nil
			}
		case <-t.wakeup.Raised():
		case <-t.conn.Ctx.Done():
			return context.Cause(t.conn.Ctx)
		}
	}
	return nil
}

// appendConnect waits until the connect is applied. It returns no events if the session has changed hands meanwhile.
func (t *takeover) appendConnect() (events []state.SessionEvent, err error) {
	if err := t.conn.AppendFor(nil, t.op, nil); err != nil {
		return nil, err
	}
	for events = t.inbox.TakeEvents(); len(events) == 0; events = t.inbox.TakeEvents() {
		if t.conn.Ctx.Err() != nil {
			// One commit can both give the session and take it away. CONNACK has no code for that,
			// so the client is accepted and then disconnected. Close waits for a commit that is being dispatched.
			t.inbox.Close()
			if events = t.inbox.TakeEvents(); len(events) > 0 {
				break
			}
			return nil, context.Cause(t.conn.Ctx)
		}
		<-t.wakeup.Raised() // The end of the connection raises it too.
	}
	connected, ok := events[0].Change.(state.Connected)
	if !ok { // It is a state.StaleConnect.
		return nil, nil
	}
	if connected.Session.ManySubscriptions { // Apply has left it to the connection to read them.
		if connected.Subscriptions, err = t.broker.Store.SubscriptionsOf(t.conn.Client, t.conn.Epoch); err != nil {
			return nil, env.Unavailable(err)
		}
		events[0].Change = connected
	}
	return events, nil
}

func startsIsland(event state.SessionEvent) bool {
	_, ok := event.Change.(hub.IslandStarted)
	return ok
}

// withdraw undoes a connect that may be applied although its client is refused or has gone.
func (t *takeover) withdraw(cause error) {
	// This fails only if the origin has ended, which ends its connections too.
	_ = t.conn.Append(&entry.Disconnect{Expiry: t.op.Expiry, Withdrawn: true, Reason: disconnectReason(cause)}, nil)
}
