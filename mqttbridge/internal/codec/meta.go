package codec

import (
	"encoding/binary"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/state"
)

// The user properties that the broker puts on a delivery.
const (
	tokenKey   = "braid-token"
	versionKey = "braid-version"
	originKey  = "braid-origin"
	lateKey    = "braid-late"
	replayKey  = "braid-replay"
)

// Labelled is m with the properties that braid-meta asks for. Any of these that its
// publisher set are left out, or a reader could be made to resume from the wrong place.
func Labelled(m *state.Message, token, origin string, replayed bool) *state.Message {
	const roomForLabels = 256
	b := make([]byte, 0, len(m.Properties)+roomForLabels)
	for list := (cursor{rest: m.Properties}); list.more(); {
		start := list.rest
		id := list.uint8("a property")
		if int(id) >= len(propertyRules) {
			break // they were checked when they came
		}
		value := list
		if list.value(&propertyRules[id]); id != packets.PropUser || !isLabel(value.text("a key")) {
			b = append(b, start[:len(start)-len(list.rest)]...)
		}
	}
	b = appendUser(appendUser(appendUser(b, tokenKey, token), versionKey, m.Stamp.String()), originKey, origin)
	if m.Late {
		b = appendUser(b, lateKey, "true")
	}
	if replayed {
		b = appendUser(b, replayKey, "true")
	}
	labelled := *m
	labelled.Properties = b
	return &labelled
}

func isLabel(key []byte) bool {
	switch string(key) {
	case tokenKey, versionKey, originKey, lateKey, replayKey:
		return true
	}
	return false
}

func appendUser(b []byte, key, value string) []byte {
	b = append(b, packets.PropUser)
	for _, s := range [...]string{key, value} {
		b = append(binary.BigEndian.AppendUint16(b, uint16(len(s))), s...)
	}
	return b
}
