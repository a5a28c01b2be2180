package kv

import (
	"bytes"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

// filteredBytes is the largest last level whose filters are used. They take up to a twelfth of
// it, and one that has fallen out of the cache costs far more than the block that it saves.
const filteredBytes = 8 * limits.BlockCacheBytes

// burst is the iterator that a run of Gets shares. Pebble's own Get opens each table
// anew, and passes over the filters of its last level, so that every new topic or client
// would read a block to find nothing.
type burst struct {
	on   bool
	iter *pebble.Iterator
	// filtersFit is set beside the DB's user.
	filtersFit atomic.Bool
}

func (db *DB) weighFilters() {
	levels := db.pebble.Metrics().Levels
	db.burst.filtersFit.Store(levels[len(levels)-1].TablesSize <= filteredBytes)
}

// BeginBurst makes Get cheaper until EndBurst, which must come before the next Thaw or Close.
// Meanwhile Pebble can delete none of the tables that it has now.
func (db *DB) BeginBurst() { db.burst.on = true }

// EndBurst reverses BeginBurst.
func (db *DB) EndBurst() {
	if db.burst.iter != nil {
		_ = db.burst.iter.Close() // it repeats the error that Get has returned
	}
	db.burst.on, db.burst.iter = false, nil
}

func (b *burst) get(base pebble.Reader, key []byte) (_ []byte, err error) {
	if b.iter == nil {
		if b.iter, err = base.NewIter(&pebble.IterOptions{UseL6Filters: b.filtersFit.Load()}); err != nil {
			return nil, err
		}
	}
	if !b.iter.SeekPrefixGE(key) { // a key's prefix is all of it
		return nil, b.iter.Error()
	}
	value, err := b.iter.ValueAndErr()
	return bytes.Clone(value), err
}
