package conn

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
)

// read handles packets until the client leaves or errs. While the connection is
// ending it takes only what needs no answer: the client sends the rest again.
func (c *conn) read() error {
	for {
		pk, err := c.packets.Read()
		var code packets.Code
		switch {
		case err == nil:
		case errors.As(err, &code):
			return err
		case errors.Is(err, os.ErrDeadlineExceeded):
			return packets.ErrKeepAliveTimeout
		default:
			return fmt.Errorf("%w: %w", errClientLeft, err)
		}

		switch kind := pk.FixedHeader.Type; {
		case kind == packets.Disconnect:
			return c.leave(pk)
		case kind == packets.Publish && pk.FixedHeader.Qos == 0:
			err = c.publish(pk, nil)
		case kind == packets.Puback || c.ctx.Err() == nil:
			if err = c.desk.reserve(c.ctx); err == nil {
				err = c.pass(pk)
			}
		}
		if err != nil {
			c.end(err)
		}
	}
}

// pass starts a packet on its way to the writer.
func (c *conn) pass(pk *packets.Packet) error {
	id := ident.PacketID(pk.PacketID)
	switch pk.FixedHeader.Type {
	case packets.Publish:
		return c.publish(pk, func() { c.desk.leave(func(w *work) { w.kept = append(w.kept, id) }) })
	case packets.Puback:
		c.desk.leave(func(w *work) { w.received = append(w.received, id) })
	case packets.Pingreq:
		c.desk.leave(func(w *work) { w.pings++ })
	case packets.Subscribe:
		op, codes := subscribeOp(pk)
		c.desk.ask(request{id: id, codes: codes})
		return c.append(op, nil)
	case packets.Unsubscribe:
		op := new(entry.Unsubscribe)
		for _, f := range pk.Filters {
			op.Patterns = append(op.Patterns, f.Filter)
		}
		c.desk.ask(request{id: id})
		return c.append(op, nil)
	}
	return nil
}

func (c *conn) publish(pk *packets.Packet, acknowledge func()) error {
	return c.append(&entry.Publish{
		Topic:        pk.TopicName,
		QoS:          ident.QoS(pk.FixedHeader.Qos),
		Retain:       pk.FixedHeader.Retain,
		AwaitsQuorum: acknowledge != nil && !c.LocalAck,
		Properties:   codec.ForwardedProperties(pk),
		Payload:      pk.Payload,
	}, acknowledge)
}

// subscribeOp returns the filters that are granted, and the SUBACK's codes.
func subscribeOp(pk *packets.Packet) (*entry.Subscribe, []byte) {
	op, codes := new(entry.Subscribe), make([]byte, len(pk.Filters))
	for i, f := range pk.Filters {
		// Taken as plain filters, these two would be accepted and then hear nothing.
		switch {
		case strings.HasPrefix(f.Filter, "$share/"):
			codes[i] = packets.ErrSharedSubscriptionsNotSupported.Code
		case strings.HasPrefix(f.Filter, "$replay/"):
			codes[i] = packets.ErrImplementationSpecificError.Code
		default:
			codes[i] = min(f.Qos, codec.MaxQoS)
			op.Filters = append(op.Filters, entry.Filter{
				Pattern:           f.Filter,
				QoS:               ident.QoS(codes[i]),
				NoLocal:           f.NoLocal,
				RetainAsPublished: f.RetainAsPublished,
				RetainHandling:    entry.RetainHandling(f.RetainHandling),
				ID:                entry.SubscriptionID(f.Identifier),
			})
		}
	}
	return op, codes
}

func (c *conn) leave(pk *packets.Packet) error {
	if pk.Properties.SessionExpiryIntervalFlag {
		expiry := entry.Expiry(pk.Properties.SessionExpiryInterval)
		if c.expiry == entry.WithConnection && expiry != entry.WithConnection {
			return packets.ErrProtocolViolationZeroNonZeroExpiry
		}
		c.expiry = expiry
	}
	return errClientLeft
}
