// Package token turns resume points into opaque, URL-safe text that is valid on
// every node of one cluster.
package token

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/internal/wire"
)

// Errors of ParseHistory.
var (
	ErrGarbled = errors.New("the token is garbled")
	ErrForeign = errors.New("the token is from another cluster")
)

// formHistory leads the bytes, so that other forms can stand beside it.
const formHistory uint8 = 1

// History is the token for a place in one topic's history.
func History(generation ident.Generation, topic string, p state.HistoryPoint) string {
	b := wire.AppendWord(wire.AppendUint(nil, formHistory), generation)
	for _, position := range []ident.Position{p.Through, p.InOrder, p.Late} {
		b = wire.AppendUint(b, position)
	}
	return base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(b, checksum(b, topic)))
}

// ParseHistory reverses History.
func ParseHistory(text string, generation ident.Generation, topic string) (state.HistoryPoint, error) {
	b, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || len(b) < crc32.Size {
		return state.HistoryPoint{}, ErrGarbled
	}
	b, sum := b[:len(b)-crc32.Size], binary.BigEndian.Uint32(b[len(b)-crc32.Size:])
	if sum != checksum(b, topic) {
		return state.HistoryPoint{}, fmt.Errorf("%w, or is for another topic", ErrGarbled)
	}
	r := wire.NewReader(b)
	form, from := wire.Uint[uint8](r), wire.Word[ident.Generation](r)
	p := state.HistoryPoint{
		Through: wire.Uint[ident.Position](r),
		InOrder: wire.Uint[ident.Position](r),
		Late:    wire.Uint[ident.Position](r),
	}
	switch {
	case form != formHistory || r.Finish() != nil:
		return state.HistoryPoint{}, ErrGarbled
	case from != generation:
		return state.HistoryPoint{}, ErrForeign
	}
	return p, nil
}

func checksum(b []byte, topic string) uint32 {
	return crc32.Update(crc32.Checksum(b, wire.Castagnoli), wire.Castagnoli, []byte(topic))
}
