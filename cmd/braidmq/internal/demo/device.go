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
	// homeCheckInterval is how often a device on another node checks whether its home node is back.
	homeCheckInterval = 5 * time.Second
	// packetTimeout is longer than an election takes.
	packetTimeout  = 10 * time.Second
	sessionSeconds = 24 * 60 * 60
)

// device is a plain MQTT client with a persistent session. If a node refuses it, it tries the next.
type device struct {
	name string
	// home is the index of the node that the device prefers. With homeOnly it tries no other.
	home     int
	homeOnly bool
	// statusTopic, if set, gets "online" when the device connects, and "offline" as its will.
	statusTopic string
	subscribe   *paho.Subscribe
	// The device publishes messages once every interval.
	interval time.Duration
	messages func(tick int) []*paho.Publish
	// If sleep is set, the device stays connected for one interval, and then disconnects for that long.
	sleep time.Duration

	// node is the name of the node that the device is connected to, or nil.
	node     atomic.Pointer[string]
	lastNode string
	ticks    int
}

func (d *device) run(ctx context.Context, nodes []NodeAddresses, events *eventLog) {
	for at := d.home; ; {
		pause := redialPause
		switch d.runConnection(ctx, nodes[at], nodes[d.home], events) {
		case leftByChoice:
			at, pause = d.home, d.sleep
		case refused:
			if !d.homeOnly {
				at = (at + 1) % len(nodes)
			}
		case dropped:
		}
		if !wake.Sleep(ctx, pause) {
			return
		}
	}
}

type connectionEnd int

const (
	refused connectionEnd = iota
	dropped
	leftByChoice
)

// runConnection publishes on one node until the connection fails or the device leaves.
func (d *device) runConnection(ctx context.Context, at, home NodeAddresses, events *eventLog) connectionEnd {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", at.MQTT)
	if err != nil {
		return refused
	}
	defer conn.Close()
	client := paho.NewClient(paho.ClientConfig{Conn: conn, PacketTimeout: packetTimeout})
	connack, err := client.Connect(ctx, d.connectPacket())
	if err != nil {
		return refused
	}
	ctx, cancel := context.WithCancel(ctx)
	go func() { // Without this, a publish on a dead connection would wait for packetTimeout.
		defer cancel()
		<-client.Done()
	}()
	defer func() {
		d.node.Store(nil)
		_ = client.Disconnect(&paho.Disconnect{}) // This fails if the connection has already ended.
		<-ctx.Done()
	}()
	if connack.SessionPresent && d.lastNode != at.Node {
		events.addf("%s moved from %s to %s, with its session.", d.name, d.lastNode, at.Node)
	}
	d.lastNode = at.Node
	d.node.Store(&at.Node)
	if d.subscribe != nil {
		if _, err := client.Subscribe(ctx, d.subscribe); err != nil {
			return dropped
		}
	}
	if d.statusTopic != "" && !publish(ctx, client, retained(d.statusTopic, "online")) {
		return dropped
	}
	// NextTick does not drift, which the gateways need in order to take turns.
	for lastCheck := time.Now(); wake.NextTick(ctx, d.interval); d.ticks++ {
		if d.messages != nil && !publish(ctx, client, d.messages(d.ticks)...) {
			return dropped
		}
		if d.sleep > 0 {
			return leftByChoice
		}
		if at != home && time.Since(lastCheck) > homeCheckInterval {
			lastCheck = time.Now()
			if isServing(ctx, home) {
				return leftByChoice
			}
		}
	}
	return dropped
}

func (d *device) connectPacket() *paho.Connect {
	connect := &paho.Connect{
		ClientID: d.name, KeepAlive: 30,
		Properties: &paho.ConnectProperties{SessionExpiryInterval: new(uint32(sessionSeconds)), RequestProblemInfo: true},
	}
	if d.statusTopic != "" {
		connect.WillMessage = &paho.WillMessage{Topic: d.statusTopic, Payload: []byte("offline"), QoS: 1, Retain: true}
	}
	return connect
}

func publish(ctx context.Context, client *paho.Client, messages ...*paho.Publish) bool {
	for _, m := range messages {
		if _, err := client.Publish(ctx, m); err != nil {
			return false
		}
	}
	return true
}
