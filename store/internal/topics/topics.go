// Package topics buffers each topic's newest ref and its index of positions between flushes, and likewise the list of
// each schema.Level. A message costs a map lookup and an append, and a flush writes one ref and one chunk for each
// topic that changed. A topic that was not written since the flush before last costs apply a read of Pebble.
// Apply writes through Table.Add, and queries read an Index.
package topics

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/kv"
	"github.com/braidmq/braidmq/store/internal/schema"
	"github.com/braidmq/braidmq/store/internal/unmatched"
)

// chunkSlots bounds what a reader decodes to find one position.
const chunkSlots = 1024

// pendingList is what one topic or level has gained between two flushes.
type pendingList struct {
	newest schema.Newest
	slots  []schema.Slot
	// levels are the lists of the topic's levels, which get its messages too.
	levels []*pendingList
}

// Table holds the buffered topics. It is not safe for concurrent use.
type Table struct {
	// Unmatched speeds up wildcard searches among the topics' names.
	Unmatched unmatched.Cache

	db *kv.DB
	// hasLevels means that messages are added to the lists of their levels too.
	hasLevels bool
	active    map[string]*pendingList
	// levels indexes the levels' lists in active, which saves building their names.
	levels map[schema.Level]*pendingList
	// previous is what the last flush wrote. It stays in memory as a cache.
	previous map[string]*pendingList
	bytes    int
}

// New returns a table over db.
func New(db *kv.DB) *Table {
	return &Table{db: db, active: map[string]*pendingList{}, levels: map[schema.Level]*pendingList{}}
}

// IndexLevels turns on the lists of levels. If the store has never had them, they start at position next.
func (t *Table) IndexLevels(next ident.Position) error {
	if t.hasLevels {
		return nil
	}
	first, err := schema.GetLevelListsStart(t.db)
	t.hasLevels = err == nil
	if t.hasLevels && first == 0 {
		schema.PutLevelListsStart(t.db, next)
	}
	return err
}

// Newest returns a topic's stored record of its newest message, even if retention has made that void.
func (t *Table) Newest(topic string) (schema.Newest, error) {
	if list := t.active[topic]; list != nil {
		return list.newest, nil
	}
	if list := t.previous[topic]; list != nil {
		return list.newest, nil
	}
	return schema.GetNewest(t.db, topic)
}

// Add indexes a message. It reports whether the message is late, and the position of the topic's previous one.
func (t *Table) Add(topic string, ref state.Ref, r *state.Retention) (late bool, previous ident.Position, err error) {
	list := t.active[topic]
	if list == nil {
		newest, err := t.Newest(topic)
		if err != nil {
			return false, 0, err
		}
		list = t.newList(topic)
		list.newest = newest
	}
	list.newest = list.newest.UnlessVoid(r)
	late, previous = ref.Stamp.Compare(list.newest.Stamp) < 0, list.newest.Last
	list.newest.Last = ref.Position
	if !late {
		list.newest.Ref = ref
	}
	if previous == 0 { // A new topic is written at once, so that a scan of the topics finds it.
		t.db.Set(schema.NewestItem(topic, list.newest))
		t.Unmatched.Add(topic, ref.Position)
	}
	if t.hasLevels && list.levels == nil {
		list.levels = t.levelsOf(topic)
	}
	slot := schema.SlotOf(ref.Position, late)
	list.slots = append(list.slots, slot)
	for _, level := range list.levels {
		level.slots = append(level.slots, slot)
	}
	t.bytes += 8 * (1 + len(list.levels))
	return late, previous, nil
}

func (t *Table) newList(topic string) *pendingList {
	list := new(pendingList)
	t.active[topic] = list
	t.bytes += 104 + len(topic)
	return list
}

func (t *Table) levelsOf(topic string) []*pendingList {
	const usual = 6
	levels := append(make([]*pendingList, 0, usual), t.level(schema.LaneLevel(state.TopicLane(topic))))
	for level := range schema.Levels(topic) {
		levels = append(levels, t.level(level))
	}
	return levels
}

func (t *Table) level(level schema.Level) *pendingList {
	list := t.levels[level]
	if list == nil {
		list = t.newList(level.Topic())
		t.levels[level] = list
	}
	return list
}

// Unflushed estimates the memory of the changes since the last Freeze.
func (t *Table) Unflushed() int { return t.bytes }

// Freeze returns a function that writes the changes so far, beside the table's use. Earlier changes must be on disk.
func (t *Table) Freeze() func(set func(key, value []byte)) {
	frozen := t.active
	t.previous, t.active, t.bytes = frozen, map[string]*pendingList{}, 0
	clear(t.levels)
	return func(set func(key, value []byte)) {
		for topic, list := range frozen {
			if list.newest.Last != 0 { // A level has no record.
				set(schema.NewestItem(topic, list.newest))
			}
			for chunk := range slices.Chunk(list.slots, chunkSlots) {
				set(schema.ChunkItem(topic, chunk))
			}
		}
	}
}

// Index is one topic's positions at one moment. Reading it needs no lock.
type Index struct {
	topic  string
	recent [2][]schema.Slot
	// newest is zero unless the topic is in memory.
	newest ident.Position
}

// Index returns the topic's index, to be read with a view of the same moment.
func (t *Table) Index(topic string) Index {
	index := Index{topic: topic}
	for i, lists := range [...]map[string]*pendingList{t.previous, t.active} {
		if list := lists[topic]; list != nil {
			index.recent[i], index.newest = list.slots, list.newest.Position
		}
	}
	return index
}

// Topic returns the name of the topic.
func (x Index) Topic() string { return x.topic }

// Newest returns the position of the last message that was not late, or zero.
func (x Index) Newest(db schema.Reader) (ident.Position, error) {
	if x.newest != 0 {
		return x.newest, nil
	}
	stored, err := schema.GetNewest(db, x.topic)
	return stored.Position, err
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
	if !visitRun(x.recent[1]) || !visitRun(x.recent[0]) {
		return nil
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
	for _, slots := range x.recent {
		visitRun(slots)
	}
	return nil
}
