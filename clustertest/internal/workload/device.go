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

const devicePatience = 4 * time.Second

// live runs one connection with a will after another: under one client id if the device returns.
func (c *Clients) live(name string, returns bool) {
	dice := c.newDice()
	c.send(name, func() {
		for n := int32(0); wake.Sleep(c.sending, dice.upTo(200*time.Millisecond)); n++ {
			life := history.Life{Will: history.ID{Sender: name, N: n}, Returns: returns}
			if err := c.liveOnce(&life, dice); errors.Is(err, errBroken) {
				c.complain(name, err)
			}
			if life.Began != 0 {
				c.note(func(h *history.History) { h.Lives = append(h.Lives, life) })
			}
		}
	})
}

// AwaitDeathAndDeparture waits until, among the connections that begin from now on, one has died
// and one has left in order. The checker needs both, and a short run may have had neither.
func (c *Clients) AwaitDeathAndDeparture() {
	since := c.now()
	c.await("the devices", func() error {
		var died, left bool
		c.note(func(h *history.History) {
			for _, life := range h.Lives {
				died = died || life.Began > since && life.Accepted && !life.Left
				left = left || life.Began > since && life.Confirmed != 0
			}
		})
		if !died || !left {
			return fmt.Errorf("a device has died: %t, and one has left: %t", died, left)
		}
		return nil
	})
}

func (c *Clients) liveOnce(life *history.Life, dice dice) error {
	node, own := dice.pick(c.nodes), fmt.Sprint(life.Will.Sender, "/", life.Will.N)
	will := mqtttest.Message(willPrefix+own, life.Will.String())
	options := mqtttest.Options{ID: own, Version: 5, Will: &will}
	if life.Returns {
		options.ID = life.Will.Sender
	}
	conn, err := c.dial(node, options, devicePatience)
	if err != nil {
		return err
	}
	defer conn.close()
	life.Node, life.Began = node.Name, conn.began
	defer func() { life.Ended = c.now() }()
	if _, err := conn.expect(packets.Connack); err != nil {
		return err
	}
	life.Accepted = true

	// Most lives are short, and some outlast a whole fault.
	span := 500 * time.Millisecond
	if dice.IntN(6) == 0 {
		span = 12 * time.Second
	}
	for end := c.now() + dice.upTo(span); c.now() < end && wake.Sleep(c.sending, min(end-c.now(), time.Second)); {
		conn.Queue(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Pingreq}})
		if _, err := conn.expect(packets.Pingresp); err != nil {
			return err
		}
	}
	if life.Left = dice.IntN(2) == 0; !life.Left {
		return nil
	}
	if err := conn.disconnect(); err != nil {
		return err
	}
	if _, err := conn.next(); !errors.Is(err, io.EOF) {
		return err
	}
	if err = c.witness(node, options.ID); err == nil {
		life.Confirmed = c.now()
	}
	return err
}

// witness returns once a quorum has what the node took from a client's last connection. A
// node ships in order, and a PUBREC waits for a quorum in either mode.
func (c *Clients) witness(node *testcluster.Node, id string) error {
	conn, err := c.dial(node, mqtttest.Options{ID: id, Version: 5}, devicePatience)
	if err != nil {
		return err
	}
	defer conn.close()
	if _, err := conn.expect(packets.Connack); err != nil {
		return err
	}
	conn.QueueWithID(mqtttest.AtQoS2(mqtttest.Message("witness", id)))
	_, err = conn.expect(packets.Pubrec)
	return err
}
