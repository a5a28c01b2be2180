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
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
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

// AllLoads has each kind once.
var AllLoads = []Load{Flood, LargeMessages, RetainedStorm, ResumeStorm, ReconnectStorm}

// The sizes of the loads at scale 1. A load ends when it has done so much, if it is not stopped before.
const (
	floodMessages   = 10_000
	floodTopics     = 2000
	retainedValues  = 1200
	retainedReaders = 10
	reconnecters    = 40
	// stormVisits is how often each client of a storm connects.
	stormVisits = 3
	// sleepers does not grow with the scale.
	sleepers = 100
)

const (
	commandPrefix = "command/"
	statePrefix   = "state/"
	stormPatience = 5 * time.Second
)

// Loads overloads a cluster beside its ordinary clients.
type Loads struct {
	*Clients
	// largeDue is how many messages each publisher of large ones has yet to send.
	largeDue [2]atomic.Int32
	// resuming is set while the sleepers are to connect.
	resuming atomic.Bool
}

// PrepareLoads adds the clients and the retained values that the loads need. The cluster must be whole.
func (c *Clients) PrepareLoads() *Loads {
	c.t.Helper()
	l := &Loads{Clients: c}
	for i := range sleepers {
		name := sleeperName(i)
		c.subscribe(subscription{
			name: name, prefix: commandPrefix + name + "/", filter: "+/" + name + "/#", qos: byte(1 + i%2), version: byte(4 + i/2%2),
			asleep: func() bool { return !l.resuming.Load() && c.sending.Err() == nil },
		})
	}
	l.retainValues()
	c.awaitSessions()
	c.publish(publication{name: "commands", qos: 2, version: 5, topic: func(id history.ID) string {
		return fmt.Sprint(commandPrefix, sleeperName(int(id.N)%sleepers), "/", id.N%3)
	}})
	c.publish(publication{name: history.LargeSender + "qos1", qos: 1, version: 5, due: &l.largeDue[0]})
	c.publish(publication{name: history.LargeSender + "qos2", qos: 2, version: 4, due: &l.largeDue[1]})
	c.awaitSessions()
	return l
}

func sleeperName(i int) string { return fmt.Sprint("sleeper-", i) }

// retainValues returns once every node has them all. A read waits for all that its node has acknowledged.
func (l *Loads) retainValues() {
	l.t.Helper()
	client := mqtttest.Connect(l.t, l.nodes[0].MQTT, mqtttest.Options{ID: "values"})
	err := client.Stream(retainedValues, retainedValues, func(i int) packets.Packet { return mqtttest.Retained(fmt.Sprint(statePrefix, i), "value") })
	if err != nil {
		l.t.Fatal(err)
	}
	client.Disconnect()
	for _, n := range l.nodes {
		eventually.Check(l.t, func() error {
			_, err := api.Get[api.History](l.running, n.URL("/v1/history?topic=none"))
			return err
		})
	}
}

// Start begins a load on a node. The large messages and the resumes go to all nodes, since their clients roam.
// Large messages that are under way at the stop are still sent until they are acknowledged.
func (l *Loads) Start(load Load, n *testcluster.Node, scale int) (stop func()) {
	ctx, cancel := context.WithCancel(l.sending)
	var clients sync.WaitGroup
	storm := func(count int, visit func(conn *connection, id string) error) {
		for i := range count {
			clients.Go(func() { l.visitOften(ctx, n, fmt.Sprint(load, "-", i), visit) })
		}
	}
	switch load {
	case Flood:
		storm(1, func(conn *connection, _ string) error { return flood(conn, scale*floodMessages/stormVisits) })
	case RetainedStorm:
		storm(scale*retainedReaders, readValues)
	case ReconnectStorm:
		storm(scale*reconnecters, func(*connection, string) error { return nil })
	case LargeMessages:
		for i := range l.largeDue {
			l.largeDue[i].Add(int32(min(1+scale, maxBurst)))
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

// visitOften connects until stormVisits visits have gone well, and drops each connection without a DISCONNECT.
func (l *Loads) visitOften(ctx context.Context, n *testcluster.Node, id string, visit func(*connection, string) error) {
	once := func() error {
		conn, err := l.dial(n, mqtttest.Options{ID: id, Version: 5}, stormPatience)
		if err != nil {
			return err
		}
		defer conn.close()
		defer context.AfterFunc(ctx, conn.Close)()
		if _, err := conn.expect(packets.Connack); err != nil {
			return err
		}
		return visit(conn, id)
	}
	for visits := 0; visits < stormVisits && ctx.Err() == nil; {
		switch err := once(); {
		case err == nil:
			visits++
		case errors.Is(err, errBroken):
			l.complain(id, err)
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
func readValues(conn *connection, id string) error {
	conn.QueueWithID(mqtttest.SubscribePacket(mqtttest.Filter(statePrefix + "#")))
	end := mqtttest.Message(statePrefix+id, mqtttest.Unique())
	conn.QueueWithID(end)
	for values := map[string]bool{}; ; {
		pk, err := conn.next()
		if err != nil {
			return err
		}
		if pk.FixedHeader.Type != packets.Publish {
			continue
		}
		if conn.Ack(pk); pk.FixedHeader.Retain && strings.HasPrefix(pk.TopicName, statePrefix) {
			values[pk.TopicName] = true
		}
		if string(pk.Payload) != string(end.Payload) {
			continue
		}
		if len(values) != retainedValues {
			return fmt.Errorf("%w: %s sent %d of %d retained values", errBroken, conn.node, len(values), retainedValues)
		}
		return nil
	}
}
