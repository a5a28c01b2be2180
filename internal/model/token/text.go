package token

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"slices"
	"strings"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// Errors of Parse.
var (
	ErrGarbled = errors.New("the token is garbled")
	ErrForeign = errors.New("the token is from another cluster")
	ErrScope   = errors.New("the token is from the middle of a replay of other filters")

	errContradicts = errors.New("the token's fields contradict each other")
)

const (
	// MaxLast bounds Token.Last, and so what it takes to find where such a replay starts.
	MaxLast Count = 1_000_000

	maxPosition ident.Position = math.MaxInt64
	// formatNumber is the first byte of a token's text before base64, so that other formats can be added.
	formatNumber uint8 = 1
	// maxText is well above the longest token.
	maxText = 256
)

var text = base64.RawURLEncoding.Strict()

// Scope is a hash of a set of filters.
type Scope uint32

// ScopeOf returns the Scope of filters. It ignores their order, and duplicates.
func ScopeOf(filters []string) Scope {
	var b []byte
	for _, filter := range slices.Compact(slices.Sorted(slices.Values(filters))) {
		b = wire.AppendBytes(b, filter)
	}
	return Scope(crc32.Checksum(b, wire.Castagnoli))
}

// Text returns the opaque, URL-safe form of t.
func (t Token) Text(generation ident.Generation) string {
	b := t.Append(wire.AppendWord(wire.AppendUint(make([]byte, 0, 64), formatNumber), generation))
	return text.EncodeToString(binary.BigEndian.AppendUint32(b, crc32.Checksum(b, wire.Castagnoli)))
}

// Parse reverses Text. It refuses a token from another generation, and a gap-aware one for other filters.
func Parse(s string, generation ident.Generation, filters []string) (Token, error) {
	switch t, from, err := decode(s); {
	case err != nil:
		return Token{}, err
	case from != generation:
		return Token{}, ErrForeign
	case t.IsGapAware() && t.Scope != ScopeOf(filters):
		return Token{}, ErrScope
	default:
		return t, nil
	}
}

// ParsePosition is Parse for a token that is only a position, as those of a shared group are.
func ParsePosition(s string) (ident.Generation, ident.Position, error) {
	t, from, err := decode(s)
	if err == nil && t != Plain(t.After) {
		err = errors.New("the token is not from a group's message")
	}
	return from, t.After, err
}

func decode(s string) (Token, ident.Generation, error) {
	if len(s) > maxText || strings.ContainsAny(s, "\r\n") { // The base64 decoder would ignore line breaks.
		return Token{}, 0, ErrGarbled
	}
	b, err := text.DecodeString(s)
	end := len(b) - crc32.Size
	if err != nil || end < 0 || binary.BigEndian.Uint32(b[end:]) != crc32.Checksum(b[:end], wire.Castagnoli) {
		return Token{}, 0, ErrGarbled
	}
	r := wire.NewReader(b[:end])
	known, from, t := wire.Uint[uint8](r) == formatNumber, wire.Word[ident.Generation](r), Read(r)
	if !known || r.Finish() != nil {
		return Token{}, 0, ErrGarbled
	}
	return t, from, nil
}
