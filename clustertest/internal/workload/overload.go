package workload

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/clustertest/internal/history"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// Load is a kind of overload.
type Load string

// The loads.
const (
	Flood          Load = "qos0-flood"
	LargeMessages  Load = "large-messages"
	RetainedStorm  Load = "retained-storm"
	ResumeStorm    Load = "resume-storm"
	ReconnectStorm Load = "reconnect-storm"
)

// AllLoads lists every kind of load.
var AllLoads = []Load{Flood, LargeMessages, RetainedStorm, ResumeStorm, ReconnectStorm}

// These are the sizes of the loads at scale 1. A load ends when it has done this much, unless it is stopped first.
const (
	floodMessages   = 10_000
	floodTopics     = 2000
	retainedValues  = 1200
	retainedReaders = 10
	reconnecters    = 40
	// stormConnections is how often each client of a storm connects.
	stormConnections = 3
	// offlineClients is the number of sessions in a ResumeStorm, whatever the scale.
	offlineClients = 100
)

const (
	commandPrefix = "command/"
	statePrefix   = "state/"
	stormTimeout  = 5 * time.Second
)

// Loads overloads a cluster while its ordinary clients run.
type Loads struct {
	*Clients
	// largeRemaining is how many messages each of the two publishers of large messages has yet to send.
	largeRemaining [2]atomic.Int32
	// resuming is set during a ResumeStorm, and makes the offline clients connect.
	resuming atomic.Bool
}

// PrepareLoads adds the clients and the retained values that the loads need. The cluster must be healthy.
func (c *Clients) PrepareLoads() *Loads {
	c.t.Helper()
	l := &Loads{Clients: c}
	for i := range offlineClients {
		name := offlineClientName(i)
		c.startSubscriber(subscriberConfig{
			name: name, prefix: commandPrefix + name + "/", filter: "+/" + name + "/#", qos: byte(1 + i%2), version: byte(4 + i/2%2),
			offline: func() bool { return !l.resuming.Load() && c.sending.Err() == nil },
		})
	}
	l.retainValues()
	c.awaitSessions()
	c.startPublisher(publisherConfig{name: "commands", qos: 2, version: 5, topic: func(id history.ID) string {
		return fmt.Sprint(commandPrefix, offlineClientName(int(id.N)%offlineClients), "/", id.N%3)
	}})
	c.startPublisher(publisherConfig{name: history.LargeSender + "qos1", qos: 1, version: 5, remaining: &l.largeRemaining[0]})
	c.startPublisher(publisherConfig{name: history.LargeSender + "qos2", qos: 2, version: 4, remaining: &l.largeRemaining[1]})
	c.awaitSessions()
	return l
}

func offlineClientName(i int) string { return fmt.Sprint("offline-", i) }

// retainValues publishes the values that a RetainedStorm reads, and returns once every node has them.
func (l *Loads) retainValues() {
	l.t.Helper()
	client := mqtttest.Connect(l.t, l.nodes[0].MQTT, mqtttest.Options{ID: "values"})
	err := client.Stream(retainedValues, retainedValues, func(i int) packets.Packet { return mqtttest.Retained(fmt.Sprint(statePrefix, i), "value") })
	l.must(err)
	client.Disconnect()
	for _, n := range l.nodes {
		n.AwaitCommitted()
	}
}

// Start begins a load on n. LargeMessages and ResumeStorm go to all nodes, because their clients pick nodes at random.
// Large messages that are in flight at the stop are still resent until they are acknowledged.
func (l *Loads) Start(load Load, n *testcluster.Node, scale int) (stop func()) {
	ctx, cancel := context.WithCancel(l.sending)
	var clients sync.WaitGroup
	storm := func(count int, use func(*connection) error) {
		for i := range count {
			clients.Go(func() { l.connectRepeatedly(ctx, n, fmt.Sprint(load, "-", i), use) })
		}
	}
	switch load {
	case Flood:
		storm(1, func(conn *connection) error { return flood(conn, scale*floodMessages/stormConnections) })
	case RetainedStorm:
		storm(scale*retainedReaders, readValues)
	case ReconnectStorm:
		storm(scale*reconnecters, func(*connection) error { return nil })
	case LargeMessages:
		for i := range l.largeRemaining {
			l.largeRemaining[i].Add(int32(min(1+scale, maxBurst)))
		}
	case ResumeStorm:
		l.resuming.Store(true)
	}
	return func() {
		l.resuming.Store(false)
		cancel()
		clients.Wait()
	}
}

// connectRepeatedly connects until use has succeeded stormConnections times, or ctx ends.
func (l *Loads) connectRepeatedly(ctx context.Context, n *testcluster.Node, id string, use func(*connection) error) {
	for done := 0; done < stormConnections && ctx.Err() == nil; {
		switch err := l.connect(ctx, n, mqtttest.Options{ID: id, Version: 5}, stormTimeout, use); {
		case err == nil:
			done++
		case errors.Is(err, errProtocol):
			l.reportError(id, err)
			return
		default:
			wake.Sleep(ctx, 250*time.Millisecond)
		}
	}
}

// flood publishes at QoS 0, as fast as the node reads, to topics that nobody subscribes to.
func flood(conn *connection, messages int) error {
	for n := range messages {
		conn.Queue(mqtttest.AtQoS0(mqtttest.Message(fmt.Sprint("noise/", n%floodTopics, "/level"), "noise")))
	}
	conn.Queue(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Pingreq}})
	_, err := conn.expect(packets.Pingresp)
	return err
}

// readValues checks that a new subscription gets every retained value before a message that is published after it.
func readValues(conn *connection) error {
	conn.QueueWithID(mqtttest.SubscribePacket(mqtttest.Filter(statePrefix + "#")))
	end := mqtttest.Message(statePrefix+conn.clientID, mqtttest.Unique())
	conn.QueueWithID(end)
	values := map[string]bool{}
	for reachedEnd := false; !reachedEnd; {
		pk, err := conn.receive()
		if err != nil {
			return err
		}
		if pk.FixedHeader.Retain && strings.HasPrefix(pk.TopicName, statePrefix) {
			values[pk.TopicName] = true
		}
		reachedEnd = string(pk.Payload) == string(end.Payload)
	}
	if len(values) != retainedValues {
		return fmt.Errorf("%w: %s sent %d of %d retained values", errProtocol, conn.node, len(values), retainedValues)
	}
	return nil
}
