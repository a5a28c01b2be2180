package writer_test

import (
	"cmp"
	"fmt"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
)

func deviceTopic(device int) string { return "fleet/site-7/" + strconv.Itoa(device) + "/state" }

// publishes returns count copies of p, for the devices from first on, which start again at the given number.
func publishes(p entry.Publish, first, count, devices int) []entry.Entry {
	entries := make([]entry.Entry, count)
	for i := range entries {
		p.Topic = deviceTopic((first + i) % devices)
		entries[i] = entry.Entry{Op: new(p)}
	}
	return entries
}

// BenchmarkLive times the way from a commit to the sockets, with the acknowledgements and the progress that follow.
// An operation is one commit. The time to apply its messages is not in ns/delivery.
func BenchmarkLive(b *testing.B) {
	userProperty := []byte("\x26\x00\x04unit\x00\x07celsius")
	all := entry.Filter{Pattern: "fleet/+/+/state", QoS: 2}
	withID, withMeta := all, all
	withID.ID, withMeta.Meta = 7, true
	group := entry.Filter{Pattern: "$share/g/fleet/#", QoS: 2}
	ordered := group
	ordered.Ordered = true
	for _, shape := range []struct {
		name                           string
		subscribers, perCommit, topics int
		// filter has no pattern if each subscriber has a topic of its own.
		filter  entry.Filter
		publish entry.Publish
		size    int
	}{
		{name: "fan-in", subscribers: 1, perCommit: 500, filter: all},
		{name: "fan-in,qos=2", subscribers: 1, perCommit: 500, filter: all, publish: entry.Publish{QoS: 2}},
		{name: "fan-in,properties", subscribers: 1, perCommit: 500, filter: withID, publish: entry.Publish{Properties: userProperty, Expires: true, Expiry: 3600}},
		{name: "fan-in,meta", subscribers: 1, perCommit: 500, filter: withMeta},
		{name: "fan-in,size=16K", subscribers: 1, perCommit: 15, filter: all, size: 16 * limits.KiB},
		{name: "fan-out", subscribers: 200, perCommit: 32, filter: all},
		{name: "fan-out,size=1M", subscribers: 100, perCommit: 1, filter: all, size: limits.MiB},
		{name: "pairs", subscribers: 200, perCommit: 100, topics: 200},
		{name: "pairs,qos=2", subscribers: 200, perCommit: 100, topics: 200, publish: entry.Publish{QoS: 2}},
		{name: "fleet", subscribers: 20_000, perCommit: 100, topics: 20_000},
		{name: "group,members=2", subscribers: 2, perCommit: 500, filter: group},
		{name: "group,members=2,qos=2", subscribers: 2, perCommit: 500, filter: group, publish: entry.Publish{QoS: 2}},
		{name: "group,members=2,quiet", subscribers: 2, perCommit: 1, filter: group},
		{name: "group,members=500", subscribers: 500, perCommit: 100, filter: group},
		{name: "group,members=500,ordered", subscribers: 500, perCommit: 100, filter: ordered},
	} {
		b.Run(shape.name, func(b *testing.B) {
			f, p := newFixture(b), shape.publish
			p.QoS, p.Payload = cmp.Or(p.QoS, 1), make([]byte, cmp.Or(shape.size, 256))
			for i := range shape.subscribers {
				f.join(codec.V5, true, cmp.Or(shape.filter, entry.Filter{Pattern: deviceTopic(i), QoS: 2}))
				f.settle()
			}
			var took time.Duration
			for n := 0; b.Loop(); n += shape.perCommit {
				applied := f.store.Commit(publishes(p, n, shape.perCommit, cmp.Or(shape.topics, 10_000))...)
				began := time.Now()
				f.node.Hub.Dispatch(applied)
				f.settle()
				took += time.Since(began)
			}
			if f.deliveries < b.N*shape.perCommit {
				b.Fatalf("%d of %d messages were delivered", f.deliveries, b.N*shape.perCommit)
			}
			b.ReportMetric(float64(took)/float64(f.deliveries), "ns/delivery")
		})
	}
}

// BenchmarkStored times what a new subscriber reads from the store. An operation is one subscriber.
func BenchmarkStored(b *testing.B) {
	const topics = 20_000
	for name, filter := range map[string]entry.Filter{
		"retained":      {Pattern: "fleet/#", QoS: 1},
		"retained,one":  {Pattern: deviceTopic(7), QoS: 1},
		"retained,none": {Pattern: "other", QoS: 1},
		"replay":        {Pattern: "fleet/#", QoS: 1, Replay: &entry.Replay{RequestHash: 1, Start: entry.FromEarliest}},
	} {
		b.Run(name, func(b *testing.B) {
			f := newFixture(b)
			f.node.Hub.Dispatch(f.store.Commit(publishes(entry.Publish{QoS: 1, Retain: true, Payload: make([]byte, 256)}, 0, topics, topics)...))
			b.ReportAllocs()
			for b.Loop() {
				f.join(codec.V5, false, filter)
				f.settle()
			}
			if f.deliveries > 0 {
				b.ReportMetric(float64(b.Elapsed())/float64(f.deliveries), "ns/delivery")
			}
		})
	}
}

// BenchmarkIdleHeap reports what the writer, the session and the hub keep for a connection with one subscription: when
// that is new, and when the connection has gone quiet after some traffic.
func BenchmarkIdleHeap(b *testing.B) {
	for _, persistent := range []bool{false, true} {
		for _, suffix := range []string{"", "/#"} {
			b.Run(fmt.Sprintf("persistent=%t,wildcard=%t", persistent, suffix != ""), func(b *testing.B) { idleHeap(b, persistent, suffix) })
		}
	}
}

func idleHeap(b *testing.B, persistent bool, suffix string) {
	const count, messagesEach = 2000, 20
	// The store applies everything first, so that its memory does not count.
	f, clients, connects, subscribes := newFixture(b), make([]*client, count), make([]state.Applied, count), make([]entry.Entry, count)
	for i := range clients {
		c := f.newClient(codec.V5, persistent)
		clients[i], connects[i], subscribes[i] = c, f.store.Commit(c.connectEntry()), c.subscribeEntry(entry.Filter{Pattern: deviceTopic(i) + suffix, QoS: 1})
	}
	subscribed := f.store.Commit(subscribes...)
	traffic := state.Applied{Head: state.Head{Position: count * messagesEach}}
	for i, e := range publishes(entry.Publish{QoS: 1}, 0, count*messagesEach, count) {
		traffic.Events = append(traffic.Events, &state.Message{Publish: *e.Op.(*entry.Publish), Position: ident.Position(i + 1)})
	}

	before := liveHeap()
	for i, c := range clients {
		c.start(connects[i])
		c.awaitSuback()
	}
	f.node.Hub.Dispatch(subscribed)
	f.runWriters()
	b.ReportMetric((liveHeap()-before)/count, "B/new")

	f.node.Hub.Dispatch(traffic)
	f.runWriters()
	reported := 0
	eventually.Check(b, func() error {
		if reported += len(f.takeAppended()); persistent && reported < count {
			return fmt.Errorf("%d sessions have appended their progress", reported)
		}
		return nil
	})
	b.ReportMetric((liveHeap()-before)/count, "B/quiet")
	b.ReportMetric(0, "ns/op")
	runtime.KeepAlive([]any{connects, subscribed, traffic})
}

// liveHeap collects twice, which empties the pools.
func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
