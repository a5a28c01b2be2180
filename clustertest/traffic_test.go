package clustertest_test

import (
	"context"
	"fmt"
	"maps"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// traffic is publishers that send 0, 1, 2… at QoS 1, each to its own topic, and listeners
// that fail the test at the first loss, repeat or swap, or if the broker closes them.
type traffic struct {
	t *testing.T
	// publishing ends before listening does.
	publishing, listening context.Context
	quiet                 context.CancelFunc
	publishers, running   sync.WaitGroup
	acknowledged          map[string]*atomic.Int64
	listeners             []*listener
}

type listener struct {
	node    *testcluster.Node
	options mqtttest.Options
	// resumeEvery is after how many messages it disconnects and resumes, or zero.
	resumeEvery int
	qos0        bool

	mu sync.Mutex
	// owed is each topic's first message that was surely published after the SUBACK.
	owed, next map[string]int
	ended      bool
}

func newTraffic(t *testing.T) *traffic {
	tr := &traffic{t: t, listening: t.Context(), acknowledged: map[string]*atomic.Int64{}}
	tr.publishing, tr.quiet = context.WithCancel(t.Context())
	t.Cleanup(func() { tr.publishers.Wait(); tr.running.Wait() })
	return tr
}

// burst is how many messages a publisher has in flight.
const burst = 8

func (tr *traffic) publishOn(n *testcluster.Node) {
	tr.t.Helper()
	topic, count := "traffic/"+n.Name, new(atomic.Int64)
	tr.acknowledged[topic] = count
	client := mqtttest.Connect(tr.t, n.MQTT, mqtttest.Options{ID: topic, Version: 5})
	context.AfterFunc(tr.listening, client.Close)
	tr.publishers.Go(func() {
		for first := 0; wake.Sleep(tr.publishing, 25*time.Millisecond); first += burst {
			if err := client.Stream(burst, burst, func(i int) packets.Packet { return numbered(topic)(first + i) }); err != nil {
				tr.fail(topic, err)
				return
			}
			count.Add(burst)
		}
	})
}

func (tr *traffic) fail(who string, err error) {
	if tr.listening.Err() == nil {
		tr.t.Errorf("%s at %s: %v", who, time.Now().Format(time.StampMilli), err)
	}
}

// listenOn adds a listener of each kind.
func (tr *traffic) listenOn(n *testcluster.Node, name string) {
	tr.t.Helper()
	for kind, l := range map[string]*listener{
		"clean":      {options: mqtttest.Options{Version: 5}},
		"persistent": {options: mqtttest.Options{Version: 5, Persistent: true}},
		"QoS 0":      {qos0: true},
		"resuming":   {options: mqtttest.Options{Version: 5, Persistent: true}, resumeEvery: 150},
	} {
		l.node, l.options.ID = n, name+", "+kind
		tr.listen(l)
	}
}

func (tr *traffic) listen(l *listener) {
	tr.t.Helper()
	client, filter := mqtttest.Connect(tr.t, l.node.MQTT, l.options), mqtttest.Filter("traffic/+")
	if l.qos0 {
		filter.Qos = 0
	}
	client.Subscribe(filter, mqtttest.Filter("end"))
	l.owed, l.next = map[string]int{}, map[string]int{}
	for topic, count := range tr.acknowledged {
		l.owed[topic] = int(count.Load()) + burst
	}
	tr.listeners = append(tr.listeners, l)
	tr.running.Go(func() {
		more, err := l.receive(tr.listening, client)
		for more && err == nil {
			if client, err = l.resume(tr.listening, tr.t); err == nil {
				more, err = l.receive(tr.listening, client)
			}
		}
		if err != nil {
			tr.fail(l.options.ID, err)
		}
	})
}

// receive reports whether it has disconnected before the end.
func (l *listener) receive(ctx context.Context, client *mqtttest.Client) (more bool, _ error) {
	defer client.Close()
	defer context.AfterFunc(ctx, client.Close)()
	for count := 0; l.resumeEvery == 0 || count < l.resumeEvery; count++ {
		pk, err := client.Await(packets.Publish)
		if err == nil {
			err = l.take(pk)
		}
		if err != nil || isEnd(pk) {
			return false, err
		}
		client.Ack(pk)
	}
	client.Queue(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Disconnect}})
	for { // what still comes is not acknowledged, and so is sent again
		if _, err := client.Read(); err != nil {
			return true, nil //nolint:nilerr // the broker closes the connection
		}
	}
}

func (l *listener) resume(ctx context.Context, t *testing.T) (*mqtttest.Client, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", l.node.MQTT)
	if err != nil {
		return nil, err
	}
	client := mqtttest.NewClient(t, socket, l.options.Version)
	client.Queue(mqtttest.ConnectPacket(l.options))
	connack, err := client.Await(packets.Connack)
	if err == nil && !connack.SessionPresent {
		err = fmt.Errorf("no session: code %#x %q", connack.ReasonCode, connack.Properties.ReasonString)
	}
	return client, err
}

func (l *listener) take(pk packets.Packet) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended = isEnd(pk); l.ended {
		return nil
	}
	got, err := strconv.Atoi(string(pk.Payload))
	want, begun := l.next[pk.TopicName]
	if !begun {
		want = min(got, l.owed[pk.TopicName])
	}
	if err != nil || got != want {
		return fmt.Errorf("got %s on %s (DUP %t), want %d", pk.Payload, pk.TopicName, pk.FixedHeader.Dup, want)
	}
	l.next[pk.TopicName] = got + 1
	return nil
}

// await waits until nothing is left to do for any listener.
func (tr *traffic) await(left func(*listener) error) {
	tr.t.Helper()
	eventually.Check(tr.t, func() error {
		if tr.t.Failed() {
			tr.t.FailNow()
		}
		for _, l := range tr.listeners {
			l.mu.Lock()
			err := left(l)
			if l.mu.Unlock(); err != nil {
				return fmt.Errorf("%s: %w", l.options.ID, err)
			}
		}
		return nil
	})
}

// awaitFlow waits until the listeners on these nodes have had new messages from each of them.
func (tr *traffic) awaitFlow(side ...*testcluster.Node) {
	tr.t.Helper()
	goals, on := map[string]int{}, map[*testcluster.Node]bool{}
	for _, n := range side {
		if on[n] = true; tr.acknowledged["traffic/"+n.Name] != nil {
			goals["traffic/"+n.Name] = int(tr.acknowledged["traffic/"+n.Name].Load()) + 10*burst
		}
	}
	tr.await(func(l *listener) error {
		for topic, goal := range goals {
			if on[l.node] && l.next[topic] < goal {
				return fmt.Errorf("has %d of %d on %s", l.next[topic], goal, topic)
			}
		}
		return nil
	})
}

// expectEverythingOnce ends the traffic.
func (tr *traffic) expectEverythingOnce(c *testcluster.Cluster) {
	tr.t.Helper()
	tr.quiet()
	tr.publishers.Wait()
	publishEnd(tr.t, c)
	tr.await(func(l *listener) error { return errorUnless(l.ended, "the last message has not come") })
	sent := map[string]int{}
	for topic, count := range tr.acknowledged {
		sent[topic] = int(count.Load())
	}
	for _, l := range tr.listeners {
		if !maps.Equal(l.next, sent) {
			tr.t.Errorf("%s ended at %v, want %v", l.options.ID, l.next, sent)
		}
	}
	c.AwaitEqualDigests()
}
