package entry

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// Progress reports how far a session's deliveries have got. Every message that the session was owed at or below Cursor
// is either acknowledged or in Inflight, so one acknowledgement never covers another message.
type Progress struct {
	Cursor ident.Position
	// LastID is the last packet id that was assigned. A resumed session goes on from it, so that a late acknowledgement
	// from the previous connection does not match a new delivery.
	LastID   ident.PacketID
	Inflight []Inflight
	// Scans has every unfinished scan, and those that have finished since the connection's previous Progress.
	Scans  []ScanProgress
	Groups []GroupProgress
	// ReplayTruncated means that retention has dropped part of a replay before it was sent. That counts as one lost message.
	ReplayTruncated bool
	ServedAhead     ServedAhead
	// Island is nil unless the connection is on an island.
	Island *Island
	// Rejoins marks the first Progress after an island has ended. It puts the connection back into its shared groups.
	Rejoins bool
}

func (*Progress) kind() kind { return kindProgress }

func (p *Progress) append(b []byte) []byte {
	b = wire.AppendFlags(b, p.ReplayTruncated, !p.ServedAhead.IsZero(), p.Island != nil, p.Rejoins)
	if !p.ServedAhead.IsZero() {
		b = p.ServedAhead.Append(b)
	}
	if p.Island != nil {
		b = wire.AppendFlags(wire.AppendUint(b, p.Island.Base), p.Island.Rebases)
	}
	b = wire.AppendUint(b, p.Cursor)
	b = wire.AppendUint(b, p.LastID)
	b = wire.AppendList(b, p.Inflight, Inflight.Append)
	b = wire.AppendList(b, p.Scans, func(s ScanProgress, b []byte) []byte {
		return s.Scan.Append(wire.AppendBytes(b, s.Pattern))
	})
	return wire.AppendList(b, p.Groups, GroupProgress.append)
}

func (p *Progress) read(r *wire.Reader) {
	var hasServed, hasIsland bool
	r.Flags(&p.ReplayTruncated, &hasServed, &hasIsland, &p.Rejoins)
	if hasServed {
		p.ServedAhead = ReadServedAhead(r)
	}
	if hasIsland {
		p.Island = &Island{Base: wire.Uint[ident.Position](r)}
		r.Flags(&p.Island.Rebases)
	}
	p.Cursor = wire.Uint[ident.Position](r)
	p.LastID = wire.Uint[ident.PacketID](r)
	p.Inflight = wire.List(r, ReadInflight)
	p.Scans = wire.List(r, func(r *wire.Reader) ScanProgress {
		return ScanProgress{Pattern: r.Text(), Scan: ReadScan(r)}
	})
	p.Groups = wire.List(r, readGroupProgress)
}

// Awaited is the packet that a delivery in flight needs from the client next.
type Awaited uint8

// These numbers are stored.
const (
	Puback  Awaited = 0
	Pubrec  Awaited = 1
	Pubcomp Awaited = 2
)

// Inflight is a delivery that has a packet id and is not complete.
type Inflight struct {
	Position ident.Position
	ID       ident.PacketID
	Awaits   Awaited
	// Retain, Subscriptions and Meta record how the PUBLISH was sent, so that a resend is the same.
	Retain        bool
	Subscriptions []SubscriptionID
	Meta          *Meta
}

// NeedsQuorum reports whether an island with this base cannot complete f: it has QoS 2, or the island lacks its message.
func (f Inflight) NeedsQuorum(base ident.Position) bool {
	return f.Awaits != Puback || f.Position > base
}

// Append appends the encoding of f.
func (f Inflight) Append(b []byte) []byte {
	b = wire.AppendFlags(b, f.Retain, f.Meta != nil)
	b = wire.AppendUint(b, f.ID)
	b = wire.AppendUint(b, f.Position)
	b = wire.AppendUint(b, f.Awaits)
	b = wire.AppendUints(b, f.Subscriptions)
	if f.Meta != nil {
		b = f.Meta.Token.Append(wire.AppendFlags(b, f.Meta.Replayed))
	}
	return b
}

// ReadInflight reverses Inflight.Append.
func ReadInflight(r *wire.Reader) Inflight {
	var f Inflight
	var hasMeta bool
	r.Flags(&f.Retain, &hasMeta)
	f.ID = wire.Uint[ident.PacketID](r)
	f.Position = wire.Uint[ident.Position](r)
	f.Awaits = wire.UpTo(r, Pubcomp)
	f.Subscriptions = wire.List(r, wire.Uint[SubscriptionID])
	if hasMeta {
		f.Meta = new(Meta)
		r.Flags(&f.Meta.Replayed)
		f.Meta.Token = token.Read(r)
	}
	return f
}

// GroupProgress is a member's progress in one shared group.
type GroupProgress struct {
	Pattern string
	// Stalled means that the member's client has stopped acknowledging, so its lanes should go to other members.
	Stalled bool
	// Draining renews the member's deadline: it has completed work that it had when it was asked to hand over lanes.
	Draining bool
	// Lanes may omit the lanes in which nothing was delivered or completed.
	Lanes []LaneProgress
}

// LaneProgress reports how far one lane has been delivered. Apply ignores it unless Grant is the lane's current grant.
type LaneProgress struct {
	Lane   ident.Lane
	Grant  ident.Grant
	Cursor ident.Position
	// Pending lists the messages at or below Cursor that the group is still owed.
	Pending []ident.Position
	// Bound lists the QoS 2 deliveries in Progress.Inflight that came from this lane. They now belong to the member's
	// session, unless they are also Pending: those were never sent, and go back to the group.
	Bound []ident.PacketID
	// Released gives up the lane, so that another member can get it.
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
