package codec

import (
	"encoding/binary"
	"iter"
	"strconv"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/protocol/extension"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// WithMetadata is d's message with the properties that braid-meta asks for, and those that a commit
// goes by. Any of these that its publisher set are left out, or a reader could be made to resume
// from the wrong place. token is empty for a delivery that began without one.
func WithMetadata(d session.Delivery, token, origin string) *state.Message {
	const metadataBytes = 256
	m := d.Message
	b := make([]byte, 0, len(m.Properties)+metadataBytes)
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
	copied := *m
	copied.Properties = b
	return &copied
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

// property has a key and a value only if it is a user property.
type property struct{ whole, key, value []byte }

// allProperties yields a message's properties, which were checked when they came.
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
