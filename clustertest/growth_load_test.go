package clustertest_test

import (
	"flag"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

var growthDivisor = flag.Int("growth.divide", 1, "divide the sizes and loads of the growth benchmarks by this, for a quick try")

// figures gathers measurements by unit.
type figures map[string][]float64

func (f figures) add(unit string, value float64) { f[unit] = append(f[unit], value) }

// report gives each unit's median, or its highest if the unit starts with "max-". It does so in
// a benchmark of its own, since one cluster yields several lines.
func (f figures) report(b *testing.B, name string) {
	b.Run(name, func(b *testing.B) {
		b.ReportMetric(0, "ns/op")
		for unit, values := range f {
			if slices.Sort(values); strings.HasPrefix(unit, "max-") {
				b.ReportMetric(values[len(values)-1], unit)
			} else {
				b.ReportMetric(values[len(values)/2], unit)
			}
		}
	})
}

func inMillis(d time.Duration) float64 { return d.Seconds() * 1e3 }
func inMicros(d time.Duration) float64 { return d.Seconds() * 1e6 }

// spreadLoad is QoS 1 messages from publishers that are spread over the nodes.
type spreadLoad struct {
	publishers, window, messages int
	// message is called for each n below messages, from the publishers' goroutines.
	message func(publisher, n int) packets.Packet
	// filter, if set, has one persistent subscriber on a follower take every message.
	filter string
}

// loadCost is what a spreadLoad took.
type loadCost struct {
	messages     int
	elapsed, cpu time.Duration
	// pause is the longest time in which some node acknowledged nothing.
	pause time.Duration
	// memory and private are the most that any node had.
	memory, private int64
}

func (l loadCost) addTo(f figures) {
	f.add("msg/s", float64(l.messages)/l.elapsed.Seconds())
	f.add("cpu-µs/msg", inMicros(l.cpu)/float64(l.messages))
	f.add("max-pause-ms", inMillis(l.pause))
	f.add("max-resident-MiB", float64(l.memory)/limits.MiB)
	f.add("max-private-MiB", float64(l.private)/limits.MiB)
}

// fanInLoad has 100 publishers send 256 bytes to a topic each, and one subscriber take them.
func fanInLoad(window, messages int) spreadLoad {
	each := make([]packets.Packet, 100)
	for i := range each {
		each[i] = mqtttest.Message("load/"+strconv.Itoa(i), strings.Repeat("x", 256))
	}
	return spreadLoad{
		publishers: len(each), window: window, messages: messages, filter: "load/#",
		message: func(publisher, _ int) packets.Packet { return each[publisher] },
	}
}

func (l spreadLoad) run(b *testing.B, c *testcluster.Cluster) loadCost {
	var (
		clients = connectPublishers(b, c, l.publishers)
		work    errgroup.Group
		pauses  = make([]pauseMeter, len(c.Nodes))
	)
	if l.filter != "" {
		subscriber := mqtttest.Connect(b, following.in(c).MQTT, mqtttest.Options{ID: "backend", Persistent: true})
		subscriber.Subscribe(mqtttest.Filter(l.filter))
		clients = append(clients, subscriber)
		work.Go(func() error { return takeDeliveries(subscriber, l.messages) })
	}
	began, cpu := time.Now(), c.CPU()
	for i, client := range clients[:l.publishers] {
		work.Go(func() error {
			return client.Stream((l.messages-i+l.publishers-1)/l.publishers, l.window, func(n int) packets.Packet {
				if n >= l.window { // only an acknowledgement can have made room
					pauses[i%len(pauses)].note()
				}
				return l.message(i, n*l.publishers+i)
			})
		})
	}
	cost := loadCost{messages: l.messages}
	cost.memory, cost.private = memoryPeaks(b, c, work.Wait)
	cost.elapsed, cost.cpu = time.Since(began), c.CPU()-cpu
	for i := range pauses {
		cost.pause = max(cost.pause, pauses[i].longest)
	}
	for _, client := range clients {
		client.Queue(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Disconnect}})
		check(b, client.Flush())
	}
	for _, client := range clients {
		client.ExpectClosed()
	}
	return cost
}

// connectPublishers does not wait for each in turn, which would take long over slow links.
func connectPublishers(b *testing.B, c *testcluster.Cluster, count int) (clients []*mqtttest.Client) {
	for i := range count {
		client := mqtttest.Open(b, c.Nodes[i%len(c.Nodes)].MQTT, 0)
		client.Queue(mqtttest.ConnectPacket(mqtttest.Options{ID: "publisher" + strconv.Itoa(i)}))
		check(b, client.Flush())
		clients = append(clients, client)
	}
	for _, client := range clients {
		if code := client.Expect(packets.Connack).ReasonCode; code != 0 {
			b.Fatalf("a publisher was refused with code %#x", code)
		}
	}
	return clients
}

func takeDeliveries(subscriber *mqtttest.Client, count int) error {
	for range count {
		pk, err := subscriber.Await(packets.Publish)
		if err != nil {
			return err
		}
		subscriber.Ack(pk)
	}
	return subscriber.Flush()
}

// pauseMeter finds the longest time between two events.
type pauseMeter struct {
	mu      sync.Mutex
	last    time.Time
	longest time.Duration
}

func (m *pauseMeter) note() {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if !m.last.IsZero() {
		m.longest = max(m.longest, now.Sub(m.last))
	}
	m.last = now
}

// memoryPeaks samples every node while work runs. Unlike peaks it leaves the disk alone,
// where a long log has thousands of files.
func memoryPeaks(b *testing.B, c *testcluster.Cluster, work func() error) (memory, private int64) {
	done := make(chan error, 1)
	go func() { done <- work() }()
	for sample := time.Tick(100 * time.Millisecond); ; {
		for _, n := range c.Running() {
			memory, private = max(memory, n.Memory()), max(private, n.PrivateMemory())
		}
		select {
		case err := <-done:
			check(b, err)
			return memory, private
		case <-sample:
		}
	}
}
