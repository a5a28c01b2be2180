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
	b = wire.AppendWord(wire.AppendUint(b, r.Raised), r.Sweep)
	b = wire.AppendUint(wire.AppendUint(b, r.Horizon), r.Owed)
	return wire.AppendUint(wire.AppendUint(b, r.Values), r.Lost)
}

func readRetention(r *wire.Reader) state.Retention {
	return state.Retention{
		Trimmed: entry.ReadCutPoint(r), Floor: entry.ReadCutPoint(r), Tail: entry.ReadCutPoint(r),
		Raised: wire.Uint[ident.CommitTime](r), Sweep: wire.Word[entry.SweepID](r),
		Horizon: wire.Uint[ident.Version](r), Owed: wire.Uint[entry.Size](r),
		Values: wire.Uint[entry.Size](r), Lost: wire.Uint[uint64](r),
	}
}

func appendCarriedOver(b []byte, c state.CarriedOver) []byte {
	b = wire.AppendUint(wire.AppendUint(b, c.Through), c.Count)
	return wire.AppendUint(wire.AppendUint(wire.AppendUint(b, c.Size), c.Lost), c.Releasing)
}

func readCarriedOver(r *wire.Reader) state.CarriedOver {
	return state.CarriedOver{
		Through: wire.Uint[ident.Position](r), Count: wire.Uint[uint64](r),
		Size: wire.Uint[entry.Size](r), Lost: wire.Uint[uint64](r), Releasing: wire.Uint[ident.RunTime](r),
	}
}

func cutPointKey(t ident.CommitTime, p ident.Position) []byte {
	return wire.AppendWord(wire.AppendWord([]byte{tableCutPoint}, t), p)
}

// PutCutPoint writes a mark.
func PutCutPoint(db Writer, m entry.CutPoint) { db.Set(cutPointKey(m.Time, m.Position), m.Append(nil)) }

// ScanMarks visits the marks above after, in order.
func ScanMarks(db Reader, after entry.CutPoint, visit func(entry.CutPoint) bool) error {
	return scan(db.Scan, []byte{tableCutPoint}, cutPointKey(after.Time, after.Position+1), entry.ReadCutPoint,
		func(_ []byte, m entry.CutPoint) bool { return visit(m) })
}

// MarkBefore is the last mark whose time is before t, or zero.
func MarkBefore(db Reader, t ident.CommitTime) (mark entry.CutPoint, err error) {
	err = scan(db.ScanBack, []byte{tableCutPoint}, cutPointKey(t, 0), entry.ReadCutPoint, func(_ []byte, m entry.CutPoint) bool {
		mark = m
		return false
	})
	return mark, err
}

// Carried says why a message is kept below the floor. It goes with the last reason.
type Carried struct {
	// Size is zero if the message is not carried.
	Size entry.Size
	// Holders counts the owners that are owed it.
	Holders uint64
	// IsValue means that it is its topic's value, until Expires if that is not zero.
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

// PutCarried writes c or, if that has no reason left, removes the message.
func PutCarried(db Writer, p ident.Position, c Carried) {
	if c.Holders == 0 && !c.IsValue {
		db.Delete(positionKey(tableCarried, p))
		db.Delete(positionKey(tableBody, p))
		return
	}
	b := wire.AppendUint(wire.AppendUint(wire.AppendUint(nil, c.Size), c.Holders), c.Expires)
	db.Set(positionKey(tableCarried, p), wire.AppendFlags(b, c.IsValue))
}

// PutBody keeps a segment record.
func PutBody(db Writer, p ident.Position, body []byte) { db.Set(positionKey(tableBody, p), body) }

// GetBody returns a carried segment record, or nil.
func GetBody(db Reader, p ident.Position) ([]byte, error) { return db.Get(positionKey(tableBody, p)) }

// CarriedSize is what a message counts for while it is carried.
func CarriedSize(m *state.Message) entry.Size {
	return entry.Size(3*ruleset.KeyBytes + len(m.Topic) + len(m.Client) + len(m.Properties) + len(m.Payload))
}

// HoldSize is what each owner's hold on a message adds.
func HoldSize(o entry.Owner) entry.Size { return entry.Size(ruleset.KeyBytes + len(o.Name)) }

// Hold is one message that is carried over for one owner.
type Hold struct {
	Position ident.Position
	// Lane is where it falls, if the owner is a group.
	Lane ident.Lane
}

func holdPrefix(o entry.Owner) []byte {
	return wire.AppendFlags(ownerKey(tableHold, o.Name), o.IsGroup)
}

// HasHold reports whether the message at p is carried over for o.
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
