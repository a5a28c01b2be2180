package entry

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// GroupProgress is a member's progress in one shared group.
type GroupProgress struct {
	Pattern string
	// Stalled asks that the member's work go to others while there are any.
	Stalled bool
	// Draining says that it has finished work which it had when it was asked to stop.
	Draining bool
	// Lanes may leave out those in which nothing was delivered or completed.
	Lanes []LaneProgress
}

// LaneProgress says how far a lane has been served. It counts only under the lane's
// current grant.
type LaneProgress struct {
	Lane   ident.Lane
	Grant  ident.Grant
	Cursor ident.Position
	// Pending are the messages at or below Cursor that are still the group's.
	Pending []ident.Position
	// Bound names the QoS 2 deliveries in Progress.Inflight that came from this
	// lane. One that is also Pending was never sent, and goes back to the group.
	Bound []ident.PacketID
	// Released hands the lane over.
	Released bool
}

func (g GroupProgress) append(b []byte) []byte {
	b = wire.AppendFlags(b, g.Stalled, g.Draining)
	b = wire.AppendBytes(b, g.Pattern)
	return wire.AppendList(b, g.Lanes, LaneProgress.append)
}

func readGroupProgress(r *wire.Reader) GroupProgress {
	var g GroupProgress
	r.Flags(&g.Stalled, &g.Draining)
	g.Pattern = r.Text()
	g.Lanes = wire.List(r, readLaneProgress)
	return g
}

func (l LaneProgress) append(b []byte) []byte {
	b = wire.AppendFlags(b, l.Released)
	b = wire.AppendUint(b, l.Lane)
	b = wire.AppendUint(b, l.Grant)
	b = wire.AppendUint(b, l.Cursor)
	b = wire.AppendUints(b, l.Pending)
	return wire.AppendUints(b, l.Bound)
}

func readLaneProgress(r *wire.Reader) LaneProgress {
	var l LaneProgress
	r.Flags(&l.Released)
	l.Lane = wire.Uint[ident.Lane](r)
	l.Grant = wire.Uint[ident.Grant](r)
	l.Cursor = wire.Uint[ident.Position](r)
	l.Pending = wire.List(r, wire.Uint[ident.Position])
	l.Bound = wire.List(r, wire.Uint[ident.PacketID])
	return l
}
