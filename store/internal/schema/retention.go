package schema

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/wire"
)

func appendRetention(b []byte, r *state.Retention) []byte {
	b = r.Tail.Append(r.Floor.Append(r.Trimmed.Append(b)))
	b = wire.AppendWord(wire.AppendUint(b, r.FloorRaisedAt), r.Sweep)
	b = wire.AppendUint(wire.AppendUint(b, r.Horizon), r.Owed)
	return wire.AppendUint(wire.AppendUint(b, r.Values), r.Lost)
}

func readRetention(r *wire.Reader) state.Retention {
	return state.Retention{
		Trimmed: entry.ReadCutPoint(r), Floor: entry.ReadCutPoint(r), Tail: entry.ReadCutPoint(r),
		FloorRaisedAt: wire.Uint[ident.CommitTime](r), Sweep: wire.Word[entry.SweepID](r),
		Horizon: wire.Uint[ident.Version](r), Owed: wire.Uint[entry.Size](r),
		Values: wire.Uint[entry.Size](r), Lost: wire.Uint[uint64](r),
	}
}

func appendCarriedOver(b []byte, c state.CarriedOver) []byte {
	b = wire.AppendUint(wire.AppendUint(b, c.Through), c.Count)
	return wire.AppendUint(wire.AppendUint(wire.AppendUint(b, c.Size), c.Lost), c.ReleaseDue)
}

func readCarriedOver(r *wire.Reader) state.CarriedOver {
	return state.CarriedOver{
		Through: wire.Uint[ident.Position](r), Count: wire.Uint[uint64](r),
		Size: wire.Uint[entry.Size](r), Lost: wire.Uint[uint64](r), ReleaseDue: wire.Uint[ident.RunTime](r),
	}
}

func cutPointKey(t ident.CommitTime, p ident.Position) []byte {
	return wire.AppendWord(wire.AppendWord([]byte{tableCutPoint}, t), p)
}

// PutCutPoint writes a cut point.
func PutCutPoint(db Writer, c entry.CutPoint) { db.Set(cutPointKey(c.Time, c.Position), c.Append(nil)) }

// ScanCutPoints visits the cut points above after, in order.
func ScanCutPoints(db Reader, after entry.CutPoint, visit func(entry.CutPoint) bool) error {
	return scan(db.Scan, []byte{tableCutPoint}, cutPointKey(after.Time, after.Position+1), entry.ReadCutPoint,
		func(_ []byte, c entry.CutPoint) bool { return visit(c) })
}

// CutPointBefore returns the last cut point whose time is before t, or zero.
func CutPointBefore(db Reader, t ident.CommitTime) (last entry.CutPoint, err error) {
	err = scan(db.ScanBack, []byte{tableCutPoint}, cutPointKey(t, 0), entry.ReadCutPoint, func(_ []byte, c entry.CutPoint) bool {
		last = c
		return false
	})
	return last, err
}

// Carried records why a message is carried over. The message is deleted when no reason is left.
type Carried struct {
	// Size is the message's CarriedSize, or zero if it is not carried over.
	Size entry.Size
	// Holders counts the owners that have a Hold on it.
	Holders uint64
	// IsValue means that it is its topic's retained value. Expires, if not zero, is when that value expires.
	IsValue bool
	Expires ident.RunTime
}

func positionKey(table byte, p ident.Position) []byte { return wire.AppendWord([]byte{table}, p) }

// GetCarried reads what PutCarried wrote.
func GetCarried(db Reader, p ident.Position) (Carried, error) {
	return get(db, positionKey(tableCarried, p), func(r *wire.Reader) Carried {
		c := Carried{Size: wire.Uint[entry.Size](r), Holders: wire.Uint[uint64](r), Expires: wire.Uint[ident.RunTime](r)}
		r.Flags(&c.IsValue)
		return c
	})
}

// PutCarried writes c. If c has no holder and is no value, it deletes the carried-over message instead.
func PutCarried(db Writer, p ident.Position, c Carried) {
	if c.Holders == 0 && !c.IsValue {
		db.Delete(positionKey(tableCarried, p))
		db.Delete(positionKey(tableBody, p))
		return
	}
	b := wire.AppendUint(wire.AppendUint(wire.AppendUint(nil, c.Size), c.Holders), c.Expires)
	db.Set(positionKey(tableCarried, p), wire.AppendFlags(b, c.IsValue))
}

// PutBody stores the segment record of a message that is carried over.
func PutBody(db Writer, p ident.Position, body []byte) { db.Set(positionKey(tableBody, p), body) }

// GetBody reads the segment record of a carried-over message, or returns nil.
func GetBody(db Reader, p ident.Position) ([]byte, error) { return db.Get(positionKey(tableBody, p)) }

// CarriedSize estimates what a message takes on disk while it is carried over.
func CarriedSize(m *state.Message) entry.Size {
	return entry.Size(3*ruleset.KeyBytes + len(m.Topic) + len(m.Client) + len(m.Properties) + len(m.Payload))
}

// HoldSize estimates what each hold of an owner takes on disk.
func HoldSize(o entry.Owner) entry.Size { return entry.Size(ruleset.KeyBytes + len(o.Name)) }

// Hold records that a carried-over message is owed to one owner.
type Hold struct {
	Position ident.Position
	// Lane is the message's lane, if the owner is a group.
	Lane ident.Lane
}

func holdPrefix(o entry.Owner) []byte {
	return wire.AppendFlags(ownerKey(tableHold, o.Name), o.IsGroup)
}

// HasHold reports whether o has a hold on the message at p.
func HasHold(db Reader, o entry.Owner, p ident.Position) (bool, error) {
	return has(db, wire.AppendWord(holdPrefix(o), p))
}

// PutHold writes a hold.
func PutHold(db Writer, o entry.Owner, h Hold) {
	db.Set(wire.AppendWord(holdPrefix(o), h.Position), wire.AppendUint(wire.AppendUint(nil, h.Position), h.Lane))
}

// DeleteHold reverses PutHold.
func DeleteHold(db Writer, o entry.Owner, p ident.Position) {
	db.Delete(wire.AppendWord(holdPrefix(o), p))
}

// ScanHolds visits an owner's holds above after, in order.
func ScanHolds(db Reader, o entry.Owner, after ident.Position, visit func(Hold) bool) error {
	read := func(r *wire.Reader) Hold {
		return Hold{Position: wire.Uint[ident.Position](r), Lane: wire.Uint[ident.Lane](r)}
	}
	return scan(db.Scan, holdPrefix(o), wire.AppendWord(holdPrefix(o), after+1), read, func(_ []byte, h Hold) bool { return visit(h) })
}
