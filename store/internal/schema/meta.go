package schema

import (
	"fmt"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// Meta is the state that belongs to no topic, origin or session.
type Meta struct {
	// Rules is the current rules level.
	Rules ident.RulesLevel
	Head  state.Head
	// Chain is a running hash of the checksums of all messages, so that the digest covers the log without reading it.
	Chain     uint64
	Retention state.Retention
	// LastCutPoint is the last cut point that was stored.
	LastCutPoint entry.CutPoint
	// Sessions counts the sessions, connected or not.
	Sessions uint64
}

// GetMeta reads the Meta, and refuses data from a newer release.
func GetMeta(db Reader) (Meta, error) {
	meta, err := get(db, []byte{tableMeta}, func(r *wire.Reader) Meta {
		if format := wire.Uint[uint32](r); format != Format {
			r.Fail(fmt.Errorf("the store has format %d and this release reads format %d: run a newer braidmq", format, Format))
		}
		return Meta{
			Rules: wire.Uint[ident.RulesLevel](r),
			Head: state.Head{
				Index:    wire.Uint[ident.Index](r),
				Position: wire.Uint[ident.Position](r),
				Time:     wire.Uint[ident.CommitTime](r),
				Version:  wire.Word[ident.Version](r),
			},
			Chain:        wire.Word[uint64](r),
			Retention:    readRetention(r),
			LastCutPoint: entry.ReadCutPoint(r),
			Sessions:     wire.Uint[uint64](r),
		}
	})
	if err == nil && meta.Rules > ruleset.Latest {
		err = fmt.Errorf("the store follows rules level %d and this release knows level %d: run a newer braidmq", meta.Rules, ruleset.Latest)
	}
	meta.Rules = max(meta.Rules, 1)
	return meta, err
}

// PutMeta writes the Meta.
func PutMeta(db Writer, m Meta) {
	b := wire.AppendUint(make([]byte, 0, 192), uint32(Format))
	b = wire.AppendUint(b, m.Rules)
	b = wire.AppendUint(b, m.Head.Index)
	b = wire.AppendUint(b, m.Head.Position)
	b = wire.AppendUint(b, m.Head.Time)
	b = wire.AppendWord(b, m.Head.Version)
	b = appendRetention(wire.AppendWord(b, m.Chain), &m.Retention)
	db.Set([]byte{tableMeta}, wire.AppendUint(m.LastCutPoint.Append(b), m.Sessions))
}
