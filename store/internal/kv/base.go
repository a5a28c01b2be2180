package kv

import (
	"bytes"
	"cmp"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

const (
	// maxFilteredBytes is the size of Pebble's last level up to which a lookup uses its Bloom filters. They take up to a
	// twelfth of that size, and a filter that is no longer cached costs far more than the block read that it saves.
	maxFilteredBytes = 8 * limits.BlockCacheBytes
	// maxIdleIterators is how many iterators a base keeps for reuse.
	maxIdleIterators = 8
)

// base is what Pebble holds after one flush. All readers share it until the next, and it is safe for concurrent use.
//
// It reads through iterators, which it reuses. Pebble's own Get opens each table anew and ignores the Bloom filters of
// the last level, so every new topic or client would cost a block read that finds nothing.
type base struct {
	snapshot   *pebble.Snapshot
	filtersFit bool
	users      atomic.Int64

	mu   sync.Mutex
	idle []*pebble.Iterator
}

// newBase returns the present state of db, with one user.
func newBase(db *pebble.DB) *base {
	levels := db.Metrics().Levels
	b := &base{snapshot: db.NewSnapshot(), filtersFit: levels[len(levels)-1].TablesSize <= maxFilteredBytes}
	b.users.Store(1)
	return b
}

// release ends one use. The last closes the base.
func (b *base) release() {
	if b.users.Add(-1) == 0 {
		b.closeIdle()
		_ = b.snapshot.Close() // Closing a snapshot cannot fail.
	}
}

func (b *base) closeIdle() {
	b.mu.Lock()
	idle := b.idle
	b.idle = nil
	b.mu.Unlock()
	for _, iter := range idle {
		_ = iter.Close() // An iterator that has had an error is not kept.
	}
}

// takeIterator returns an iterator over the keys from from up to end, for returnIterator. A nil bound is none.
func (b *base) takeIterator(from, end []byte) (*pebble.Iterator, error) {
	b.mu.Lock()
	last := len(b.idle) - 1
	if last < 0 {
		b.mu.Unlock()
		return b.snapshot.NewIter(&pebble.IterOptions{LowerBound: from, UpperBound: end, UseL6Filters: b.filtersFit})
	}
	iter := b.idle[last]
	b.idle = b.idle[:last]
	b.mu.Unlock()
	iter.SetBounds(from, end)
	return iter, nil
}

// returnIterator returns the iterator's error, or else that of its user. It keeps the iterator only if there is none.
func (b *base) returnIterator(iter *pebble.Iterator, err error) error {
	err = cmp.Or(iter.Error(), err)
	b.mu.Lock()
	keep := err == nil && len(b.idle) < maxIdleIterators
	if keep {
		b.idle = append(b.idle, iter)
	}
	b.mu.Unlock()
	if keep {
		return nil
	}
	return cmp.Or(iter.Close(), err)
}

func (b *base) get(key []byte) (value []byte, _ error) {
	iter, err := b.takeIterator(nil, nil)
	if err != nil {
		return nil, err
	}
	if iter.SeekPrefixGE(key) { // With Pebble's default comparer, the prefix is the whole key.
		value, err = iter.ValueAndErr()
	}
	value = bytes.Clone(value)
	return value, b.returnIterator(iter, err)
}
