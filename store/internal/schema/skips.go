package schema

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// GetSkips reads the stretches of commit time that did not count.
func GetSkips(db Reader) (state.Skips, error) {
	return get(db, []byte{tableSkips}, func(r *wire.Reader) state.Skips {
		return wire.List(r, func(r *wire.Reader) state.Skip {
			return state.Skip{
				From: wire.Uint[ident.CommitTime](r), To: wire.Uint[ident.CommitTime](r),
				Total: state.Skipped{Jumps: wire.Uint[uint64](r), Downtime: wire.Uint[uint64](r)},
			}
		})
	})
}

// PutSkips writes them.
func PutSkips(db Writer, skips state.Skips) {
	db.Set([]byte{tableSkips}, wire.AppendList(nil, skips, func(s state.Skip, b []byte) []byte {
		b = wire.AppendUint(wire.AppendUint(b, s.From), s.To)
		return wire.AppendUint(wire.AppendUint(b, s.Total.Jumps), s.Total.Downtime)
	}))
}
