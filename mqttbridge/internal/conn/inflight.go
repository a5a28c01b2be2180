package conn

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

const (
	// connectPatience is how long a connect may wait for its turn. It leaves part of connectCommitWait for the commit.
	connectPatience = 8 * time.Second
	// largeSessionPause is how many times as long as it took an entry with very many subscriptions keeps
	// the next one waiting, up to longestPause. Every node applies those of all the others too, and a
	// subscribe is followed by a progress that costs as much again.
	largeSessionPause = 7
	longestPause      = time.Second
)

// connectBounds bounds a node's connects and disconnects that are on their way through the log.
type connectBounds struct {
	queue         *accept.Queue
	subscriptions *semaphore.Weighted
	// largest is for the sessions that would fill subscriptions, so that their pauses hold up no smaller one.
	largest *semaphore.Weighted
	// leaving bounds the connections whose clients have left, and that are putting their disconnects in the log.
	leaving *semaphore.Weighted
}

func newConnectBounds() connectBounds {
	return connectBounds{
		queue:         accept.NewQueue(accept.QueueConfig{Slots: limits.ConnectsInFlight, MaxWait: connectPatience}),
		subscriptions: semaphore.NewWeighted(limits.SubscriptionsInFlight),
		largest:       semaphore.NewWeighted(limits.SubscriptionsInFlight),
		leaving:       semaphore.NewWeighted(limits.ClosingConnections),
	}
}

// awaitTurn waits until an attempt may go into the log. endTurn may be called more than once.
func (c *claim) awaitTurn() (endTurn func(), _ error) {
	request := accept.Request{From: c.socket.RemoteAddr(), Begun: c.retrying}
	if !c.retrying { // A later attempt may have to be made even for a client that has gone.
		request.Gone = c.hasGivenUp
	}
	turn, err := c.connects.queue.Wait(c.ctx, request)
	if err != nil {
		return nil, whyNoTurn(err)
	}
	if c.found.IsZero() {
		return turn.End, nil
	}
	if count, err := c.Store.CountSubscriptions(c.client, limits.ManySubscriptions); err == nil && count < limits.ManySubscriptions {
		return turn.End, nil
	}
	turn.End() // Large sessions wait apart, so that they hold up no small one.
	return c.awaitLargeTurn()
}

// awaitLargeTurn counts the session's subscriptions against those that may be in flight.
func (c *claim) awaitLargeTurn() (endTurn func(), _ error) {
	waiting, cancel := context.WithDeadlineCause(c.ctx, c.arrived.Add(connectPatience), errBusy)
	defer cancel()
	weight, err := fair.Do(waiting, c.Store.Reads(), new(fair.Account), func() (int, error) {
		return c.Store.CountSubscriptions(c.client, limits.SubscriptionsInFlight)
	})
	if err != nil {
		return nil, cmp.Or[error](context.Cause(waiting), Unavailable(err))
	}
	room, isLargest := c.connects.subscriptions, weight == limits.SubscriptionsInFlight
	if isLargest {
		room = c.connects.largest
	}
	if room.Acquire(waiting, int64(weight)) != nil {
		return nil, context.Cause(waiting)
	}
	return releaser(room, weight, isLargest), nil
}

// releaser returns the function that gives back a weight of subscriptions, at once or after a pause. Only its first call counts.
func releaser(room *semaphore.Weighted, weight int, pauses bool) func() {
	began, release := time.Now(), func() { room.Release(int64(weight)) }
	return sync.OnceFunc(func() {
		if pauses {
			time.AfterFunc(min(largeSessionPause*time.Since(began), longestPause), release)
		} else {
			release()
		}
	})
}

// awaitFilterTurn counts a SUBSCRIBE or UNSUBSCRIBE with many filters against the subscriptions in flight.
// It returns what to call once the packet's entry is applied, which may be nil. The log calls that whether or
// not the client reads. The writer calls it too, since on an island the log does so only at the heal.
func (r *reader) awaitFilterTurn(filters int) (applied func(), _ error) {
	if filters < limits.ManySubscriptions {
		return nil, nil
	}
	// To write a subscription costs apply several times as much as to read one, so the largest packet goes alone.
	weight := min(filters*limits.SubscriptionsInFlight/limits.Filters, limits.SubscriptionsInFlight)
	waits := !r.connects.subscriptions.TryAcquire(int64(weight))
	if waits && r.connects.subscriptions.Acquire(r.ctx, int64(weight)) != nil {
		return nil, context.Cause(r.ctx)
	}
	applied = releaser(r.connects.subscriptions, weight, waits)
	time.AfterFunc(longestPause, applied) // The entry may never be appended.
	return applied, nil
}

// awaitTurnToLeave keeps clients that drop together from waking all their writers at once. A
// connection that the broker ends, or whose session another client wants, does not wait.
func (r *reader) awaitTurnToLeave(cause error) (endTurn func()) {
	if r.ctx.Err() != nil || !errors.Is(cause, errClientLeft) {
		return func() {}
	}
	r.farewell.Reason = cmp.Or(r.farewell.Reason, departure(cause)) // A takeover during the wait is not why it ended.
	if r.connects.leaving.Acquire(r.unhurried, 1) != nil {
		return func() {}
	}
	return func() { r.connects.leaving.Release(1) }
}
