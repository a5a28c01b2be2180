package demo

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"github.com/braidmq/braidmq/internal/platform/wake"
)

const (
	redialPause = 300 * time.Millisecond
	// homeEvery is how often a device that has moved looks whether its own node is back.
	homeEvery = 5 * time.Second
	// answerPatience outlasts an election.
	answerPatience = 10 * time.Second
	sessionSeconds = 24 * 60 * 60
)

// device is a plain MQTT client with a persistent session. If its node does not take it, it tries the next.
type device struct {
	name string
	// home is the index of its own node. One that is wired to that node tries no other.
	home  int
	wired bool
	// status, if set, is the topic on which it says that it is online, and its will that it is not.
	status    string
	subscribe *paho.Subscribe
	// It publishes what say returns at each tick.
	tick time.Duration
	say  func(tick int) []*paho.Publish
	// One that has a nap stays for one tick, and then sleeps for that long.
	nap time.Duration

	// node names where it is connected, and is nil while it is not.
	node  atomic.Pointer[string]
	last  string
	ticks int
}

func (d *device) run(ctx context.Context, nodes []NodeAddresses, s *story) {
	for at := d.home; ; {
		pause := redialPause
		switch d.visit(ctx, nodes[at], nodes[d.home], s) {
		case left:
			at, pause = d.home, d.nap
		case refused:
			if !d.wired {
				at = (at + 1) % len(nodes)
			}
		case dropped:
		}
		if !wake.Sleep(ctx, pause) {
			return
		}
	}
}

// ending is how a visit to a node ends.
type ending int

const (
	refused ending = iota
	dropped
	left
)

func (d *device) visit(ctx context.Context, at, home NodeAddresses, s *story) ending {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", at.MQTT)
	if err != nil {
		return refused
	}
	defer conn.Close()
	client := paho.NewClient(paho.ClientConfig{Conn: conn, PacketTimeout: answerPatience})
	connack, err := client.Connect(ctx, d.hello())
	if err != nil {
		return refused
	}
	ctx, cancel := context.WithCancel(ctx)
	go func() { // or a publish would wait out its patience on a dead connection
		defer cancel()
		<-client.Done()
	}()
	defer func() {
		d.node.Store(nil)
		_ = client.Disconnect(&paho.Disconnect{}) // fails if the connection has ended
		<-ctx.Done()
	}()
	if connack.SessionPresent && d.last != at.Node {
		s.tellf("%s moved from %s to %s, with its session.", d.name, d.last, at.Node)
	}
	d.last = at.Node
	d.node.Store(&at.Node)
	if d.subscribe != nil {
		if _, err := client.Subscribe(ctx, d.subscribe); err != nil {
			return dropped
		}
	}
	if d.status != "" && !publish(ctx, client, retained(d.status, "online")) {
		return dropped
	}
	// Ticks do not drift, so the gateways keep their turns.
	for looked := time.Now(); wake.NextTick(ctx, d.tick); d.ticks++ {
		if d.say != nil && !publish(ctx, client, d.say(d.ticks)...) {
			return dropped
		}
		if d.nap > 0 {
			return left
		}
		if at != home && time.Since(looked) > homeEvery {
			looked = time.Now()
			if isServing(ctx, home) {
				return left
			}
		}
	}
	return dropped
}

func (d *device) hello() *paho.Connect {
	hello := &paho.Connect{
		ClientID: d.name, KeepAlive: 30,
		Properties: &paho.ConnectProperties{SessionExpiryInterval: new(uint32(sessionSeconds)), RequestProblemInfo: true},
	}
	if d.status != "" {
		hello.WillMessage = &paho.WillMessage{Topic: d.status, Payload: []byte("offline"), QoS: 1, Retain: true}
	}
	return hello
}

func publish(ctx context.Context, client *paho.Client, messages ...*paho.Publish) bool {
	for _, m := range messages {
		if _, err := client.Publish(ctx, m); err != nil {
			return false
		}
	}
	return true
}
