package topics

import (
	"slices"

	"github.com/braidmq/braidmq/store/internal/schema"
)

const (
	// chunkSlots bounds what a reader decodes to find one position.
	chunkSlots = 1024
	// levelsPerPage is how many levels' lists are allocated together.
	levelsPerPage = 64
	// listBytes is about what a list takes besides its name and its slots.
	listBytes = 64
)

// pendingList is the slots that one topic or level has gained between two flushes. Readers share them, so they never change.
type pendingList struct{ slots []schema.Slot }

// pendingLists is all the lists between two flushes.
type pendingLists struct {
	topics map[string]*pendingList
	// levels is indexed by schema.Level. Each message needs several of them, and a map would be slower.
	levels [(schema.LevelCount + levelsPerPage - 1) / levelsPerPage]*[levelsPerPage]pendingList
	bytes  int
}

func newPendingLists() *pendingLists { return &pendingLists{topics: map[string]*pendingList{}} }

func (p *pendingLists) ofTopic(topic string) *pendingList {
	list := p.topics[topic]
	if list == nil {
		list = new(pendingList)
		p.topics[topic] = list
		p.bytes += listBytes + len(topic)
	}
	return list
}

func (p *pendingLists) ofLevel(level schema.Level) *pendingList {
	page := &p.levels[level/levelsPerPage]
	if *page == nil {
		*page = new([levelsPerPage]pendingList)
	}
	return &(*page)[level%levelsPerPage]
}

// slotsOf returns the slots of a topic, or of the level that has this name in the index.
func (p *pendingLists) slotsOf(name string) []schema.Slot {
	if level, isLevel := schema.LevelNamed(name); isLevel && p.levels[level/levelsPerPage] != nil {
		return p.ofLevel(level).slots
	}
	if list := p.topics[name]; list != nil {
		return list.slots
	}
	return nil
}

func (p *pendingLists) append(list *pendingList, slots ...schema.Slot) {
	const slotBytes = 8
	if cap(list.slots)-len(list.slots) < len(slots) {
		list.slots = slices.Grow(list.slots, max(len(list.slots), schema.RecentSlots))
	}
	list.slots = append(list.slots, slots...)
	p.bytes += slotBytes * len(slots)
}

func (p *pendingLists) write(set func(key, value []byte)) {
	writeList := func(name string, list *pendingList) {
		for chunk := range slices.Chunk(list.slots, chunkSlots) {
			set(schema.ChunkItem(name, chunk))
		}
	}
	for topic, list := range p.topics {
		writeList(topic, list)
	}
	for n, page := range &p.levels {
		for i := 0; page != nil && i < levelsPerPage; i++ {
			if len(page[i].slots) > 0 {
				writeList(schema.Level(n*levelsPerPage+i).Topic(), &page[i])
			}
		}
	}
}
