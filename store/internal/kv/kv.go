// Package kv is Pebble behind two layers of memory. Writes gather in the active
// layer. A flush freezes that layer and commits it as one Pebble batch while
// writes go on, so what is on disk is always the state between two commits.
//
// A DB is not safe for concurrent use, except where a method says so.
package kv

import (
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/google/btree"

	"github.com/braidmq/braidmq/internal/limits"
)

type item struct {
	key   string
	value []byte // nil deletes the key
}

type layer = btree.BTreeG[item]

func newLayer() *layer {
	return btree.NewG(16, func(a, b item) bool { return a.key < b.key })
}

// DB is an ordered key-value store. Its Reader sees unflushed writes.
type DB struct {
	Reader
	pebble *pebble.DB
	bytes  int
	write  *pebble.WriteOptions
	// damage is the first damaged file that a read or a compaction has met.
	damage atomic.Pointer[error]
}

// Open opens or creates the database in dir.
func Open(fsys vfs.FS, dir string, log *slog.Logger) (*DB, error) {
	return open(fsys, dir, log, pebble.Sync)
}

// OpenScratch is Open without a write-ahead log, a failed write to which is a panic.
func OpenScratch(fsys vfs.FS, dir string, log *slog.Logger) (*DB, error) {
	return open(fsys, dir, log, pebble.NoSync)
}

func open(fsys vfs.FS, dir string, log *slog.Logger, write *pebble.WriteOptions) (*DB, error) {
	db := &DB{Reader: Reader{active: newLayer(), frozen: newLayer()}, write: write}
	options := &pebble.Options{
		DisableWAL:   !write.Sync,
		FS:           fsys,
		CacheSize:    limits.BlockCacheBytes,
		MemTableSize: limits.MemTableBytes,
		// Named, so that upgrading Pebble does not change the stored format unasked.
		FormatMajorVersion: pebble.FormatColumnarBlocks,
		Logger:             pebbleLogger{log},
		// Left to itself, Pebble panics in whichever goroutine happened to be reading.
		EventListener: &pebble.EventListener{DataCorruption: db.noteDamage},
	}
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	var err error
	if db.pebble, err = pebble.Open(dir, options); err != nil {
		return nil, err
	}
	db.base = db.pebble
	return db, nil
}

func (db *DB) noteDamage(info pebble.DataCorruptionInfo) {
	err := fmt.Errorf("%s is damaged: %w", info.Path, info.Details)
	db.damage.CompareAndSwap(nil, &err)
}

// Close drops unflushed writes.
func (db *DB) Close() error { return db.pebble.Close() }

// Set keeps value, which must not be empty or be changed afterwards.
func (db *DB) Set(key, value []byte) {
	const overhead = 64
	if old, replaced := db.active.ReplaceOrInsert(item{string(key), value}); replaced {
		db.bytes += len(value) - len(old.value)
	} else {
		db.bytes += overhead + len(key) + len(value)
	}
}

// Delete removes key.
func (db *DB) Delete(key []byte) { db.Set(key, nil) }

// Unflushed estimates the memory of the active layer.
func (db *DB) Unflushed() int { return db.bytes }

// Freeze starts a flush of all writes so far. The flush before must have ended with Thaw.
func (db *DB) Freeze() *Flush {
	db.frozen, db.active, db.bytes = db.active, newLayer(), 0
	return &Flush{layer: db.frozen, db: db}
}

// Thaw drops the frozen layer, once it is committed.
func (db *DB) Thaw() { db.frozen = newLayer() }

// Checkpoint makes dir a copy of the flushed state, from hard links. It is safe
// to call beside any other method but Close.
func (db *DB) Checkpoint(dir string) error {
	return db.pebble.Checkpoint(dir, pebble.WithFlushedWAL())
}

// Flush is a frozen layer on its way to disk.
type Flush struct {
	layer *layer
	db    *DB
}

// Commit durably writes the layer and then whatever more sets, all or nothing.
// It runs beside the DB's reads and writes. It fails once damage has been seen,
// because Pebble cannot compact past that and would in the end stall for good.
func (f *Flush) Commit(more func(set func(key, value []byte))) error {
	if damage := f.db.damage.Load(); damage != nil {
		return *damage
	}
	batch := f.db.pebble.NewBatch()
	var err error
	set := func(key, value []byte) {
		if value == nil {
			err = errors.Join(err, batch.Delete(key, nil))
		} else {
			err = errors.Join(err, batch.Set(key, value, nil))
		}
	}
	f.layer.Ascend(func(it item) bool {
		set([]byte(it.key), it.value)
		return true
	})
	more(set)
	if err == nil {
		err = batch.Commit(f.db.write)
	}
	return errors.Join(err, batch.Close())
}

type pebbleLogger struct{ log *slog.Logger }

func (l pebbleLogger) Infof(format string, args ...any) {
	l.log.Debug("pebble", "detail", fmt.Sprintf(format, args...))
}

func (l pebbleLogger) Errorf(format string, args ...any) {
	l.log.Error("pebble", "detail", fmt.Sprintf(format, args...))
}

// Fatalf must not return: Pebble calls it when going on could damage data.
func (l pebbleLogger) Fatalf(format string, args ...any) {
	panic("pebble: " + fmt.Sprintf(format, args...))
}
