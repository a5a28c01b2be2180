package entry

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// Size is a number of stored bytes, counted from the replicated state.
type Size uint64

// CutPoint is a place at which the log can be cut, with the totals up to there.
type CutPoint struct {
	Position ident.Position
	// Time is that of the message at Position.
	Time ident.CommitTime
	Size Size
	// Version is no lower than that of any message so far.
	Version ident.Version
}

// Append appends the encoding of m.
func (m CutPoint) Append(b []byte) []byte {
	b = wire.AppendUint(wire.AppendUint(b, m.Position), m.Time)
	return wire.AppendUint(wire.AppendUint(b, m.Size), m.Version)
}

// ReadCutPoint reverses Mark.Append.
func ReadCutPoint(r *wire.Reader) CutPoint {
	return CutPoint{
		Position: wire.Uint[ident.Position](r), Time: wire.Uint[ident.CommitTime](r),
		Size: wire.Uint[Size](r), Version: wire.Uint[ident.Version](r),
	}
}

// Floor raises the retention floor. No replay starts below it from then on, so
// what is still needed of that part can only become less.
type Floor struct{ To CutPoint }

// Append implements Command.
func (f Floor) Append(b []byte) []byte { return f.To.Append(wire.AppendUint(b, kindFloor)) }

// SweepID names one Sweep.
type SweepID uint64

// Sweep carries over what is still needed from below the floor, and gives up the rest.
type Sweep struct {
	// Follows must be the last sweep that was applied. A plan's sweeps thus count
	// either in order or not at all, whoever else has led meanwhile.
	Follows, ID SweepID
	// Values are retained values.
	Values []ident.Position
	Owed   []OwedMessages
	// Trimmed and Horizon are zero in all but a plan's last sweep.
	Trimmed CutPoint
	Horizon ident.Version
}

// Owner is a session or a shared group that is owed messages.
type Owner struct {
	IsGroup bool
	// Name is the client or the pattern.
	Name string
}

// OwedMessages settles what an owner is owed up to Through.
type OwedMessages struct {
	Owner   Owner
	Through ident.Position
	Keep    []ident.Position
	// Lost counts those that are past its quota.
	Lost uint64
}

// Append implements Command.
func (s Sweep) Append(b []byte) []byte {
	b = wire.AppendWord(wire.AppendWord(wire.AppendUint(b, kindSweep), s.Follows), s.ID)
	b = wire.AppendList(wire.AppendUints(b, s.Values), s.Owed, OwedMessages.append)
	return wire.AppendUint(s.Trimmed.Append(b), s.Horizon)
}

func readSweep(r *wire.Reader) Sweep {
	return Sweep{
		Follows: wire.Word[SweepID](r), ID: wire.Word[SweepID](r),
		Values: wire.List(r, wire.Uint[ident.Position]), Owed: wire.List(r, readOwedMessages),
		Trimmed: ReadCutPoint(r), Horizon: wire.Uint[ident.Version](r),
	}
}

func (c OwedMessages) append(b []byte) []byte {
	b = wire.AppendBytes(wire.AppendFlags(b, c.Owner.IsGroup), c.Owner.Name)
	return wire.AppendUint(wire.AppendUints(wire.AppendUint(b, c.Through), c.Keep), c.Lost)
}

func readOwedMessages(r *wire.Reader) OwedMessages {
	var c OwedMessages
	r.Flags(&c.Owner.IsGroup)
	c.Owner.Name, c.Through = r.Text(), wire.Uint[ident.Position](r)
	c.Keep, c.Lost = wire.List(r, wire.Uint[ident.Position]), wire.Uint[uint64](r)
	return c
}

// LossReported says that the client has heard of this many lost messages.
type LossReported struct{ Lost uint64 }

func (*LossReported) kind() kind               { return kindLossReported }
func (t *LossReported) append(b []byte) []byte { return wire.AppendUint(b, t.Lost) }
func (t *LossReported) read(r *wire.Reader)    { t.Lost = wire.Uint[uint64](r) }
