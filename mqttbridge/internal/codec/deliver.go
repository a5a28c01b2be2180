package codec

import (
	"encoding/binary"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// The sizes of two properties, with their identifiers.
const (
	expirySize = 1 + 4
	aliasSize  = 1 + 2
)

// Publish reports false, and appends nothing, if the packet is too large for the
// client. It copies the stored bytes as they are: this runs once per delivery.
func (w *Writer) Publish(b []byte, d session.Delivery) ([]byte, bool) {
	name := d.Message.Topic
	switch alias, known := w.aliases.choose(name); {
	case known:
		if b, ok := w.publish(b, &d, "", alias); ok {
			return b, true
		}
	case alias != 0:
		if b, ok := w.publish(b, &d, name, alias); ok {
			w.aliases.set(alias, name)
			return b, true
		}
	}
	// Either the topic has no alias, or the alias may be just what made the packet too large.
	return w.publish(b, &d, name, 0)
}

func (w *Writer) publish(b []byte, d *session.Delivery, name string, alias topicAlias) ([]byte, bool) {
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
		properties = propertiesSize(d, alias)
		remaining += varintSize(properties) + properties
	}
	if remaining > maxVarint || !w.fits(1+varintSize(remaining)+remaining) {
		return b, false
	}

	w.count++
	b = binary.AppendUvarint(append(b, first), uint64(remaining))
	b = append(binary.BigEndian.AppendUint16(b, uint16(len(name))), name...)
	if d.QoS > 0 {
		b = binary.BigEndian.AppendUint16(b, uint16(d.ID))
	}
	if w.Version == V5 {
		b = appendProperties(binary.AppendUvarint(b, uint64(properties)), alias, d)
	}
	if d.OmitsPayload {
		return b, true
	}
	return append(b, d.Message.Payload...), true
}

func propertiesSize(d *session.Delivery, alias topicAlias) int {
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

func appendProperties(b []byte, alias topicAlias, d *session.Delivery) []byte {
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
