package clustertest_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// fleet is failoverClients of each kind, one of which starts on each node.
type fleet struct {
	t                                *testing.T
	publishers, subscribers, members []*failoverClient
	stop                             func()
}

func startFleet(t *testing.T, c *testcluster.Cluster) *fleet {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	stop := func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	var addrs []string
	for _, n := range c.Nodes {
		addrs = append(addrs, n.MQTT)
	}
	start := func(kind string, filters ...packets.Subscription) (clients []*failoverClient) {
		for i := range addrs {
			options := mqtttest.Options{ID: kind + "/" + strconv.Itoa(i), Version: byte(5 - i%2), Persistent: true}
			r := &failoverClient{options: options, filters: filters}
			running.Go(func() { r.run(ctx, t, addrs, i) })
			eventually.Check(t, func() error { return errorUnless(r.hasSession.Load(), options.ID+" has no session") })
			clients = append(clients, r)
		}
		return clients
	}
	end := packets.Subscription{Filter: "end", Qos: 2}
	return &fleet{
		t:           t,
		stop:        stop,
		subscribers: start("subscriber", packets.Subscription{Filter: "publisher/+", Qos: 2}, end),
		members:     start("member", packets.Subscription{Filter: "$share/group/publisher/+", Qos: 2}, end),
		publishers:  start("publisher"),
	}
}

func (f *fleet) all() []*failoverClient { return slices.Concat(f.publishers, f.subscribers, f.members) }

// await waits until nothing is left to do for any of clients.
func (f *fleet) await(clients []*failoverClient, left func(*failoverClient) error) {
	f.t.Helper()
	eventually.Check(f.t, func() error {
		if f.t.Failed() {
			f.t.FailNow()
		}
		for _, r := range clients {
			if err := left(r); err != nil {
				return fmt.Errorf("%s: %w", r.options.ID, err)
			}
		}
		return nil
	})
}

// awaitProgress waits until every client has completed more exchanges. Meanwhile
// they keep leaving the nodes that are given.
func (f *fleet) awaitProgress(avoid ...*testcluster.Node) {
	f.t.Helper()
	goal := map[*failoverClient]int64{}
	for _, r := range f.all() {
		goal[r] = r.completed.Load() + 50
	}
	f.await(f.all(), func(r *failoverClient) error {
		for _, n := range avoid {
			for _, other := range f.all() {
				other.leave(n.MQTT)
			}
		}
		if left := goal[r] - r.completed.Load(); left > 0 {
			return fmt.Errorf("%d exchanges to go", left)
		}
		return nil
	})
}

// moveTo has a client of each kind go to n.
func (f *fleet) moveTo(c *testcluster.Cluster, n *testcluster.Node) {
	f.t.Helper()
	for _, r := range []*failoverClient{f.publishers[0], f.subscribers[0], f.members[0]} {
		f.await([]*failoverClient{r}, func(r *failoverClient) error {
			for _, other := range c.Running(n) {
				r.leave(other.MQTT)
			}
			if r.at() != n.MQTT {
				return fmt.Errorf("not yet on %s", n.Name)
			}
			return nil
		})
	}
	f.awaitProgress()
}

func (f *fleet) expectEverythingOnce(c *testcluster.Cluster) {
	t := f.t
	t.Helper()
	for _, r := range f.publishers {
		r.quiet.Store(true)
	}
	sent, total := map[string]int{}, 0
	for _, r := range f.publishers {
		f.await([]*failoverClient{r}, func(r *failoverClient) error { return errorUnless(r.idle.Load(), "exchanges are open") })
		sent[r.options.ID] = int(r.completed.Load())
		total += sent[r.options.ID]
	}
	c.AwaitEqualDigests()
	if got := status(t, c.Nodes[0]).Position; got != ident.Position(total) {
		t.Fatalf("%d messages are logged, want %d", got, total)
	}
	ofGroup := func() (all []packets.Packet) {
		for _, r := range f.members {
			all = append(all, r.deliveries()...)
		}
		return slices.DeleteFunc(all, isEnd)
	}
	f.await(f.members, func(*failoverClient) error {
		return errorUnless(len(ofGroup()) >= total, fmt.Sprintf("the group has %d messages of %d", len(ofGroup()), total))
	})
	mqtttest.Connect(t, c.Nodes[0].MQTT, mqtttest.Options{ID: "end"}).Publish(exactlyOnce("end", ""))
	f.await(slices.Concat(f.subscribers, f.members), func(r *failoverClient) error {
		return errorUnless(slices.ContainsFunc(r.deliveries(), isEnd), "the last message has not come")
	})

	for _, r := range f.subscribers {
		expectNumbered(t, r.options.ID, slices.DeleteFunc(slices.Clone(r.deliveries()), isEnd), sent)
	}
	expectNumbered(t, "the group", slices.SortedFunc(slices.Values(ofGroup()), byNumber), sent)
	t.Logf("%d messages", total)
}

func isEnd(pk packets.Packet) bool { return pk.TopicName == "end" }

func TestQoS2IsExactlyOnceWhileNodesFail(t *testing.T) {
	inEachAckMode(t, func(t *testing.T, c *testcluster.Cluster) {
		f := startFleet(t, c)
		for _, r := range []role{leading, following} {
			victim := r.in(c)
			f.moveTo(c, victim)
			victim.Kill()
			f.awaitProgress()
			victim.Start()

			// What the node had taken from its clients arrives after they have moved on.
			victim = r.in(c)
			f.moveTo(c, victim)
			c.Partition(victim)
			f.awaitProgress(victim)
			c.Heal()
			awaitShipped(t, victim)
		}
		leader := c.Leader()
		f.moveTo(c, leader)
		leader.Stop()
		f.awaitProgress()
		c.Crash()
		f.awaitProgress()
		f.expectEverythingOnce(c)
	})
}
