package schema

import (
	"hash/crc32"
	"iter"
	"strings"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// From rules level 2, a message is indexed under each level of its topic and under the number of its
// levels, besides under the topic itself. The messages that match a wildcard filter are then among
// those that are in the lists of all the levels that it spells out. A message is also indexed under
// the lane that its topic has in an ordered group.

const (
	// indexedLevels is how many of a topic's first levels have lists.
	indexedLevels = 8
	// levelBuckets is how many lists the texts at one depth share, by their hash. It bounds the keys
	// that a flush adds. About one in so many of the other messages is a false candidate for a filter.
	levelBuckets = 1 << 14
)

// Level names one list of positions: the topics that have some text at some depth, some number of levels, or some lane.
type Level struct {
	// depth is indexedLevels for the lists that go by the number of levels, and one more for those of lanes.
	depth  uint8
	bucket uint16
}

// Topic is the name that the list has in the index. No real topic has it, since it holds a wildcard.
func (l Level) Topic() string {
	return string([]byte{'+', l.depth, byte(l.bucket >> 8), byte(l.bucket)})
}

// LaneLevel is the list of the topics that have a lane in an ordered group.
func LaneLevel(lane ident.Lane) Level { return Level{indexedLevels + 1, uint16(lane)} }

// Levels yields the other lists that have a topic's messages. For a filter it yields those that have all its messages.
func Levels(name string) iter.Seq[Level] {
	return func(yield func(Level) bool) {
		depth := uint8(0)
		for text := range strings.SplitSeq(name, "/") {
			if text == "#" {
				return
			}
			if depth < indexedLevels && text != "+" {
				if !yield(Level{depth, uint16(crc32.Checksum([]byte(text), wire.Castagnoli) % levelBuckets)}) {
					return
				}
			}
			depth = min(depth+1, indexedLevels+1)
		}
		yield(Level{indexedLevels, uint16(depth)})
	}
}

// CountLists counts the lists of levels that have a topic's messages, with that of its lane.
func CountLists(topic string) int { return min(strings.Count(topic, "/")+1, indexedLevels) + 2 }

// GetFirstLevelled is the first position that the lists of levels have, or zero if they have not begun.
func GetFirstLevelled(db Reader) (ident.Position, error) {
	return get(db, []byte{tableLevels}, wire.Uint[ident.Position])
}

// PutFirstLevelled writes what GetFirstLevelled reads.
func PutFirstLevelled(db Writer, p ident.Position) {
	db.Set([]byte{tableLevels}, wire.AppendUint(nil, p))
}
