// Package workload runs the clients of a chaos run. They keep working through every fault, and record what they see in
// a history.History. Start reading at Start and Clients.Finish.
package workload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/braidmq/braidmq/clustertest/internal/history"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// The publishers' topics start with dataPrefix, commandPrefix or history.RecordPrefix.
const (
	dataPrefix = "data/"
	willPrefix = "will/"
)

// Clients is all the clients of one cluster.
type Clients struct {
	t     testing.TB
	nodes []*testcluster.Node
	now   func() history.Time
	seeds *rand.Rand

	// Clients start no new messages once sending has ended, and stop altogether once running has.
	sending, running  context.Context
	stopSending, stop context.CancelFunc
	goroutines        sync.WaitGroup
	// quiet is locked while the clients must start nothing new.
	quiet sync.RWMutex

	mu      sync.Mutex
	history *history.History
	// sessions says for each persistent client whether its session has been created.
	sessions map[string]bool
	// busy has the names of the senders that have not finished.
	busy map[string]bool
}

// Start starts the clients, and returns once all their sessions and subscriptions exist. The caller must not touch h
// until Stop or Finish has returned.
func Start(t testing.TB, nodes []*testcluster.Node, h *history.History, now func() history.Time, seed uint64) *Clients {
	t.Helper()
	c := &Clients{t: t, nodes: nodes, now: now, seeds: rand.New(rand.NewPCG(seed, 0)), history: h, sessions: map[string]bool{}, busy: map[string]bool{}}
	c.running, c.stop = context.WithCancel(t.Context())
	c.sending, c.stopSending = context.WithCancel(c.running)
	t.Cleanup(c.Stop)

	c.startSubscriber(subscriberConfig{name: "sub-qos1", prefix: dataPrefix, qos: 1, version: 4})
	c.startSubscriber(subscriberConfig{name: "sub-qos2", prefix: dataPrefix, qos: 2, version: 5})
	c.startSubscriber(subscriberConfig{name: "sub-records", prefix: history.RecordPrefix, qos: 1, version: 5})
	c.startSubscriber(subscriberConfig{name: "member-a", prefix: dataPrefix, qos: 2, version: 5, group: "group"})
	c.startSubscriber(subscriberConfig{name: "member-b", prefix: dataPrefix, qos: 2, version: 4, group: "group"})
	publishThroughPaho := c.connectPaho()
	c.awaitSessions()

	publishThroughPaho()
	c.startPublisher(publisherConfig{name: "qos1-v3", qos: 1, version: 4})
	c.startPublisher(publisherConfig{name: "qos1-v5", qos: 1, version: 5})
	c.startPublisher(publisherConfig{name: "qos2-v3", qos: 2, version: 4})
	c.startPublisher(publisherConfig{name: "qos2-v5", qos: 2, version: 5})
	c.startWriter("numbered")
	for _, n := range nodes {
		c.startPublisher(publisherConfig{name: "retained-" + n.Name, qos: 1, version: 5, fixedNode: n})
		c.startPolling(n)
	}
	for i := range 6 {
		c.startDevice(fmt.Sprint("device-", i), i%3 == 0)
	}
	c.awaitSessions()
	return c
}

// Stop ends all clients at once.
func (c *Clients) Stop() {
	c.stop()
	c.goroutines.Wait()
}

// WhileQuiet runs do while the clients start no new message, connection or read. What is under way goes on.
func (c *Clients) WhileQuiet(do func()) {
	c.quiet.Lock()
	defer c.quiet.Unlock()
	do()
}

// pause comes before each new piece of a client's work. It reports false once ctx has ended.
func (c *Clients) pause(ctx context.Context, d time.Duration) bool {
	ok := wake.Sleep(ctx, d)
	c.quiet.RLock()
	defer c.quiet.RUnlock()
	return ok
}

func (c *Clients) awaitSessions() {
	c.t.Helper()
	eventually.Check(c.t, c.underLock(func() error {
		for name, exists := range c.sessions {
			if !exists {
				return errors.New(name + " has no session yet")
			}
		}
		return nil
	}))
}

// underLock returns a function that calls check while it holds the lock.
func (c *Clients) underLock(check func() error) func() error {
	return func() (err error) {
		c.locked(func() { err = check() })
		return err
	}
}

func (c *Clients) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

// addTo appends to one of the history's lists.
func addTo[T any](c *Clients, list *[]T, items ...T) {
	c.locked(func() { *list = append(*list, items...) })
}

func (c *Clients) reportError(who string, err error) {
	addTo(c, &c.history.ClientErrors, fmt.Sprintf("%s at %.2fs: %v", who, c.now().Seconds(), err))
}

// goSender runs a client that returns by itself, once sending has ended and its last message is acknowledged.
func (c *Clients) goSender(name string, run func()) {
	c.locked(func() { c.busy[name] = true })
	c.goroutines.Go(func() {
		run()
		c.locked(func() { delete(c.busy, name) })
	})
}

// random is one client's source of randomness.
type random struct{ *rand.Rand }

func (c *Clients) newRandom() random { return random{rand.New(rand.NewPCG(c.seeds.Uint64(), 0))} }

func (r random) upTo(limit time.Duration) time.Duration { return time.Duration(r.Int64N(int64(limit))) }

func (r random) pick(nodes []*testcluster.Node) *testcluster.Node { return nodes[r.IntN(len(nodes))] }

// nextBurst pauses, and returns how many messages to send next. That gives about 25 a second, and none once ctx has ended.
func (c *Clients) nextBurst(ctx context.Context, r random) int {
	if !c.pause(ctx, r.upTo(200*time.Millisecond)) {
		return 0
	}
	return 1 + r.IntN(maxBurst)
}

const maxBurst = 4
