package codec

import (
	"encoding/binary"
	"iter"
	"strconv"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/protocol/extension"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// Publish appends a PUBLISH, and reports whether it fits. It runs for each delivery, so it does not use mochi.
func (w *Writer) Publish(b []byte, d session.Delivery) ([]byte, bool) {
	name := d.Message.Topic
	switch alias, known := w.chooseAlias(name); {
	case known:
		if b, ok := w.publish(b, &d, "", alias); ok {
			return b, true
		}
	case alias != 0:
		if b, ok := w.publish(b, &d, name, alias); ok {
			w.setAlias(alias, name)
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
	const expirySize, aliasSize = 1 + 4, 1 + 2 // Each starts with its identifier.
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

// AppendWithMetadata appends the properties of d's message, and those of braid-meta and of commits. It leaves out any of
// the latter that the publisher set, which could make a reader resume from the wrong place. token is empty if the
// delivery began without one.
func AppendWithMetadata(b []byte, d *session.Delivery, token, origin string) []byte {
	m := d.Message
	for p := range allProperties(m.Properties) {
		if !isMetadata(p.key, d.Serial != 0) {
			b = append(b, p.whole...)
		}
	}
	if token != "" {
		b = appendUser(b, extension.Token, token)
	}
	b = appendUser(appendUser(b, extension.Version, m.Stamp.String()), extension.Origin, origin)
	if m.Late {
		b = appendUser(b, extension.Late, "true")
	}
	if d.Meta != nil && d.Meta.Replayed {
		b = appendUser(b, extension.Replay, "true")
	}
	if d.Serial != 0 {
		b = appendUser(appendUser(b, extension.Delivery, decimal(d.Serial)), extension.Position, decimal(m.Position))
	}
	if d.Lane != nil {
		b = appendUser(b, extension.Lane, decimal(*d.Lane))
	}
	return b
}

func isMetadata(key []byte, commits bool) bool {
	switch string(key) {
	case extension.Token, extension.Version, extension.Origin, extension.Late, extension.Replay:
		return true
	case extension.Delivery, extension.Position, extension.Lane:
		return commits
	}
	return false
}

// UserValues lists the values that a message's properties have under a key.
func UserValues(properties []byte, key string) (values []string) {
	for p := range allProperties(properties) {
		if string(p.key) == key {
			values = append(values, string(p.value))
		}
	}
	return values
}

// property is one encoded property. It has a key and a value only if it is a user property.
type property struct{ whole, key, value []byte }

// allProperties yields a stored message's properties, which were checked when the message arrived.
func allProperties(properties []byte) iter.Seq[property] {
	return func(yield func(property) bool) {
		for list := (parser{rest: properties}); list.more(); {
			var p property
			start := list.rest
			switch id := list.uint8("a property"); {
			case id == packets.PropUser:
				p.key, p.value = list.binary("a key"), list.binary("a value")
			case int(id) < len(propertyRules):
				list.value(&propertyRules[id])
			default:
				return
			}
			p.whole = start[:len(start)-len(list.rest)]
			if !yield(p) {
				return
			}
		}
	}
}

func decimal[T ~uint8 | ~uint64](n T) string { return strconv.FormatUint(uint64(n), 10) }

func appendUser(b []byte, key, value string) []byte {
	b = append(b, packets.PropUser)
	for _, s := range [...]string{key, value} {
		b = append(binary.BigEndian.AppendUint16(b, uint16(len(s))), s...)
	}
	return b
}
