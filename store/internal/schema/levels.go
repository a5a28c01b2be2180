package schema

import (
	"hash/crc32"
	"iter"
	"strings"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// From rules level 2, a message is also indexed under each level of its topic, under its number of levels, and under
// its lane in an ordered group. A wildcard filter then needs only the messages that are in the lists of all its levels.

const (
	// indexedLevels is how many of a topic's first levels have lists.
	indexedLevels = 8
	// levelBuckets is how many lists the texts at one depth share, by their hash. It bounds the keys
	// that a flush adds. About one in levelBuckets of the other messages is a false candidate for a filter.
	levelBuckets = 1 << 14
)

// Level names one such list of positions.
type Level struct {
	// depth is indexedLevels for the lists by number of levels, and indexedLevels+1 for the lists by lane.
	depth  uint8
	bucket uint16
}

// Topic returns the name of the list in the index. No real topic has that name, because it contains a wildcard.
func (l Level) Topic() string {
	return string([]byte{'+', l.depth, byte(l.bucket >> 8), byte(l.bucket)})
}

// LaneLevel returns the list of the messages that belong to lane in an ordered group.
func LaneLevel(lane ident.Lane) Level { return Level{indexedLevels + 1, uint16(lane)} }

// Levels yields the lists that a topic's messages are in, but for its lane's. For a filter, it yields those that every
// matching message is in.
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
