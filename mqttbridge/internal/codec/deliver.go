package codec

import (
	"encoding/binary"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// The sizes of two properties, with their identifiers.
const (
	expirySize = 1 + 4
	aliasSize  = 1 + 2
)

// Delivery is a message as one client is to get it.
type Delivery struct {
	Message *state.Message
	// ID is zero at QoS 0.
	ID            ident.PacketID
	QoS           ident.QoS
	Retain, Dup   bool
	Subscriptions []entry.SubscriptionID
	// Expiry is the time that the message has left. It is written if the message expires.
	Expiry entry.Expiry
	// Meta, if not nil, asks for a Message that is Labelled. Publish does not look at it.
	Meta *entry.Meta
	// Serial, and Lane in a shared group, are for a client that commits. They too ask for labels.
	Serial extension.Serial
	Lane   *ident.Lane
	// Apart leaves the payload, which ends the packet, for the caller to send. It must be set if that is omitted.
	Apart bool
}

// Publish reports false, and appends nothing, if the packet is too large for the
// client. It copies the stored bytes as they are: this runs once per delivery.
func (w *Writer) Publish(b []byte, d Delivery) ([]byte, bool) {
	name := d.Message.Topic
	if alias, known := w.aliases.choose(name); alias != 0 {
		if known {
			name = ""
		}
		if b, ok := w.publish(b, &d, name, alias); ok {
			if !known {
				w.aliases.set(alias, name)
			}
			return b, true
		}
		// The alias may be just what made it too large.
	}
	return w.publish(b, &d, d.Message.Topic, 0)
}

func (w *Writer) publish(b []byte, d *Delivery, name string, alias topicAlias) ([]byte, bool) {
	first := packets.Publish<<4 | byte(d.QoS)<<1
	remaining := 2 + len(name) + d.Message.PayloadSize()
	if d.Retain {
		first |= retainFlag
	}
	if d.QoS > 0 {
		remaining += 2
		if d.Dup {
			first |= dupFlag
		}
	}
	var properties int
	if w.Version == V5 {
		properties = d.propertiesSize(alias)
		remaining += varintSize(properties) + properties
	}
	if remaining > maxVarint || !w.fits(1+varintSize(remaining)+remaining) {
		return b, false
	}

	w.packets++
	b = binary.AppendUvarint(append(b, first), uint64(remaining))
	b = append(binary.BigEndian.AppendUint16(b, uint16(len(name))), name...)
	if d.QoS > 0 {
		b = binary.BigEndian.AppendUint16(b, uint16(d.ID))
	}
	if w.Version == V5 {
		b = d.appendProperties(binary.AppendUvarint(b, uint64(properties)), alias)
	}
	if d.Apart {
		return b, true
	}
	return append(b, d.Message.Payload...), true
}

func (d *Delivery) propertiesSize(alias topicAlias) int {
	size := len(d.Message.Properties)
	if d.Message.Expires {
		size += expirySize
	}
	if alias != 0 {
		size += aliasSize
	}
	for _, id := range d.Subscriptions {
		if id != 0 {
			size += 1 + varintSize(int(id))
		}
	}
	return size
}

func (d *Delivery) appendProperties(b []byte, alias topicAlias) []byte {
	b = append(b, d.Message.Properties...)
	if d.Message.Expires {
		b = binary.BigEndian.AppendUint32(append(b, packets.PropMessageExpiryInterval), uint32(d.Expiry))
	}
	if alias != 0 {
		b = binary.BigEndian.AppendUint16(append(b, packets.PropTopicAlias), uint16(alias))
	}
	for _, id := range d.Subscriptions {
		if id != 0 {
			b = binary.AppendUvarint(append(b, packets.PropSubscriptionIdentifier), uint64(id))
		}
	}
	return b
}
