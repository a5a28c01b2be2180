package schema

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"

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
	// HoldCount counts the owners that have a Hold on it.
	HoldCount uint64
	// IsValue means that it is its topic's retained value. Expires, if not zero, is when that value expires.
	IsValue bool
	Expires ident.RunTime
}

func positionKey(table byte, p ident.Position) []byte { return wire.AppendWord([]byte{table}, p) }

// GetCarried reads what PutCarried wrote.
func GetCarried(db Reader, p ident.Position) (Carried, error) {
	return get(db, positionKey(tableCarried, p), func(r *wire.Reader) Carried {
		c := Carried{Size: wire.Uint[entry.Size](r), HoldCount: wire.Uint[uint64](r), Expires: wire.Uint[ident.RunTime](r)}
		r.Flags(&c.IsValue)
		return c
	})
}

// PutCarried writes c. If c has no holder and is no value, it deletes the carried-over message instead.
func PutCarried(db Writer, p ident.Position, c Carried) {
	if c.HoldCount == 0 && !c.IsValue {
		db.Delete(positionKey(tableCarried, p))
		db.Delete(positionKey(tableBody, p))
		return
	}
	b := wire.AppendUint(wire.AppendUint(wire.AppendUint(nil, c.Size), c.HoldCount), c.Expires)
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

// Trimming the log only changes a few numbers in Meta. The keys that this makes void stay on disk until each node
// deletes them in its own time. Apply, readers and the digest treat them as absent.

// GarbageTables are the tables whose keys can become void.
var GarbageTables = []byte{tableIndex, tableRef, tableCutPoint, tableNewest, tableValue, tablePublishedWill}

const (
	wordSize     = 8
	keysPerPause = 1024
)

// IsGarbage reports whether retention has made a stored key void.
func IsGarbage(key, value []byte, r *state.Retention) (bool, error) {
	if len(key) == 0 {
		return false, errors.New("a stored key is empty")
	}
	switch key[0] {
	case tableIndex, tableRef, tableCutPoint: // These keys end with the last position that they refer to.
		if len(key) <= wordSize {
			return false, fmt.Errorf("stored key %q is too short", key)
		}
		return ident.Position(binary.BigEndian.Uint64(key[len(key)-wordSize:])) <= r.Trimmed.Position, nil
	case tableNewest, tableValue:
		var rec Record
		topic, row, _ := RowOf(key, value)
		err := row.Decode(string(topic), &rec)
		rec.DropVoid(r)
		return err == nil && rec.IsEmpty(), err
	case tablePublishedWill:
		w, err := decode(key, value, readPublishedWill)
		return err == nil && w.isVoid(r), err
	}
	return false, nil
}

// Digest hashes every table, without the void keys. It hashes the positions in the index rather than its chunks,
// because where a chunk ends depends on when this node flushed. It calls pause now and then, and fails if that does.
func Digest(db Reader, pause func() error) (state.Digest, error) {
	meta, err := GetMeta(db)
	if err != nil {
		return state.Digest{}, err
	}
	hash, keys, lastPrefix := sha256.New(), 0, ""
	var buf []byte
	var failed error
	err = db.Scan(nil, nil, func(key, value []byte) bool {
		var void bool
		void, failed = IsGarbage(key, value, &meta.Retention)
		buf, keys = buf[:0], keys+1
		if failed == nil && keys%keysPerPause == 0 {
			failed = pause()
		}
		switch {
		case void || failed != nil:
		case key[0] != tableIndex:
			buf = wire.AppendBytes(wire.AppendBytes(buf, key), value)
		default:
			if prefix := key[:len(key)-wordSize]; string(prefix) != lastPrefix {
				lastPrefix, buf = string(prefix), wire.AppendBytes(buf, prefix)
			}
			var slots []Slot
			slots, failed = decode(key, value, readChunk)
			for _, slot := range slots {
				if slot.Position() > meta.Retention.Trimmed.Position {
					buf = wire.AppendWord(buf, slot)
				}
			}
		}
		hash.Write(buf)
		return failed == nil
	})
	return state.Digest{Head: meta.Head, Sum: [32]byte(hash.Sum(nil))}, errors.Join(err, failed)
}
