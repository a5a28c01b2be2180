// Package throttle has the node-wide bounds that a connection passes before it writes to the origin log.
package throttle

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// Slots counts the holders of something that has a limit. It never waits.
type Slots struct{ taken atomic.Int64 }

// Take takes a slot, unless limit of them are taken. A limit of zero means none.
func (s *Slots) Take(limit int) bool {
	for {
		taken := s.taken.Load()
		if limit > 0 && taken >= int64(limit) {
			return false
		}
		if s.taken.CompareAndSwap(taken, taken+1) {
			return true
		}
	}
}

// Release gives a slot back.
func (s *Slots) Release() { s.taken.Add(-1) }

// Taken is the number of slots in use.
func (s *Slots) Taken() int { return int(s.taken.Load()) }

// ClientLocks runs a node's connects under one client id in order, so that the last to arrive keeps the session.
type ClientLocks struct {
	mu sync.Mutex
	// last has, for each client id, what its latest connect notifies when it is done.
	last map[string]*wake.Broadcast
}

// Lock returns when the client's previous connect is done, or ctx has ended. unlock must be called in both cases.
func (l *ClientLocks) Lock(ctx context.Context, client string) (unlock func()) {
	own := new(wake.Broadcast)
	if previousDone := l.join(client, own); previousDone != nil {
		wake.Await(ctx, previousDone)
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		own.Notify()
		if l.last[client] == own {
			delete(l.last, client)
		}
	}
}

// join makes own the client's latest connect. previousDone is nil if no other is under way.
func (l *ClientLocks) join(client string, own *wake.Broadcast) (previousDone <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if previous := l.last[client]; previous != nil {
		previousDone = previous.Changed()
	} else if l.last == nil {
		l.last = map[string]*wake.Broadcast{}
	}
	l.last[client] = own
	return previousDone
}

// After an entry with very many subscriptions, the next waits pauseFactor times as long as that one took. The pause is
// long because each node also applies the others' entries, and a progress that costs as much follows each subscribe.
const (
	pauseFactor  = 7
	longestPause = time.Second
)

// Subscriptions bounds the subscriptions of a node's entries that are not yet applied, since apply reads or writes
// each of them. Sessions that would fill the bound alone have their own, so that their pauses delay no smaller one.
type Subscriptions struct{ common, largest *semaphore.Weighted }

// NewSubscriptions returns a Subscriptions with nothing in flight.
func NewSubscriptions() *Subscriptions {
	return &Subscriptions{semaphore.NewWeighted(limits.SubscriptionsInFlight), semaphore.NewWeighted(limits.SubscriptionsInFlight)}
}

// AwaitResume waits until a session may be resumed that has count subscriptions, limits.SubscriptionsInFlight at most.
func (s *Subscriptions) AwaitResume(ctx context.Context, count int) (release func(), _ error) {
	bound, isLargest := s.common, count == limits.SubscriptionsInFlight
	if isLargest {
		bound = s.largest
	}
	if err := bound.Acquire(ctx, int64(count)); err != nil {
		return nil, context.Cause(ctx)
	}
	return releaser(bound, count, isLargest), nil
}

// AwaitPacket waits until a SUBSCRIBE or UNSUBSCRIBE may be appended. release is nil if its filters are too few to count.
func (s *Subscriptions) AwaitPacket(ctx context.Context, filters int) (release func(), _ error) {
	if filters < limits.ManySubscriptions {
		return nil, nil
	}
	// To write a subscription costs apply several times as much as to read one, so the largest packet goes alone.
	weight := min(filters*limits.SubscriptionsInFlight/limits.Filters, limits.SubscriptionsInFlight)
	contended := !s.common.TryAcquire(int64(weight))
	if contended {
		if err := s.common.Acquire(ctx, int64(weight)); err != nil {
			return nil, context.Cause(ctx)
		}
	}
	release = releaser(s.common, weight, contended)
	time.AfterFunc(longestPause, release) // The entry may never be appended.
	return release, nil
}

// releaser returns a function that gives back weight, at once or after a pause. Only its first call counts.
func releaser(bound *semaphore.Weighted, weight int, pauses bool) func() {
	began, release := time.Now(), func() { bound.Release(int64(weight)) }
	return sync.OnceFunc(func() {
		if pauses {
			time.AfterFunc(min(pauseFactor*time.Since(began), longestPause), release)
		} else {
			release()
		}
	})
}
