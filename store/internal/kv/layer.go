package kv

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"sort"
	"sync"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

const (
	// leafKeys is the number of keys at which a leaf is split.
	leafKeys = 128
	// A value of over maxCopiedBytes is kept by reference.
	maxCopiedBytes = limits.KiB
	// blockBytes is the size at which a layer starts a new block, so that growing never copies much.
	blockBytes = 256 * limits.KiB
	// headerBytes is the size of a write's header: the offset of the key's previous write, the key's length, and
	// the value's length or, if negative, the complement of its index in layer.large.
	headerBytes = 8 + 4 + 4
)

// offset is where a write starts: blockBytes times the index of its block, plus its place in that. A later write has a higher offset.
type offset int64

const (
	noWrite offset = -1
	// allWrites is the limit of a reader that sees every write.
	allWrites offset = math.MaxInt64
)

// layer is an ordered map in memory that keeps every write. A reader that ignores the writes from some offset on thus
// sees the map as it was then, and nothing is copied for it. It has almost no pointers for the garbage collector to
// follow. One goroutine may write while others read.
type layer struct {
	mu sync.Mutex
	// blocks have the writes, each a header, a key and a value. Their bytes never change, so slices of them need no lock.
	blocks [][]byte
	large  [][]byte
	// leaves have the last write of each key, in the order of the keys. Only the first can be empty.
	leaves []leaf
	keys   int
	// liveBytes is the memory of the last write of each key, and deadBytes that of the others.
	liveBytes, deadBytes int
}

// leaf has the keys from lowest up to the lowest of the next leaf.
type leaf struct {
	lowest []byte
	// shared is the length of the prefix that all keys in that range have.
	shared int
	writes []sortable
}

// sortable is the offset of a write, below the three bytes of its key that follow the leaf's shared prefix. Those decide
// most comparisons, and reading the key itself would wait for memory.
type sortable uint64

const offsetBits = 40

func (s sortable) offset() offset { return offset(s & (1<<offsetBits - 1)) }

func (f *leaf) sortable(key []byte, at offset) sortable {
	var next [8]byte
	copy(next[:3], key[f.shared:])
	return sortable(binary.BigEndian.Uint64(next[:])) | sortable(at)
}

// place is a position among a layer's keys. Adding a key makes it invalid.
type place struct{ leaf, index int }

func newLayer() *layer { return &layer{blocks: make([][]byte, 1), leaves: make([]leaf, 1)} }

// end returns the limit that hides all later writes. Only the writer may call it.
func (l *layer) end() offset {
	last := len(l.blocks) - 1
	return offset(last)*blockBytes + offset(len(l.blocks[last]))
}

func (l *layer) writeAt(at offset) []byte { return l.blocks[at/blockBytes][at%blockBytes:] }

func (l *layer) keyAt(at offset) []byte {
	write := l.writeAt(at)
	end := headerBytes + int(binary.LittleEndian.Uint32(write[8:]))
	return write[headerBytes:end:end]
}

// valueAt returns nil for a deletion.
func (l *layer) valueAt(at offset) []byte {
	write := l.writeAt(at)
	start, length := headerBytes+int(binary.LittleEndian.Uint32(write[8:])), int(int32(binary.LittleEndian.Uint32(write[12:])))
	switch {
	case length < 0:
		return l.large[^length]
	case length == 0:
		return nil
	}
	return write[start : start+length : start+length]
}

// lastBelow goes back from the write at to the last write of the same key below limit, or noWrite.
func (l *layer) lastBelow(at, limit offset) offset {
	for at >= limit {
		at = offset(binary.LittleEndian.Uint64(l.writeAt(at)))
	}
	return at
}

// find returns where key is, or where it would be inserted.
func (l *layer) find(key []byte) (_ place, found bool) {
	n := sort.Search(len(l.leaves)-1, func(i int) bool { return bytes.Compare(l.leaves[i+1].lowest, key) > 0 })
	writes, least := l.leaves[n].writes, l.leaves[n].sortable(key, 0)
	i := sort.Search(len(writes), func(i int) bool {
		if writes[i]>>offsetBits != least>>offsetBits {
			return writes[i] > least
		}
		order := bytes.Compare(l.keyAt(writes[i].offset()), key)
		found = found || order == 0
		return order >= 0
	})
	return place{n, i}, found
}

// get returns the value of key's last write below limit, if it has one.
func (l *layer) get(key []byte, limit offset) (value []byte, written bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p, found := l.find(key); found {
		if at := l.lastBelow(l.leaves[p.leaf].writes[p.index].offset(), limit); at != noWrite {
			return l.valueAt(at), true
		}
	}
	return nil, false
}

// set writes a value, or a deletion if it is nil. It returns by how much liveBytes has grown.
func (l *layer) set(key, value []byte) (grown int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p, found := l.find(key)
	size := headerBytes + len(key) + len(value)
	if found {
		last := &l.leaves[p.leaf].writes[p.index]
		old := l.valueAt(last.offset())
		if bytes.Equal(old, value) {
			return 0
		}
		replaced := headerBytes + len(key) + len(old)
		*last = l.leaves[p.leaf].sortable(key, l.appendWrite(last.offset(), key, value))
		l.deadBytes += replaced
		grown = size - replaced
	} else {
		const leafBytesPerKey = 12
		l.insert(p, l.leaves[p.leaf].sortable(key, l.appendWrite(noWrite, key, value)))
		grown = size + leafBytesPerKey
	}
	l.liveBytes += grown
	return grown
}

func (l *layer) appendWrite(previous offset, key, value []byte) offset {
	at, length := l.end(), len(value)
	if length > maxCopiedBytes {
		length = ^len(l.large)
		l.large, value = append(l.large, value), nil
	}
	block := &l.blocks[len(l.blocks)-1]
	b := binary.LittleEndian.AppendUint64(*block, uint64(previous))
	b = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(b, uint32(len(key))), uint32(length))
	*block = append(append(b, key...), value...)
	if len(*block) >= blockBytes {
		// The spare capacity takes the write that goes past the end, unless its key is very long.
		l.blocks = append(l.blocks, make([]byte, 0, blockBytes+8*limits.KiB))
	}
	return at
}

func (l *layer) insert(p place, write sortable) {
	f := &l.leaves[p.leaf]
	f.writes = slices.Insert(f.writes, p.index, write)
	l.keys++
	if len(f.writes) < leafKeys {
		return
	}
	upper := leaf{shared: f.shared, writes: append(make([]sortable, 0, leafKeys), f.writes[leafKeys/2:]...)}
	upper.lowest = bytes.Clone(l.keyAt(upper.writes[0].offset()))
	f.writes = f.writes[:leafKeys/2]
	l.narrow(f, upper.lowest)
	if p.leaf+1 < len(l.leaves) {
		l.narrow(&upper, l.leaves[p.leaf+1].lowest)
	}
	l.leaves = slices.Insert(l.leaves, p.leaf+1, upper)
}

// narrow lengthens the shared prefix of a leaf whose range has shrunk, and now ends before end.
func (l *layer) narrow(f *leaf, end []byte) {
	before := f.shared
	for f.shared < min(len(f.lowest), len(end)) && f.lowest[f.shared] == end[f.shared] {
		f.shared++
	}
	for i := 0; f.shared > before && i < len(f.writes); i++ {
		at := f.writes[i].offset()
		f.writes[i] = f.sortable(l.keyAt(at), at)
	}
}

// isMostlyDead reports whether withoutDead would free enough to be worth its time. Only the writer may call it.
func (l *layer) isMostlyDead() bool { return l.deadBytes > max(l.liveBytes, 2*limits.MiB) }

// withoutDead returns a copy that has only the last write of each key. Only the writer may call it.
func (l *layer) withoutDead() *layer {
	live := &layer{blocks: make([][]byte, 1), leaves: slices.Clone(l.leaves), keys: l.keys, liveBytes: l.liveBytes}
	for n := range live.leaves {
		f := &live.leaves[n]
		f.writes = slices.Clone(f.writes)
		for i, write := range f.writes {
			key := l.keyAt(write.offset())
			f.writes[i] = f.sortable(key, live.appendWrite(noWrite, key, l.valueAt(write.offset())))
		}
	}
	return live
}

// span is the keys from from up to but not including end, and the direction in which to visit them.
type span struct {
	from, end []byte
	back      bool
}

// compare orders keys as they are visited.
func (s *span) compare(a, b []byte) int {
	if s.back {
		return bytes.Compare(b, a)
	}
	return bytes.Compare(a, b)
}

// cursor visits the keys of a span that a layer had below a limit, including the deleted ones.
type cursor struct {
	span
	layer *layer
	limit offset
	// key and value are those of the last step.
	key, value []byte
	done       bool
	// place is that of key, for as long as the layer has so many keys.
	place place
	keys  int
}

// next moves to the first key or the next one, or sets done.
func (c *cursor) next() {
	for seen := false; !seen && !c.done; {
		seen = c.step()
	}
}

// step moves on by one key, and reports whether that had been written below the limit.
func (c *cursor) step() (seen bool) {
	l := c.layer
	l.mu.Lock()
	defer l.mu.Unlock()
	p, isOnKey := c.place, c.key != nil
	switch {
	case !isOnKey && c.back:
		p, _ = l.find(c.end)
	case !isOnKey:
		p, _ = l.find(c.from)
	case c.keys != l.keys:
		p, _ = l.find(c.key)
	}
	if c.back {
		p.index--
	} else if isOnKey {
		p.index++
	}
	if p.index < 0 && p.leaf > 0 {
		p = place{p.leaf - 1, len(l.leaves[p.leaf-1].writes) - 1}
	} else if p.index == len(l.leaves[p.leaf].writes) {
		p = place{p.leaf + 1, 0}
	}
	if c.done = p.index < 0 || p.leaf == len(l.leaves); c.done {
		return false
	}
	at := l.leaves[p.leaf].writes[p.index].offset()
	c.key, c.place, c.keys = l.keyAt(at), p, l.keys
	c.done = c.back && bytes.Compare(c.key, c.from) < 0 || !c.back && bytes.Compare(c.key, c.end) >= 0
	if at = l.lastBelow(at, c.limit); at != noWrite {
		c.value = l.valueAt(at)
	}
	return at != noWrite
}

// layerPair visits the keys of two layers as one. Where both have a key, the newer layer wins.
type layerPair struct{ newer, older cursor }

// newLayerPair visits the writes of newer below limit, and all of older.
func newLayerPair(s span, newer *layer, limit offset, older *layer) layerPair {
	p := layerPair{cursor{span: s, layer: newer, limit: limit}, cursor{span: s, layer: older, limit: allWrites}}
	p.newer.next()
	p.older.next()
	return p
}

// next returns the next key and its value, which is nil for a deletion. The key is nil at the end.
func (p *layerPair) next() (key, value []byte) {
	first := &p.newer
	switch {
	case p.newer.done && p.older.done:
		return nil, nil
	case p.newer.done:
		first = &p.older
	case !p.older.done:
		if order := first.compare(p.older.key, p.newer.key); order < 0 {
			first = &p.older
		} else if order == 0 {
			p.older.next()
		}
	}
	key, value = first.key, first.value
	first.next()
	return key, value
}
