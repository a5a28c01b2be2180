package schema

import (
	"fmt"
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// A topic's record is stored in up to two rows. At rules level 1, its Newest is in tableNewest and its retained value in
// tableValue. From level 2, a message on a quiet topic changes only one key:
//
//   - A record that has a value or a tombstone is stored whole in tableValue, and has no row in tableNewest.
//   - A record keeps the last few slots of its topic's index. They move to a chunk RecentSlots at a time.

// RecentSlots is one more than the most slots that a stored record has.
const RecentSlots = 8

// Record is what the store keeps for each topic. It has no pointers.
type Record struct {
	Newest Newest
	Value  state.Value
	// Joined means that Newest is stored in the row of the value, if there is one.
	Joined bool
}

// Newest is the part of a topic's record that every message updates.
type Newest struct {
	// Ref is the message with the highest version.
	state.Ref
	// Last is the position of the topic's last message, late or not.
	Last ident.Position

	recent      [RecentSlots]Slot
	recentCount int
}

// Recent returns the slots that follow the topic's chunks.
func (n *Newest) Recent() []Slot { return n.recent[:n.recentCount] }

// AddRecent adds a slot to Recent, which must have fewer than RecentSlots.
func (n *Newest) AddRecent(slot Slot) {
	n.recent[n.recentCount] = slot
	n.recentCount++
}

// ClearRecent empties Recent.
func (n *Newest) ClearRecent() { n.recent, n.recentCount = [RecentSlots]Slot{}, 0 }

// DropVoid zeroes the parts of the record that retention has made void.
func (rec *Record) DropVoid(r *state.Retention) {
	if r.IsVoid(rec.Newest.Last, rec.Newest.Stamp.Version) {
		rec.Newest = Newest{}
	}
	rec.Value = UnlessVoid(rec.Value, r)
}

// IsEmpty reports whether the record has nothing to store.
func (rec *Record) IsEmpty() bool { return rec.Newest.Last == 0 && rec.Value.Position == 0 }

// UnlessVoid returns v, or zero if it is a tombstone that retention has made void.
func UnlessVoid(v state.Value, r *state.Retention) state.Value {
	if v.Deleted && r.IsVoid(v.Position, v.Stamp.Version) {
		return state.Value{}
	}
	return v
}

// Rows is a record in its stored form. A row that does not exist is nil.
type Rows struct{ Newest, Value []byte }

// Rows encodes the record. It uses buffer if that is large enough.
func (rec *Record) Rows(buffer []byte) (rows Rows) {
	n, b := &rec.Newest, buffer[:0]
	if rec.Value.Position != 0 {
		joined := rec.Joined && n.Last != 0
		isNewest := joined && n.Ref == rec.Value.Ref
		b = appendRef(wire.AppendFlags(b, rec.Value.Deleted, joined, isNewest), rec.Value.Ref)
		switch {
		case isNewest:
			return Rows{Value: n.appendAfterRef(b)}
		case joined:
			return Rows{Value: n.appendAfterRef(appendRef(b, n.Ref))}
		}
		rows.Value, b = b, b[len(b):]
	}
	if n.Last != 0 {
		rows.Newest = n.appendAfterRef(appendRef(b, n.Ref))
	}
	return rows
}

// appendAfterRef appends the recent slots last first, each as its distance from the one after it.
func (n *Newest) appendAfterRef(b []byte) []byte {
	b = wire.AppendUint(b, n.Last-n.Position)
	for i, next := n.recentCount-1, SlotOf(n.Last, true); i >= 0; i-- {
		b, next = wire.AppendUint(b, next-n.recent[i]), n.recent[i]
	}
	return b
}

func (n *Newest) readAfterRef(r *wire.Reader) {
	n.Last = n.Position + wire.Uint[ident.Position](r)
	n.ClearRecent()
	for slot := SlotOf(n.Last, true); r.More() && n.recentCount < RecentSlots-1; {
		slot -= wire.Uint[Slot](r)
		n.AddRecent(slot)
	}
	slices.Reverse(n.Recent())
}

// Decode sets rec to the record that the rows hold, even if it is void.
func (rows Rows) Decode(topic string, rec *Record) error {
	*rec = Record{}
	var err error
	if rows.Value != nil {
		r := wire.NewReader(rows.Value)
		var isNewest bool
		r.Flags(&rec.Value.Deleted, &rec.Joined, &isNewest)
		rec.Value.Ref = readRef(r)
		if rec.Joined {
			rec.Newest.Ref = rec.Value.Ref
			if !isNewest {
				rec.Newest.Ref = readRef(r)
			}
			rec.Newest.readAfterRef(r)
		}
		err = r.Finish()
	}
	if rows.Newest != nil && err == nil {
		r := wire.NewReader(rows.Newest)
		rec.Newest.Ref = readRef(r)
		rec.Newest.readAfterRef(r)
		err = r.Finish()
	}
	if err != nil {
		return fmt.Errorf("the stored record of topic %q is unreadable: %w", topic, err)
	}
	return nil
}

// IsJoined reports whether the row of the value holds the whole record.
func (rows Rows) IsJoined() (joined bool) {
	var deleted, isNewest bool
	if rows.Value != nil {
		wire.NewReader(rows.Value).Flags(&deleted, &joined, &isNewest)
	}
	return joined
}

// GetRows reads a topic's rows.
func GetRows(db Reader, topic string) (rows Rows, err error) {
	if rows.Value, err = db.Get(textKey(tableValue, topic)); err == nil && !rows.IsJoined() {
		rows.Newest, err = db.Get(textKey(tableNewest, topic))
	}
	return rows, err
}

// GetRecord reads a topic's record, even if it is void.
func GetRecord(db Reader, topic string) (rec Record, _ error) {
	rows, err := GetRows(db, topic)
	if err == nil {
		err = rows.Decode(topic, &rec)
	}
	return rec, err
}

// RowSet says which of a topic's rows exist.
type RowSet struct{ newest, value bool }

// Set returns the rows that are not nil.
func (rows Rows) Set() RowSet { return RowSet{rows.Newest != nil, rows.Value != nil} }

// PutRows replaces a topic's rows, of which those in stored exist so far.
func PutRows(db Writer, topic string, rows Rows, stored RowSet) {
	put := func(table byte, row []byte, exists bool) {
		if row != nil {
			db.Set(textKey(table, topic), row)
		} else if exists {
			db.Delete(textKey(table, topic))
		}
	}
	put(tableNewest, rows.Newest, stored.newest)
	put(tableValue, rows.Value, stored.value)
}

// RowOf returns the topic of a stored key and its one row, unless the key is no part of a record.
func RowOf(key, value []byte) (topic []byte, row Rows, isRow bool) {
	switch key[0] {
	case tableNewest:
		return key[1:], Rows{Newest: value}, true
	case tableValue:
		return key[1:], Rows{Value: value}, true
	}
	return nil, Rows{}, false
}

// RowTables are the tables of the records. A topic that has a row in both comes up first with one that is not joined.
var RowTables = []byte{tableValue, tableNewest}

// GetValue reads a topic's retained value or tombstone. It returns zero for a tombstone that is void.
func GetValue(db Reader, r *state.Retention, topic string) (state.Value, error) {
	v, err := get(db, textKey(tableValue, topic), readValue)
	return UnlessVoid(v, r), err
}

// readValue skips the rest of a joined row.
func readValue(r *wire.Reader) (v state.Value) {
	var joined, isNewest bool
	r.Flags(&v.Deleted, &joined, &isNewest)
	v.Ref = readRef(r)
	if joined {
		r.Rest()
	}
	return v
}

// ScanValues visits the values of the topics that start with prefix and sort after after.
func ScanValues(db Reader, prefix, after string, visit func(topic string, v state.Value) bool) error {
	return scanByName(db, tableValue, prefix, after, readValue, visit)
}

// BoundedScanner can end a scan before a given key.
type BoundedScanner interface {
	ScanBelow(prefix, from, below []byte, visit func(key, value []byte) bool) error
}

// ScanTopics visits the topics that have a record, start with prefix and sort after after. It reads a batch of names from
// tableValue, and merges those of tableNewest up to the batch's last. It must not look further there, because joining
// records leaves long runs of deleted keys, which each batch would pass again.
func ScanTopics(db BoundedScanner, prefix, after string, visit func(topic string) bool) error {
	const firstBatch, largestBatch = 8, 256
	names := func(table byte, below []byte, visit func(topic string) bool) error {
		return db.ScanBelow(textKey(table, prefix), textKey(table, after+"\x00"), below,
			func(key, _ []byte) bool { return visit(string(key[1:])) })
	}
	for size, more := firstBatch, true; more; size = min(2*size, largestBatch) {
		var batch []string
		var below []byte // It stays nil for the last batch.
		err := names(tableValue, nil, func(topic string) bool {
			if batch = append(batch, topic); len(batch) == size {
				below = textKey(tableNewest, topic)
			}
			return below == nil
		})
		if err != nil {
			return err
		}
		visitFirstOfBatch := func() { after, more, batch = batch[0], visit(batch[0]), batch[1:] }
		err = names(tableNewest, below, func(topic string) bool {
			for more && len(batch) > 0 && batch[0] <= topic {
				visitFirstOfBatch()
			}
			if more && topic > after {
				more = visit(topic)
			}
			return more
		})
		for err == nil && more && len(batch) > 0 {
			visitFirstOfBatch()
		}
		if err != nil || below == nil {
			return err
		}
	}
	return nil
}
