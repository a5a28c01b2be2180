package schema

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// TimerKind says what a Timer names.
type TimerKind uint8

// These numbers are stored.
const (
	SessionTimer      TimerKind = 0
	GroupTimer        TimerKind = 1
	OriginTimer       TimerKind = 2
	ValueTimer        TimerKind = 3
	SessionHoldsTimer TimerKind = 4
	GroupHoldsTimer   TimerKind = 5
	ProducerTimer     TimerKind = 6
)

// Timer says that a session, a group or a producer has something due, and each has one at most.
// An origin's says that more of its connections are to end, and a value's that it
// expires while it is carried over. That of an owner's holds says that more are to be freed.
type Timer struct {
	Due    ident.RunTime
	Kind   TimerKind
	Origin ident.Incarnation
	// Name is the client, the pattern, the origin's next client, the topic, or the producer.
	Name string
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
