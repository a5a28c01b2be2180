package client

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/eclipse/paho.golang/packets"

	"github.com/braidmq/braidmq/client/internal/link"
	"github.com/braidmq/braidmq/client/internal/writing"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// writerHandler turns packets into the events of a Writer's machine, and back.
type writerHandler struct{ *Writer }

// ConnectPacket uses a new client id each time. The producer fences the connection before, so there is
// no need to wait for its node to end it.
func (w writerHandler) ConnectPacket(ctx context.Context) (*packets.Connect, error) {
	w.attempts++
	return &packets.Connect{
		ClientID: fmt.Sprintf("braid-writer-%s-%d", w.instance, w.attempts), CleanStart: true,
		Properties: &packets.Properties{User: []packets.User{{Key: extension.Producer, Value: w.producer}, {Key: extension.Instance, Value: w.instance}}},
	}, w.driver.await(ctx, w.machine.WantsConnection)
}

func (w writerHandler) Connected(connack *packets.Connack) error {
	last := userProperty(connack.Properties, extension.LastSeq)
	if last == "" {
		return errNotBraid
	}
	return w.driver.handleEvent(func() {
		w.driver.connected = true
		w.machine.Connected(writing.Connack{
			Last:   writing.LastWrite{Number: ident.Number(parseNumber(last)), Instance: userProperty(connack.Properties, extension.LastInstance)},
			Window: int(*cmp.Or(connack.Properties.ReceiveMaximum, new(uint16(math.MaxUint16)))), MaxSize: packetLimit(connack),
		})
	})
}

func (w writerHandler) Receive(packet packets.Packet) error {
	ack, ok := packet.(*packets.Puback)
	if !ok {
		return fmt.Errorf("%w: it sent a Writer a %T", errNotBraid, packet)
	}
	if ack.ReasonCode == packets.PubackNotAuthorized {
		w.driver.update(func() {
			if m, ok := w.machine.Refused(ident.PacketID(ack.PacketID)); ok {
				ack.Properties.ReasonString = fmt.Sprintf("this client may not publish to %.200q", m.Topic)
			}
		})
	}
	return w.driver.handlePuback(ack, w.machine.Acknowledged)
}

func (w writerHandler) Outgoing() (outgoing []packets.Packet) {
	const perTurn = 256 // so that the lock is never held for long
	w.driver.mu.Lock()
	defer w.driver.mu.Unlock()
	if w.driver.disconnecting || w.machine.End() != nil {
		disconnect := &packets.Disconnect{Properties: new(packets.Properties)}
		if w.anonymous {
			disconnect.Properties.User = []packets.User{{Key: extension.Retire, Value: "true"}}
		}
		return append(outgoing, disconnect)
	}
	for len(outgoing) < perTurn {
		e, id, ok := w.machine.Next()
		if !ok {
			break
		}
		outgoing = append(outgoing, e.Message.publishPacket(id, e.Number))
	}
	return outgoing
}

func (w writerHandler) Disconnected(cause error) error {
	return w.driver.handleDisconnect(func() { w.machine.Disconnected(link.IsTakenOver(cause)) })
}
