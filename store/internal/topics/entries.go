package topics

import "math/bits"

const (
	// entryBytes is the size of an entry: one line of the processor's cache, so that a lookup waits for memory once.
	entryBytes = 64
	// shards is how many parts of an entryTable grow separately, so that no growth takes long.
	shards = 1024
)

// nameHash stands for a topic's name. Its seeds are random and never leave the process, so no client can choose two
// names that collide. Among a billion names, the chance that any two do is below 2^-46.
type nameHash struct {
	high       uint64
	low, shard uint32
}

// entry is a topic's only row, or a note that its rows must be read from the tables.
type entry struct {
	high uint64
	low  uint32
	// form is zero in an unused entry. Otherwise it is the row's length, with one of the form flags.
	form uint8
	row  [entryBytes - 13]byte
}

const (
	formLength = 1<<6 - 1
	formNewest = 1 << 6
	formValue  = 2 << 6
	formStored = 3 << 6
)

// entryTable is a hash table with linear probing. At a million entries Go's map waits for memory three or four times in
// a lookup, which makes it the largest cost of a message on a quiet topic.
type entryTable struct {
	shards [shards]shard
	// maxShardEntries is the size up to which a shard grows.
	maxShardEntries int
}

type shard struct {
	entries []entry
	used    int
}

func (s *shard) home(high uint64) int {
	i, _ := bits.Mul64(high, uint64(len(s.entries)))
	return int(i)
}

func (s *shard) after(i int) int {
	if i+1 == len(s.entries) {
		return 0
	}
	return i + 1
}

// find returns the index of the entry with this hash, or else of the unused one that it would take.
func (s *shard) find(high uint64, low uint32) int {
	i := s.home(high)
	for e := &s.entries[i]; e.form != 0 && (e.high != high || e.low != low); e = &s.entries[i] {
		i = s.after(i)
	}
	return i
}

// get returns the entry of hash, which is valid until the table changes, or nil.
func (t *entryTable) get(hash nameHash) *entry {
	if s := &t.shards[hash.shard]; s.used > 0 {
		if e := &s.entries[s.find(hash.high, hash.low)]; e.form != 0 {
			return e
		}
	}
	return nil
}

// set stores an entry, and reports whether it has dropped another to make room.
func (t *entryTable) set(hash nameHash, form uint8, row []byte) (dropped bool) {
	e := t.get(hash)
	if e == nil {
		s := &t.shards[hash.shard]
		// The shards start at different sizes, so that they do not all grow at the same time.
		size := min(max(len(s.entries)*3/2, 8+int(hash.shard%4)), t.maxShardEntries)
		switch {
		case 4*(s.used+1) <= 3*len(s.entries):
		case size > len(s.entries):
			s.resize(size)
		default:
			victim := s.home(hash.high)
			for s.entries[victim].form == 0 {
				victim = s.after(victim)
			}
			s.remove(victim)
			dropped = true
		}
		e = &s.entries[s.find(hash.high, hash.low)]
		s.used++
	}
	e.high, e.low, e.form = hash.high, hash.low, form|uint8(copy(e.row[:], row))
	return dropped
}

func (s *shard) resize(size int) {
	old := s.entries
	s.entries = make([]entry, size)
	for i := range old {
		if e := &old[i]; e.form != 0 {
			s.entries[s.find(e.high, e.low)] = *e
		}
	}
}

func (t *entryTable) delete(hash nameHash) {
	if s := &t.shards[hash.shard]; t.get(hash) != nil {
		s.remove(s.find(hash.high, hash.low))
	}
}

// remove inserts anew the entries that follow the removed one, since a search for them may have passed it.
func (s *shard) remove(i int) {
	s.entries[i].form = 0
	s.used--
	for i = s.after(i); s.entries[i].form != 0; i = s.after(i) {
		e := s.entries[i]
		s.entries[i].form = 0
		s.entries[s.find(e.high, e.low)] = e
	}
}
