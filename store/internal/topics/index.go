package topics

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// Index is one topic's positions at one moment: its chunks, its lists in memory, and then its record's recent slots.
// Reading it needs no lock, but only one goroutine may do so.
type Index struct {
	topic   string
	pending [2][]schema.Slot
	record  *indexRecord
}

// indexRecord is read from the tables at its first use, unless the topic was open.
type indexRecord struct {
	newest  schema.Newest
	isKnown bool
}

// Index returns the topic's index, to be read with a view of the same moment.
func (t *Table) Index(topic string) Index {
	_, isLevel := schema.LevelNamed(topic) // A level has no record.
	index := Index{topic, [2][]schema.Slot{t.frozen.slotsOf(topic), t.active.slotsOf(topic)}, &indexRecord{isKnown: isLevel}}
	high := t.cache.highHash(topic)
	if o := t.open[high%maxOpen]; o.is(topic, high) {
		*index.record = indexRecord{o.record.Newest, true}
	}
	return index
}

func (x Index) newest(db schema.Reader) (*schema.Newest, error) {
	if x.record.isKnown {
		return &x.record.newest, nil
	}
	stored, err := schema.GetRecord(db, x.topic)
	*x.record = indexRecord{stored.Newest, err == nil}
	return &x.record.newest, err
}

// Topic returns the name of the topic.
func (x Index) Topic() string { return x.topic }

// Newest returns the position of the last message that was not late, or zero.
func (x Index) Newest(db schema.Reader) (ident.Position, error) {
	newest, err := x.newest(db)
	return newest.Position, err
}

// ScanBack visits the slots at or below through, last first, until visit returns false.
func (x Index) ScanBack(db schema.Reader, through ident.Position, visit func(schema.Slot) bool) error {
	more := through > 0
	visitRun := func(slots []schema.Slot) bool {
		end, _ := slices.BinarySearch(slots, schema.SlotOf(through+1, false))
		for i := end - 1; more && i >= 0; i-- {
			through = slots[i].Position() - 1
			more = visit(slots[i]) && through > 0
		}
		return more
	}
	newest, err := x.newest(db)
	if err != nil || !visitRun(newest.Recent()) || !visitRun(x.pending[1]) || !visitRun(x.pending[0]) {
		return err
	}
	return schema.ScanChunksBack(db, x.topic, through, visitRun)
}

// Scan visits the slots above after in position order, until visit returns false.
func (x Index) Scan(db schema.Reader, after ident.Position, visit func(schema.Slot) bool) error {
	more := true
	visitRun := func(slots []schema.Slot) bool {
		start, _ := slices.BinarySearch(slots, schema.SlotOf(after+1, false))
		for i := start; more && i < len(slots); i++ {
			after, more = slots[i].Position(), visit(slots[i])
		}
		return more
	}
	if err := schema.ScanChunks(db, x.topic, after, visitRun); err != nil {
		return err
	}
	if !visitRun(x.pending[0]) || !visitRun(x.pending[1]) {
		return nil
	}
	newest, err := x.newest(db)
	if err == nil {
		visitRun(newest.Recent())
	}
	return err
}
