package schema

import (
	"errors"
	"fmt"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// AppendMessageHeader appends the start of a segment record: what apply decided. The encoded entry follows it.
func AppendMessageHeader(b []byte, m *state.Message) []byte {
	b = wire.AppendFlags(b, m.Late, m.Superseded, m.Jumps != 0)
	b = wire.AppendUint(b, m.Time)
	if m.Jumps != 0 { // never below rules level 2
		b = wire.AppendUint(b, m.Jumps)
	}
	b = wire.AppendWord(b, m.Stamp.Origin)
	return wire.AppendUint(b, m.Replaces)
}

// DecodeMessage reads the segment record at p. The message aliases body.
func DecodeMessage(p ident.Position, body []byte) (*state.Message, error) {
	return DecodeNext(new(entry.Decoder), p, body)
}

// DecodeNext is like DecodeMessage, but reuses a decoder to save allocations.
func DecodeNext(decoder *entry.Decoder, p ident.Position, body []byte) (*state.Message, error) {
	m := &state.Message{Position: p}
	r := wire.NewReader(body)
	var hasJumps bool
	r.Flags(&m.Late, &m.Superseded, &hasJumps)
	m.Time = wire.Uint[ident.CommitTime](r)
	if hasJumps {
		m.Jumps = wire.Uint[uint64](r)
	}
	m.Stamp.Origin = wire.Word[ident.Incarnation](r)
	m.Replaces = wire.Uint[ident.Position](r)
	e, err := decoder.Decode(r.Rest(), m.Stamp.Origin)
	if err := errors.Join(r.Finish(), err); err != nil {
		return nil, fmt.Errorf("the message at position %d is unreadable: %w", p, err)
	}
	publish, ok := e.Op.(*entry.Publish)
	if !ok {
		return nil, fmt.Errorf("the entry at position %d is not a publish", p)
	}
	m.Publish, m.Client, m.Stamp.Version = *publish, e.Client, e.Version
	return m, nil
}
