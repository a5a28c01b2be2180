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

// writerPeer turns packets into the events of a Writer's machine, and back.
type writerPeer struct{ *Writer }

// Hello uses a new client id each time. The producer fences the connection before, so there is
// no need to wait for its node to end it.
func (w writerPeer) Hello(ctx context.Context) (*packets.Connect, error) {
	w.attempts++
	return &packets.Connect{
		ClientID: fmt.Sprintf("braid-writer-%s-%d", w.instance, w.attempts), CleanStart: true,
		Properties: &packets.Properties{User: []packets.User{{Key: extension.Producer, Value: w.producer}, {Key: extension.Instance, Value: w.instance}}},
	}, w.runtime.await(ctx, w.machine.WantsConnection)
}

func (w writerPeer) Connected(connack *packets.Connack) error {
	last := property(connack.Properties, extension.LastSeq)
	if last == "" {
		return errNotBraid
	}
	return w.runtime.step(func() {
		w.runtime.connected = true
		w.machine.Connected(writing.Terms{
			Last:   writing.LastWrite{Number: ident.Number(number(last)), Instance: property(connack.Properties, extension.LastInstance)},
			Window: int(*cmp.Or(connack.Properties.ReceiveMaximum, new(uint16(math.MaxUint16)))), MaxSize: packetLimit(connack),
		})
	})
}

func (w writerPeer) Receive(packet packets.Packet) error {
	ack, ok := packet.(*packets.Puback)
	if !ok {
		return fmt.Errorf("%w: it sent a Writer a %T", errNotBraid, packet)
	}
	if ack.ReasonCode == packets.PubackNotAuthorized {
		w.runtime.change(func() {
			if m, ok := w.machine.Refused(ident.PacketID(ack.PacketID)); ok {
				ack.Properties.ReasonString = fmt.Sprintf("this client may not publish to %.200q", m.Topic)
			}
		})
	}
	return w.runtime.acknowledged(ack, w.machine.Acknowledged)
}

func (w writerPeer) Outgoing() (outgoing []packets.Packet) {
	const perTurn = 256 // so that the lock is never held for long
	w.runtime.mu.Lock()
	defer w.runtime.mu.Unlock()
	if w.runtime.leaving || w.machine.End() != nil {
		farewell := &packets.Disconnect{Properties: new(packets.Properties)}
		if w.anonymous {
			farewell.Properties.User = []packets.User{{Key: extension.Retire, Value: "true"}}
		}
		return append(outgoing, farewell)
	}
	for len(outgoing) < perTurn {
		e, id, ok := w.machine.Next()
		if !ok {
			break
		}
		outgoing = append(outgoing, e.Message.packet(id, e.Number))
	}
	return outgoing
}

func (w writerPeer) Disconnected(cause error) error {
	return w.runtime.disconnected(func() { w.machine.Disconnected(link.IsDisplaced(cause)) })
}
