package conn

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

const (
	// connectCommitWait is how long the cluster has to commit a connect.
	connectCommitWait = 10 * time.Second
	// lastWordWait is how long a connection on a live node has to end when asked.
	lastWordWait = time.Second
	// promptly is how long after its CONNECT a client is taken to be still there.
	promptly = 50 * time.Millisecond
)

var errConnectTimeout = Unavailable(errors.New("the cluster did not commit the connect in time"))

// claim is one client's way to its session.
type claim struct {
	*conn
	op      *entry.Connect
	arrived time.Time
	// found had the session when the CONNECT arrived, and evicted was last asked to end.
	found, evicted     ident.Epoch
	retrying, caughtUp bool
	// stored was read when the hub's count of changes was readAt.
	stored   state.Session
	onIsland bool
	readAt   uint64
	// endTurn lets the next connect go into the log.
	endTurn func()
}

// takeSession commits the connect. Its events start with Connected.
func (c *conn) takeSession(op *entry.Connect) ([]state.SessionEvent, error) {
	defer time.AfterFunc(connectCommitWait, func() { c.end(errConnectTimeout) }).Stop()
	readAt := c.Hub.Changes()
	found, onIsland, err := c.storedSession(c.client)
	if err != nil {
		return nil, Unavailable(err)
	}
	claim := claim{conn: c, op: op, arrived: time.Now(), found: found.Epoch, stored: found, onIsland: onIsland, readAt: readAt}
	defer c.turns.await(c.ctx, c.client)()
	if err := c.Log.AwaitService(c.ctx); err != nil {
		return nil, Unavailable(err)
	}
	// A connect that is sure to be refused must not take the session from anyone.
	for ; c.ctx.Err() == nil; claim.retrying = true {
		if events, err := claim.attempt(); err != nil || len(events) > 0 {
			return events, err
		}
	}
	return nil, context.Cause(c.ctx)
}

func (c *claim) prompt() bool { return time.Since(c.arrived) < promptly }

// attempt returns neither events nor an error if it is to be made again.
//
// A connection that has the session is first asked to end. Its last progress, and
// any DISCONNECT that its client sent, then count before the session is resumed.
func (c *claim) attempt() (events []state.SessionEvent, err error) {
	if c.endTurn, err = c.awaitTurn(); err != nil {
		return nil, err
	}
	defer c.endTurn()
	if c.retrying || c.Hub.Changes() != c.readAt {
		if c.stored, c.onIsland, err = c.storedSession(c.client); err != nil {
			return nil, Unavailable(err)
		}
	}
	current, onIsland := c.stored, c.onIsland
	if onIsland && c.terms.needsQuorum() {
		return nil, errNeedsQuorum
	}
	producer, err := c.findProducer()
	if err != nil {
		return nil, Unavailable(err)
	}
	c.epoch, c.op.Previous, c.op.AcceptedOnIsland = c.Log.NewEpoch(current.Epoch), current.Epoch, onIsland
	if refusal := c.judge(current, producer); refusal != nil {
		return nil, c.confirm(refusal, onIsland)
	}
	// Forced even for a client that has given up, or each of its retries would wait anew.
	forced := current.Connected && current.Epoch == c.evicted
	// Connects to this node take turns, so one of this origin came earlier.
	older := current.Epoch.IsZero() || current.Epoch == c.found || current.Epoch.Origin == c.epoch.Origin
	// A CONNECT may also have waited unread, behind a node that was paused.
	if !forced && (c.retrying || !c.prompt() || current.Connected || producer.Connected) && !c.stillWanted(older || c.prompt()) {
		return nil, errClientLeft
	}

	c.inbox = c.Hub.Open(c.epoch, &c.wake, c.end)
	defer func() {
		if len(events) == 0 {
			c.inbox.Close()
		}
	}()
	if current.Connected && !forced {
		c.evicted = current.Epoch
		return nil, c.evict(current.Epoch)
	}
	if events, err = c.tryConnect(c.op); len(events) > 0 {
		events, err = c.listSubscriptions(events)
	}
	c.endTurn()
	if len(events) > 0 && !c.prompt() && !c.stillWanted(true) {
		events, err = nil, errClientLeft
	}
	// A fork may have answered, from a state that the cluster has left behind.
	if c.terms.needsQuorum() && slices.ContainsFunc(events, isCut) {
		events, err = nil, errNeedsQuorum
	}
	if err != nil {
		c.withdraw(c.op, err) // the connect may be applied all the same
	}
	return events, err
}

// listSubscriptions completes a Connected event that apply has left without them.
func (c *conn) listSubscriptions(events []state.SessionEvent) (_ []state.SessionEvent, err error) {
	if connected := events[0].Change.(state.Connected); connected.Session.ManySubscriptions {
		if connected.Subscriptions, err = c.Store.SubscriptionsOf(c.client, c.epoch); err != nil {
			return nil, Unavailable(err)
		}
		events[0].Change = connected
	}
	return events, nil
}

// withdraw ends a connection whose client is never told that it was connected.
func (c *conn) withdraw(op *entry.Connect, cause error) {
	c.disconnect(entry.Disconnect{Expiry: op.Expiry, Withdrawn: true, Reason: departure(cause)})
}

// stillWanted keeps a connect that was held up from wiping the session that its
// client has since begun elsewhere. A client that sent more and closed did not give
// up: it never meant to wait, and is served where that can do no such harm.
func (c *conn) stillWanted(harmless bool) bool {
	pipelined, err := c.probe()
	return err == nil || errors.Is(err, os.ErrDeadlineExceeded) || pipelined && harmless
}

// probe takes in what the client has sent so far.
func (c *conn) probe() (pipelined bool, err error) {
	// On a loaded node a short deadline can pass before the read begins, which would hide a close.
	// Reads of a closed socket never wait, so they can be given more time.
	wait := time.Millisecond
	if accept.HasHungUp(c.socket) {
		wait = linger
	}
	c.input.allow(wait, 0)
	defer c.countBytes(c.input.received)
	return c.packets.Probe()
}

// evict asks holder to end, and waits for that while there is hope.
func (c *claim) evict(holder ident.Epoch) error {
	c.inbox.Follow(holder)
	// Looked at again, in case it ended before it was followed.
	if current, onIsland, err := c.storedSession(c.client); err != nil {
		return Unavailable(err)
	} else if !current.Connected || current.Epoch != holder || onIsland && holder.Origin != c.epoch.Origin {
		return nil
	}
	asked := wake.NewSignal()
	if err := c.append(&entry.Evict{Holder: holder}, asked.Raise); err != nil {
		return err
	}
	var patience <-chan time.Time
	// An island never learns that the holder was asked. No turn is held while the holder has its last word.
	if c.Hub.Fork() != nil {
		c.endTurn()
	}
	look := time.NewTicker(lastWordWait)
	defer look.Stop()
	for len(c.inbox.Events()) == 0 {
		select {
		case <-asked:
			c.endTurn()
			if !c.Log.Answers(holder.Origin) {
				return nil
			}
			patience = time.After(lastWordWait)
		case <-look.C:
			if c.Hub.Fork() != nil {
				return nil
			}
		case <-patience:
			return nil
		case <-c.wake.signal:
		case <-c.ctx.Done():
			return context.Cause(c.ctx)
		}
	}
	return nil
}

// tryConnect returns no events and no error if the session has changed hands meanwhile.
func (c *conn) tryConnect(op *entry.Connect) ([]state.SessionEvent, error) {
	if err := c.append(op, nil); err != nil {
		return nil, err
	}
	events := c.inbox.Events()
	for ; len(events) == 0 && c.ctx.Err() == nil; events = c.inbox.Events() {
		select {
		case <-c.wake.signal:
		case <-c.ctx.Done():
		}
	}
	// One commit can both give the session and take it away. CONNACK has no code for
	// that, so the client is accepted and then disconnected.
	if len(events) == 0 {
		c.inbox.Close()
		events = c.inbox.Events()
	}
	if len(events) == 0 {
		return nil, context.Cause(c.ctx)
	}
	if _, outdated := events[0].Change.(state.StaleConnect); outdated {
		return nil, nil
	}
	return events, nil
}
