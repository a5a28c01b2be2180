package workload

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/clustertest/internal/history"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// persistentClient is a client with a persistent session, which keeps reconnecting to random nodes.
type persistentClient struct {
	name    string
	version byte
	nodes   []*testcluster.Node
	random  random
	// setUp, if not nil, is called for a new session.
	setUp func(*connection) error
	// use works on a connection until that fails, or until ctx says that it is time to reconnect.
	use func(ctx context.Context, conn *connection) error
	// done is called before each connection, and reports whether the client has finished. It may block.
	done func() bool
}

// reconnectLoop registers the client's session, and returns the function that runs the client.
func (c *Clients) reconnectLoop(r persistentClient) func() {
	c.locked(func() { c.sessions[r.name] = false })
	return func() {
		for number := int32(1); !r.done() && wake.Sleep(c.running, r.random.upTo(100*time.Millisecond)); number++ {
			// Some connections give up on a silent node at once, and some outlast an election or the start of an island.
			timeout := time.Second + r.random.upTo(4*time.Second)
			options := mqtttest.Options{ID: r.name, Version: r.version, Persistent: true}
			err := c.connect(c.running, r.random.pick(r.nodes), options, timeout, func(conn *connection) error {
				conn.number = number
				return c.runConnection(r, conn)
			})
			if errors.Is(err, errProtocol) {
				c.reportError(r.name, err)
			}
		}
	}
}

// runConnection checks that the session has survived, and uses the connection for a random time.
func (c *Clients) runConnection(r persistentClient, conn *connection) error {
	var known bool
	c.locked(func() { known = c.sessions[r.name] })
	if known && !conn.Connack.SessionPresent {
		return fmt.Errorf("%w: %s has no session", errProtocol, conn.node)
	}
	if !known && r.setUp != nil {
		if err := r.setUp(conn); err != nil {
			return err
		}
	}
	c.locked(func() { c.sessions[r.name] = true })
	ctx, cancel := context.WithTimeout(c.running, r.random.upTo(8*time.Second))
	defer cancel()
	if err := r.use(ctx, conn); err != nil || r.random.IntN(2) == 0 {
		return err
	}
	return conn.disconnect()
}

// errProtocol marks behaviour of the broker that no fault excuses.
var errProtocol = errors.New("the broker broke the protocol")

type connection struct {
	*mqtttest.Client
	node, clientID string
	began          history.Time
	number         int32
	// readTimeout is how long the node may be silent.
	readTimeout time.Duration
	close       func()
}

// noCleanup keeps the test from holding the buffers of every connection until it ends.
type noCleanup struct{ testing.TB }

func (noCleanup) Cleanup(func()) {}

// connect dials, waits for the CONNACK, calls use, and closes the connection without a DISCONNECT.
func (c *Clients) connect(ctx context.Context, n *testcluster.Node, options mqtttest.Options, timeout time.Duration, use func(*connection) error) error {
	conn, err := c.dial(ctx, n, options, timeout)
	if err != nil {
		return err
	}
	defer conn.close()
	if conn.Connack, err = conn.expect(packets.Connack); err != nil {
		return err
	}
	return use(conn)
}

// dial returns a connection on which the CONNECT is queued. The caller must close it.
func (c *Clients) dial(ctx context.Context, n *testcluster.Node, options mqtttest.Options, timeout time.Duration) (*connection, error) {
	began := c.now()
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", n.MQTT)
	if err != nil {
		return nil, err
	}
	client := mqtttest.NewClient(noCleanup{c.t}, socket, options.Version)
	client.Queue(mqtttest.ConnectPacket(options))
	release := context.AfterFunc(ctx, client.Close)
	return &connection{Client: client, node: n.Name, clientID: options.ID, began: began, readTimeout: timeout, close: func() { release(); client.Close() }}, nil
}

// next reads a packet. A refusal or a DISCONNECT is an error, and is errProtocol unless a fault can explain its code.
func (conn *connection) next() (packets.Packet, error) {
	defer time.AfterFunc(conn.readTimeout, conn.Close).Stop()
	pk, err := conn.Read()
	kind := pk.FixedHeader.Type
	if err != nil || kind != packets.Disconnect && (kind != packets.Connack || pk.ReasonCode == 0) {
		return pk, err
	}
	switch pk.ReasonCode {
	// Even a takeover can be innocent: an earlier CONNECT, on which this client gave up, may be applied late.
	case packets.Err3ServerUnavailable.Code, packets.ErrServerUnavailable.Code, packets.ErrServerBusy.Code,
		packets.ErrServerShuttingDown.Code, packets.ErrSessionTakenOver.Code:
		return pk, fmt.Errorf("turned away with code %#x", pk.ReasonCode)
	}
	return pk, conn.unexpected(pk)
}

func (conn *connection) expect(kind byte) (packets.Packet, error) {
	pk, err := conn.next()
	if err == nil && pk.FixedHeader.Type != kind {
		err = conn.unexpected(pk)
	}
	return pk, err
}

// receive acknowledges and returns the next PUBLISH, and skips other packets.
func (conn *connection) receive() (pk packets.Packet, err error) {
	for err == nil && pk.FixedHeader.Type != packets.Publish {
		pk, err = conn.next()
	}
	if err == nil {
		conn.Ack(pk)
	}
	return pk, err
}

func (conn *connection) unexpected(pk packets.Packet) error {
	return fmt.Errorf("%w: %s sent %s %d with code %#x %q",
		errProtocol, conn.node, packets.PacketNames[pk.FixedHeader.Type], pk.PacketID, pk.ReasonCode, pk.Properties.ReasonString)
}

func (conn *connection) disconnect() error {
	conn.Queue(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Disconnect}})
	return conn.Flush()
}
