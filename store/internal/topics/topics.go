// Package topics keeps each topic's record and its index of positions, and likewise the list of each schema.Level.
//
// Apply works on the records of the topics that it has used last, which are open. Opening one takes its rows from a
// cache (cache.go), or else from the tables. The lists of positions gather in memory (lists.go), and a flush writes them as
// chunks. Apply writes through Table.Add, and queries read an Index (index.go).
package topics

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/kv"
	"github.com/braidmq/braidmq/store/internal/schema"
	"github.com/braidmq/braidmq/store/internal/unmatched"
)

// maxOpen is how many records can be open. Each topic has one place among them, by its hash.
const maxOpen = 2048

// openTopic is a record that may be ahead of its rows.
type openTopic struct {
	name   string
	hash   nameHash
	record schema.Record
	stored schema.RowSet
	// changed means that the record differs from its rows, and awaited that it is in Table.awaited.
	changed, awaited bool
	// list and levels are the pending lists of the topic and of its levels, once it has needed them.
	list   *pendingList
	levels []*pendingList
}

// Table holds the topics. It is not safe for concurrent use.
type Table struct {
	// Unmatched speeds up wildcard searches among the topics' names.
	Unmatched unmatched.Cache

	db    *kv.DB
	cache *rowCache
	// level2 means that records are written as rules level 2 has them, and that the levels have lists.
	level2 bool
	open   [maxOpen]*openTopic
	// awaited are the open topics whose rows EndCommit writes, because scans of the tables must find their change.
	awaited []*openTopic
	// buffer is reused for encoding rows.
	buffer [128]byte

	// active has the lists since the last Freeze, and frozen those before it, which may not be on disk yet.
	active, frozen *pendingLists
}

// New returns a table over db, whose cache may grow to about cacheBytes.
func New(db *kv.DB, cacheBytes int64) *Table {
	return &Table{db: db, cache: newRowCache(db, cacheBytes), active: newPendingLists(), frozen: newPendingLists()}
}

// UseLevel2 turns on the layout of rules level 2. If the store has never had lists of levels, they start at position next.
func (t *Table) UseLevel2(next ident.Position) error {
	if t.level2 {
		return nil
	}
	first, err := schema.GetLevelListsStart(t.db)
	t.level2 = err == nil
	if t.level2 && first == 0 {
		schema.PutLevelListsStart(t.db, next)
	}
	return err
}

func (o *openTopic) is(topic string, highHash uint64) bool {
	return o != nil && o.hash.high == highHash && o.name == topic
}

// openRecord returns a topic's open record, which is valid until the next call.
func (t *Table) openRecord(topic string) (*openTopic, error) {
	high := t.cache.highHash(topic)
	place := &t.open[high%maxOpen]
	o := *place
	switch {
	case o == nil:
		o = new(openTopic)
	case o.is(topic, high):
		return o, nil
	default:
		t.save(o)
	}
	*place = nil // It stays so if the record cannot be read.
	o.name, o.hash, o.list, o.levels = topic, t.cache.hash(topic, high), nil, o.levels[:0]
	rows, err := t.cache.get(topic, o.hash)
	if err == nil {
		err = rows.Decode(topic, &o.record)
	}
	if err != nil {
		return nil, err
	}
	*place, o.stored = o, rows.Set()
	return o, nil
}

// beginChange prepares a record for a change by apply. It drops what is void here and not in save, so that the stored
// bytes do not depend on when this node saves the record, or on what garbage it has deleted.
func (t *Table) beginChange(topic string, r *state.Retention) (*openTopic, error) {
	o, err := t.openRecord(topic)
	if err == nil {
		o.record.DropVoid(r)
		o.record.Joined, o.changed = t.level2, true
	}
	return o, err
}

func (t *Table) save(o *openTopic) {
	if o.changed {
		rows := o.record.Rows(t.buffer[:])
		schema.PutRows(t.db, o.name, rows, o.stored)
		t.cache.set(o.hash, rows)
		o.stored, o.changed = rows.Set(), false
	}
}

func (t *Table) saveWithCommit(o *openTopic) {
	if !o.awaited {
		t.awaited, o.awaited = append(t.awaited, o), true
	}
}

// EndCommit writes the rows of the new topics and of the changed values. Other changes wait for Freeze, since readers
// get them through an Index.
func (t *Table) EndCommit() {
	for _, o := range t.awaited {
		t.save(o)
		o.awaited = false
	}
	t.awaited = t.awaited[:0]
}

// Newest returns a topic's newest message, even if retention has made that void.
func (t *Table) Newest(topic string) (state.Ref, error) {
	o, err := t.openRecord(topic)
	if err != nil {
		return state.Ref{}, err
	}
	return o.record.Newest.Ref, nil
}

// Value returns a topic's retained value or tombstone, or zero for a tombstone that is void.
func (t *Table) Value(topic string, r *state.Retention) (state.Value, error) {
	o, err := t.openRecord(topic)
	if err != nil {
		return state.Value{}, err
	}
	return schema.UnlessVoid(o.record.Value, r), nil
}

// SetValue sets a topic's newest retained write. It does not store a tombstone that is void already, since garbage
// collection may have passed it.
func (t *Table) SetValue(topic string, v state.Value, r *state.Retention) error {
	o, err := t.beginChange(topic, r)
	if err == nil {
		o.record.Value = schema.UnlessVoid(v, r)
		t.saveWithCommit(o)
	}
	return err
}

// Add indexes a message. It reports whether the message is late, and the position of the topic's previous one.
func (t *Table) Add(topic string, ref state.Ref, r *state.Retention) (late bool, previous ident.Position, err error) {
	o, err := t.beginChange(topic, r)
	if err != nil {
		return false, 0, err
	}
	newest := &o.record.Newest
	late, previous = ref.Stamp.Compare(newest.Stamp) < 0, newest.Last
	newest.Last = ref.Position
	if !late {
		newest.Ref = ref
	}
	if previous == 0 {
		t.saveWithCommit(o)
		t.Unmatched.Add(topic, ref.Position)
	}
	slot := schema.SlotOf(ref.Position, late)
	newest.AddRecent(slot)
	if !t.level2 || len(newest.Recent()) == schema.RecentSlots {
		if o.list == nil {
			o.list = t.active.ofTopic(topic)
		}
		t.active.append(o.list, newest.Recent()...)
		newest.ClearRecent()
	}
	if t.level2 && len(o.levels) == 0 {
		o.levels = append(o.levels, t.active.ofLevel(schema.LaneLevel(state.TopicLane(topic))))
		for level := range schema.Levels(topic) {
			o.levels = append(o.levels, t.active.ofLevel(level))
		}
	}
	for _, level := range o.levels {
		t.active.append(level, slot)
	}
	return late, previous, nil
}

// Collect deletes those of a topic's rows that are garbage under r, which must have been flushed.
func (t *Table) Collect(topic string, r *state.Retention) error {
	o, err := t.openRecord(topic)
	if err != nil {
		return err
	}
	live := o.record
	live.DropVoid(r)
	// A joined row is part of the digest until all of it is void, so only apply may change it before then.
	if live != o.record && (live.IsEmpty() || !live.Joined) {
		o.record, o.changed = live, true
		t.save(o)
	}
	return nil
}

// Unflushed estimates the memory of the lists since the last Freeze.
func (t *Table) Unflushed() int { return t.active.bytes }

// Freeze writes the changed records to the tables, so it must come before their Freeze. It returns a function that writes
// the lists so far, beside the table's use. Earlier lists must be on disk.
func (t *Table) Freeze() func(set func(key, value []byte)) {
	for _, o := range &t.open {
		if o != nil {
			t.save(o)
			clear(o.levels[:cap(o.levels)])
			o.list, o.levels = nil, o.levels[:0]
		}
	}
	t.frozen, t.active = t.active, newPendingLists()
	return t.frozen.write
}
