package kv

import (
	"bytes"
	"cmp"
	"errors"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

// Reader reads the layers and Pebble as one.
type Reader struct {
	active, frozen *layer
	base           pebble.Reader
	dir            string
	// burst is nil in a View.
	burst *burst
}

// View is a Reader that later writes do not change. One goroutine may read it while another uses the DB.
type View struct{ Reader }

// View returns the present state, without copying it. The caller closes it.
func (db *DB) View() View {
	return View{Reader{active: db.active.Clone(), frozen: db.frozen, base: db.pebble.NewSnapshot(), dir: db.dir}}
}

// Flushed returns the state as of the last flush. It may run beside any method but Close.
func (db *DB) Flushed() View {
	return View{Reader{active: newLayer(), frozen: newLayer(), base: db.pebble.NewSnapshot(), dir: db.dir}}
}

// Close releases the view.
func (v View) Close() {
	_ = v.base.Close() // Closing a snapshot cannot fail.
}

// Get returns the value of key, or nil. The caller must not change it.
func (r Reader) Get(key []byte) ([]byte, error) {
	probe := item{key: string(key)}
	for _, l := range [...]*layer{r.active, r.frozen} {
		if it, ok := l.Get(probe); ok {
			return it.value, nil
		}
	}
	if r.burst != nil && r.burst.on {
		value, err := r.burst.get(r.base, key)
		return value, readError(r.dir, err)
	}
	value, closer, err := r.base.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, readError(r.dir, err)
	}
	return bytes.Clone(value), closer.Close()
}

// Scan visits, in order, the keys that start with prefix and are not below from, until visit returns false. The arguments
// of visit are valid only during its call.
func (r Reader) Scan(prefix, from []byte, visit func(key, value []byte) bool) error {
	if bytes.Compare(from, prefix) < 0 {
		from = prefix
	} else if !bytes.HasPrefix(from, prefix) {
		return nil
	}
	return r.scan(from, prefixEnd(prefix), false, visit)
}

// ScanBack is Scan in reverse, for the keys less than below, which is nil or starts with prefix. The prefix must have a
// byte other than 0xff.
func (r Reader) ScanBack(prefix, below []byte, visit func(key, value []byte) bool) error {
	if below == nil {
		below = prefixEnd(prefix)
	}
	return r.scan(prefix, below, true, visit)
}

// scan merges the keys in Pebble with those in memory. Where both have a key, memory wins.
func (r Reader) scan(from, end []byte, back bool, visit func(key, value []byte) bool) (err error) {
	if len(from) == 0 {
		from = nil // Under the race detector, Pebble panics on a bound that is empty but not nil.
	}
	if end == nil {
		end = []byte(flushKeys)
	}
	disk, err := r.base.NewIter(&pebble.IterOptions{LowerBound: from, UpperBound: end})
	if err != nil {
		return err
	}
	defer func() { err = readError(r.dir, cmp.Or(disk.Close(), err)) }()

	first, step := disk.First, disk.Next
	if back {
		first, step = disk.Last, disk.Prev
	}
	onDisk, memory := first(), layerIterator{layers: [...]*layer{r.active, r.frozen}, from: string(from), end: string(end), back: back}
	recent, inMemory := memory.next()
	for (onDisk || inMemory) && disk.Error() == nil {
		same := onDisk && inMemory && string(disk.Key()) == recent.key
		if !inMemory || onDisk && !same && string(disk.Key()) < recent.key != back {
			value, err := disk.ValueAndErr()
			if err != nil || !visit(disk.Key(), value) {
				return err
			}
			onDisk = step()
			continue
		}
		if same {
			onDisk = step()
		}
		if recent.value != nil && !visit([]byte(recent.key), recent.value) {
			return nil
		}
		recent, inMemory = memory.next()
	}
	return nil
}

// layerIterator iterates over the keys of both layers in the range [from, end). The first layer's item wins.
type layerIterator struct {
	layers    [2]*layer
	from, end string
	back      bool
}

func (m *layerIterator) next() (next item, found bool) {
	consider := func(it item) bool {
		if it.key >= m.from && it.key < m.end && (!found || it.key != next.key && it.key < next.key != m.back) {
			next, found = it, true
		}
		return m.back && it.key == m.end
	}
	for _, l := range m.layers {
		if m.back {
			l.DescendLessOrEqual(item{key: m.end}, consider)
		} else {
			l.AscendGreaterOrEqual(item{key: m.from}, consider)
		}
	}
	if m.back {
		m.end = next.key
	} else {
		m.from = next.key + "\x00"
	}
	return next, found
}

// prefixEnd returns the lowest key above all that start with prefix, or nil if there is none.
func prefixEnd(prefix []byte) []byte {
	for i := len(prefix) - 1; i >= 0; i-- {
		if prefix[i] != 0xff {
			return append(bytes.Clone(prefix[:i]), prefix[i]+1)
		}
	}
	return nil
}

// maxFilteredBytes is the size of Pebble's last level up to which a burst uses its Bloom filters. They take up to a
// twelfth of that size, and a filter that is no longer cached costs far more than the block read that it saves.
const maxFilteredBytes = 8 * limits.BlockCacheBytes

// burst holds an iterator that a run of Gets shares. Pebble's own Get opens each table anew and ignores the Bloom filters
// of the last level, so every new topic or client would cost a block read that finds nothing.
type burst struct {
	on   bool
	iter *pebble.Iterator
	// filtersFit is atomic because a flush sets it while the DB is in use.
	filtersFit atomic.Bool
}

func (db *DB) updateFilterUse() {
	levels := db.pebble.Metrics().Levels
	db.burst.filtersFit.Store(levels[len(levels)-1].TablesSize <= maxFilteredBytes)
}

// BeginBurst makes Get cheaper until EndBurst, which must come before the next Thaw or Close. Meanwhile Pebble cannot
// delete any of its present tables.
func (db *DB) BeginBurst() { db.burst.on = true }

// EndBurst reverses BeginBurst.
func (db *DB) EndBurst() {
	if db.burst.iter != nil {
		_ = db.burst.iter.Close() // Get has already returned any error.
	}
	db.burst.on, db.burst.iter = false, nil
}

func (b *burst) get(base pebble.Reader, key []byte) (_ []byte, err error) {
	if b.iter == nil {
		if b.iter, err = base.NewIter(&pebble.IterOptions{UseL6Filters: b.filtersFit.Load()}); err != nil {
			return nil, err
		}
	}
	if !b.iter.SeekPrefixGE(key) { // With Pebble's default comparer, the prefix is the whole key.
		return nil, b.iter.Error()
	}
	value, err := b.iter.ValueAndErr()
	return bytes.Clone(value), err
}
