package workload

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/clustertest/internal/history"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

const deviceTimeout = 4 * time.Second

// startDevice makes one connection with a will after another. If reconnects is set, they all use the same client id.
func (c *Clients) startDevice(name string, reconnects bool) {
	random := c.newRandom()
	c.goSender(name, func() {
		for n := int32(0); c.pause(c.sending, random.upTo(200*time.Millisecond)); n++ {
			record := history.WillConnection{Will: history.ID{Sender: name, N: n}, Reconnects: reconnects}
			if err := c.runWillConnection(&record, random); errors.Is(err, errProtocol) {
				c.reportError(name, err)
			}
			if record.Began != 0 {
				addTo(c, &c.history.WillConnections, record)
			}
		}
	})
}

// runWillConnection connects, pings for a while, and then either drops the connection or sends a DISCONNECT.
func (c *Clients) runWillConnection(record *history.WillConnection, random random) error {
	node, own := random.pick(c.nodes), fmt.Sprint(record.Will.Sender, "/", record.Will.N)
	will := mqtttest.Message(willPrefix+own, record.Will.String())
	options := mqtttest.Options{ID: own, Version: 5, Will: &will}
	if record.Reconnects {
		options.ID = record.Will.Sender
	}
	conn, err := c.dial(c.running, node, options, deviceTimeout)
	if err != nil {
		return err
	}
	defer conn.close()
	record.Node, record.Began = node.Name, conn.began
	defer func() { record.Ended = c.now() }()
	if _, err := conn.expect(packets.Connack); err != nil {
		return err
	}
	record.Accepted = true

	// Most connections are short, and some outlast a whole fault.
	span := 500 * time.Millisecond
	if random.IntN(6) == 0 {
		span = 12 * time.Second
	}
	for end := c.now() + random.upTo(span); c.now() < end && wake.Sleep(c.sending, min(end-c.now(), time.Second)); {
		conn.Queue(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Pingreq}})
		if _, err := conn.expect(packets.Pingresp); err != nil {
			return err
		}
	}
	record.Disconnected = random.IntN(2) == 0
	if !record.Disconnected {
		return nil
	}
	if err := conn.disconnect(); err != nil {
		return err
	}
	if _, err := conn.next(); !errors.Is(err, io.EOF) {
		return err
	}
	if err = c.awaitQuorum(node, options.ID); err == nil {
		record.Confirmed = c.now()
	}
	return err
}

// awaitQuorum returns once a quorum has all that the node accepted from the client's last connection. It publishes at
// QoS 2, because a node ships in order and a PUBREC waits for a quorum under either --ack.
func (c *Clients) awaitQuorum(node *testcluster.Node, id string) error {
	return c.connect(c.running, node, mqtttest.Options{ID: id, Version: 5}, deviceTimeout, func(conn *connection) error {
		conn.QueueWithID(mqtttest.AtQoS2(mqtttest.Message("barrier", id)))
		_, err := conn.expect(packets.Pubrec)
		return err
	})
}

// AwaitDropAndDisconnect waits until one new connection with a will has been dropped, and another has sent a
// DISCONNECT. The check of the history needs both, and a short run may have had neither.
func (c *Clients) AwaitDropAndDisconnect() {
	since := c.now()
	c.await("the devices", c.underLock(func() error {
		var dropped, disconnected bool
		for _, record := range c.history.WillConnections {
			dropped = dropped || record.Began > since && record.Accepted && !record.Disconnected
			disconnected = disconnected || record.Began > since && record.Confirmed != 0
		}
		if !dropped || !disconnected {
			return fmt.Errorf("one has been dropped: %t, and one has disconnected: %t", dropped, disconnected)
		}
		return nil
	}))
}
