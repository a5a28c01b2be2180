package entry

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// Size is a number of stored bytes. It is estimated from the replicated state, so it is the same on every node.
type Size uint64

// CutPoint is a position after which retention can cut the log, with totals up to that position.
type CutPoint struct {
	Position ident.Position
	// Time is the commit time of the message at Position.
	Time ident.CommitTime
	// Size is the size of all messages up to Position, including those that are trimmed.
	Size Size
	// Version is at least as high as the version of each of those messages.
	Version ident.Version
}

// Append appends the encoding of c.
func (c CutPoint) Append(b []byte) []byte {
	b = wire.AppendUint(wire.AppendUint(b, c.Position), c.Time)
	return wire.AppendUint(wire.AppendUint(b, c.Size), c.Version)
}

// ReadCutPoint reverses CutPoint.Append.
func ReadCutPoint(r *wire.Reader) CutPoint {
	return CutPoint{
		Position: wire.Uint[ident.Position](r), Time: wire.Uint[ident.CommitTime](r),
		Size: wire.Uint[Size](r), Version: wire.Uint[ident.Version](r),
	}
}

// Floor raises the position below which no replay may start.
type Floor struct{ To CutPoint }

// Append implements Command.
func (f Floor) Append(b []byte) []byte { return f.To.Append(wire.AppendUint(b, kindFloor)) }

// SweepID is the random identifier of one Sweep.
type SweepID uint64

// Sweep copies out of the log the messages below the floor that are still needed. The leader commits its plan for a
// part of the log as a series of sweeps, and the last one trims that part.
type Sweep struct {
	// Apply ignores the sweep unless Follows is the ID of the last one that it applied. So a plan's sweeps apply in
	// order or not at all, and those of a deposed leader do nothing.
	Follows, ID SweepID
	// Values lists the retained values to carry over.
	Values []ident.Position
	Owed   []OwedMessages
	// Trimmed and Horizon are the new values for state.Retention. Only a plan's last sweep sets them.
	Trimmed CutPoint
	Horizon ident.Version
}

// Owner is a session or a shared group that is owed messages.
type Owner struct {
	IsGroup bool
	// Name is the session's client id or the group's pattern.
	Name string
}

// OwedMessages decides what happens to the messages that Owner is owed up to the position Through.
type OwedMessages struct {
	Owner   Owner
	Through ident.Position
	// Keep lists the messages to carry over.
	Keep []ident.Position
	// Lost counts the messages that are dropped, because they exceed the owner's quota or are unreadable.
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

func (o OwedMessages) append(b []byte) []byte {
	b = wire.AppendBytes(wire.AppendFlags(b, o.Owner.IsGroup), o.Owner.Name)
	return wire.AppendUint(wire.AppendUints(wire.AppendUint(b, o.Through), o.Keep), o.Lost)
}

func readOwedMessages(r *wire.Reader) OwedMessages {
	var o OwedMessages
	r.Flags(&o.Owner.IsGroup)
	o.Owner.Name, o.Through = r.Text(), wire.Uint[ident.Position](r)
	o.Keep, o.Lost = wire.List(r, wire.Uint[ident.Position]), wire.Uint[uint64](r)
	return o
}

// LossReported says that the client has been told of this many lost messages, so they need not be reported again.
type LossReported struct{ Lost uint64 }

func (*LossReported) kind() kind               { return kindLossReported }
func (l *LossReported) append(b []byte) []byte { return wire.AppendUint(b, l.Lost) }
func (l *LossReported) read(r *wire.Reader)    { l.Lost = wire.Uint[uint64](r) }
