package schema

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// TimerKind says what is due, and what a Timer's Name is.
type TimerKind uint8

// These numbers are stored.
const (
	SessionTimer      TimerKind = 0 // The will or the expiry of the client Name is due.
	GroupTimer        TimerKind = 1 // A lane of the group Name reaches its deadline.
	OriginTimer       TimerKind = 2 // More connections of Origin are to end, starting at the client Name.
	ValueTimer        TimerKind = 3 // The carried-over retained value of the topic Name expires.
	SessionHoldsTimer TimerKind = 4 // More holds of the client Name are to be released.
	GroupHoldsTimer   TimerKind = 5 // More holds of the group Name are to be released.
	ProducerTimer     TimerKind = 6 // The idle producer Name is forgotten.
)

// Timer is a row in the table of deadlines. Each session, group, producer or value has at most one of each kind.
type Timer struct {
	Due  ident.RunTime
	Kind TimerKind
	// Origin is set only for an OriginTimer.
	Origin ident.Incarnation
	Name   string
}

func (t Timer) key() []byte {
	b := wire.AppendUint(wire.AppendWord([]byte{tableTimer}, t.Due), t.Kind)
	return append(wire.AppendUint(b, t.Origin), t.Name...)
}

func readTimer(r *wire.Reader) Timer {
	return Timer{
		Due: wire.Word[ident.RunTime](r), Kind: wire.UpTo(r, ProducerTimer),
		Origin: wire.Uint[ident.Incarnation](r), Name: string(r.Rest()),
	}
}

// PutTimer sets a timer.
func PutTimer(db Writer, t Timer) { db.Set(t.key(), present) }

// DeleteTimer reverses PutTimer.
func DeleteTimer(db Writer, t Timer) { db.Delete(t.key()) }

// ScanTimers visits the timers that are not due before from, earliest first.
func ScanTimers(db Reader, from ident.RunTime, visit func(Timer) bool) error {
	return scanKeys(db.Scan, []byte{tableTimer}, Timer{Due: from}.key(), readTimer, visit)
}

// GetSkips reads the intervals of commit time that were skipped.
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

// PutSkips writes what GetSkips reads.
func PutSkips(db Writer, skips state.Skips) {
	db.Set([]byte{tableSkips}, wire.AppendList(nil, skips, func(s state.Skip, b []byte) []byte {
		b = wire.AppendUint(wire.AppendUint(b, s.From), s.To)
		return wire.AppendUint(wire.AppendUint(b, s.Total.Jumps), s.Total.Downtime)
	}))
}
