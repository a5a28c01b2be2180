package schema

import (
	"bytes"
	"hash/crc32"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// PutRef records a late message. The others are in version order already, so a topic's history is its index merged with
// its refs. Refs are keys of their own, and so cost nothing to a reader of the newest message.
func PutRef(db Writer, topic string, ref state.Ref) {
	db.Set(appendRef(ownerKey(tableRef, topic), ref), present)
}

// ScanRefs visits the late messages of topic that follow after, in version order.
func ScanRefs(db Reader, topic string, after state.Ref, visit func(state.Ref) bool) error {
	prefix := ownerKey(tableRef, topic)
	return scanKeys(db.Scan, prefix, append(appendRef(slices.Clone(prefix), after), 0), readRef, visit)
}

// ScanRefsBack visits the late messages of topic that are not newer than version, newest first.
func ScanRefsBack(db Reader, topic string, version ident.Version, visit func(state.Ref) bool) error {
	prefix := ownerKey(tableRef, topic)
	last := state.Ref{Stamp: ident.Stamp{Version: version, Origin: math.MaxUint64}, Position: math.MaxUint64}
	return scanKeys(db.ScanBack, prefix, appendRef(slices.Clone(prefix), last), readRef, visit)
}

// Slot is a position in a topic's index, and whether its message was late. Slots sort as their positions do.
type Slot uint64

// SlotOf makes a Slot.
func SlotOf(p ident.Position, late bool) Slot {
	if late {
		return Slot(p)<<1 | 1
	}
	return Slot(p) << 1
}

// Position is where the message is.
func (s Slot) Position() ident.Position { return ident.Position(s >> 1) }

// Late reports whether the message was late.
func (s Slot) Late() bool { return s&1 != 0 }

// ChunkItem returns the key and value of a chunk: consecutive slots of a topic's index. The key has the chunk's last
// position, so one seek finds the chunk that holds any position.
func ChunkItem(topic string, slots []Slot) (key, value []byte) {
	var previous Slot
	value = make([]byte, 0, wordSize+3*len(slots))
	for _, slot := range slots {
		value, previous = wire.AppendUint(value, slot-previous), slot
	}
	return wire.AppendWord(ownerKey(tableIndex, topic), previous.Position()), value
}

func readChunk(r *wire.Reader) []Slot {
	var slots []Slot
	for slot := Slot(0); r.More(); {
		slot += wire.Uint[Slot](r)
		slots = append(slots, slot)
	}
	return slots
}

// ScanChunks visits the chunks of topic that have a position above after, in order.
func ScanChunks(db Reader, topic string, after ident.Position, visit func([]Slot) bool) error {
	prefix := ownerKey(tableIndex, topic)
	return scan(db.Scan, prefix, wire.AppendWord(slices.Clone(prefix), after+1), readChunk,
		func(_ []byte, slots []Slot) bool { return visit(slots) })
}

// ScanChunksBack visits the chunks of topic in reverse, starting with the one that holds the position through.
func ScanChunksBack(db Reader, topic string, through ident.Position, visit func([]Slot) bool) error {
	more := true
	err := ScanChunks(db, topic, through-1, func(slots []Slot) bool {
		more = visit(slots)
		return false
	})
	if err != nil || !more {
		return err
	}
	prefix := ownerKey(tableIndex, topic)
	return scan(db.ScanBack, prefix, wire.AppendWord(slices.Clone(prefix), through), readChunk,
		func(_ []byte, slots []Slot) bool { return visit(slots) })
}

// From rules level 2, a message is also indexed under each level of its topic, under its number of levels, and under
// its lane in an ordered group. A wildcard filter then needs only the messages that are in the lists of all its levels.

const (
	// indexedLevels is how many of a topic's first levels have lists.
	indexedLevels = 8
	// levelBuckets is how many lists the texts at one depth share, by their hash. It bounds the keys
	// that a flush adds. About one in levelBuckets of the other messages is a false candidate for a filter.
	levelBuckets = 1 << 14
)

// Level names one such list of positions, by a depth and a bucket. The depth is indexedLevels for the lists by number of
// levels, and indexedLevels+1 for the lists by lane.
type Level uint32

// LevelCount is above every Level.
const LevelCount = (indexedLevels + 2) * levelBuckets

func levelOf(depth uint8, bucket uint16) Level { return Level(depth)*levelBuckets + Level(bucket) }

// Topic returns the name of the list in the index. No real topic has that name, because it contains a wildcard.
func (l Level) Topic() string {
	depth, bucket := l/levelBuckets, l%levelBuckets
	return string([]byte{'+', byte(depth), byte(bucket >> 8), byte(bucket)})
}

// LevelNamed reverses Level.Topic.
func LevelNamed(name string) (_ Level, isLevel bool) {
	if len(name) != 4 || name[0] != '+' {
		return 0, false
	}
	l := levelOf(name[1], uint16(name[2])<<8|uint16(name[3]))
	return l, l < LevelCount
}

// LaneLevel returns the list of the messages that belong to lane in an ordered group.
func LaneLevel(lane ident.Lane) Level { return levelOf(indexedLevels+1, uint16(lane)) }

// Levels yields the lists that a topic's messages are in, but for its lane's. For a filter, it yields those that every
// matching message is in.
func Levels(name string) iter.Seq[Level] {
	return func(yield func(Level) bool) {
		depth := uint8(0)
		for text := range bytes.SplitSeq([]byte(name), []byte{'/'}) {
			if string(text) == "#" {
				return
			}
			if depth < indexedLevels && string(text) != "+" {
				if !yield(levelOf(depth, uint16(crc32.Checksum(text, wire.Castagnoli)%levelBuckets))) {
					return
				}
			}
			depth = min(depth+1, indexedLevels+1)
		}
		yield(levelOf(indexedLevels, uint16(depth)))
	}
}

// CountLists counts the lists that a topic's messages are in, including the list of its lane.
func CountLists(topic string) int { return min(strings.Count(topic, "/")+1, indexedLevels) + 2 }

// GetLevelListsStart reads the first position that the lists of levels cover, or zero if they have not begun.
func GetLevelListsStart(db Reader) (ident.Position, error) {
	return get(db, []byte{tableLevels}, wire.Uint[ident.Position])
}

// PutLevelListsStart writes the first position that the lists of levels cover.
func PutLevelListsStart(db Writer, p ident.Position) {
	db.Set([]byte{tableLevels}, wire.AppendUint(nil, p))
}
