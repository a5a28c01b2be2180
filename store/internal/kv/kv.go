// Package kv is Pebble behind two layers of memory. Writes gather in the active layer. A flush freezes that layer and
// commits it as one Pebble batch while writes go on, so what is on disk is always the state between two commits.
//
// Keys must not start with four 0xff bytes. A DB is not safe for concurrent use, except where a method says so.
package kv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/disk"
)

// flushesPerCompaction is how many flushes lie on top of each other in Pebble's level 0 before it compacts them. Each has
// keys from all over the tables, so a compaction rewrites all that is below it. Waiting costs a read a few more seeks.
const flushesPerCompaction = 8

// DB is an ordered key-value store. Its Reader sees unflushed writes.
type DB struct {
	Reader
	pebble *pebble.DB
	// committed is what Pebble holds between Commit and Thaw, and nil otherwise.
	committed *base
	bytes     int
	write     *pebble.WriteOptions
	fs        vfs.FS
	health    *disk.Health
	// flushes is the number of the last flush that was committed.
	flushes flushNumber
	// damage is the first damage that a read or a compaction has found.
	damage atomic.Pointer[error]
	pace   compactionPace
}

// Open opens or creates the database in dir. Its write errors go to health. An existing database should pass Inspect
// first, because Pebble deletes the tables that a damaged manifest no longer lists.
func Open(fsys vfs.FS, dir string, log *slog.Logger, health *disk.Health) (*DB, error) {
	return open(fsys, dir, log, health, pebble.Sync)
}

// OpenScratch is Open without a write-ahead log, for a database that need not survive a crash.
func OpenScratch(fsys vfs.FS, dir string, log *slog.Logger, health *disk.Health) (*DB, error) {
	return open(fsys, dir, log, health, pebble.NoSync)
}

func newOptions(fsys vfs.FS, log *slog.Logger, onError func(error)) *pebble.Options {
	options := &pebble.Options{
		FS: fsys,
		// Pebble charges three memtables to the cache, which would leave no space even for the Bloom filters.
		CacheSize:    limits.BlockCacheBytes + 3*limits.MemTableBytes,
		MemTableSize: limits.MemTableBytes,
		// An upgrade of Pebble must not change the format. This one is the first with a checksum in a table's footer.
		FormatMajorVersion:    pebble.FormatTableFormatV6,
		L0CompactionThreshold: 2 * flushesPerCompaction, // Pebble counts each twice.
		L0StopWritesThreshold: 2 * mostWaitingFlushes,
		LBaseMaxBytes:         512 * limits.MiB,
		// Raft's syncs would otherwise wait for the disk to take a whole flush at once.
		WALBytesPerSync: 512 * limits.KiB,
		Logger:          pebbleLogger{log},
		EventListener: &pebble.EventListener{
			// By default Pebble panics, in whichever goroutine happened to be reading.
			DataCorruption:  func(info pebble.DataCorruptionInfo) { onError(damage.In(info.Path, info.Details)) },
			BackgroundError: onError,
		},
	}
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	options.Levels[0].Compression = func() *sstable.CompressionProfile { return sstable.MinLZCompression }
	return options
}

func open(fsys vfs.FS, dir string, log *slog.Logger, health *disk.Health, write *pebble.WriteOptions) (*DB, error) {
	db := &DB{
		Reader: newReader(nil, dir),
		write:  write, fs: disk.FailStop(fsys, dir, health), health: health,
	}
	if err := fsutil.MkdirAll(fsys, dir); err != nil {
		return nil, err
	}
	options := newOptions(yieldingFS{db.fs, &db.pace}, log, func(err error) { db.onPebbleError(err, log) })
	options.DisableWAL = !write.Sync
	names, err := fsys.List(dir)
	if err != nil {
		return nil, err
	}
	if db.pebble, err = pebble.Open(dir, options); err != nil {
		return nil, cmp.Or(health.Failure(), err)
	}
	db.base = newBase(db.pebble)
	db.pace.adjust(db.pebble.Metrics())
	db.flushes, err = checkFlushes(db.pebble, dir, names)
	if err == nil {
		err = db.startManifest(names)
	}
	if err == nil {
		err = db.resetFlushFile(flushFiles(names))
	}
	if err = cmp.Or(health.Failure(), err); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// startManifest makes Pebble start a new manifest if it still uses one of the old files, as it does when it had no log to
// replay. Until it has a new one, it would put an empty manifest into a checkpoint.
func (db *DB) startManifest(old []string) error {
	found, err := pebble.Peek(db.dir, db.fs)
	if err == nil && slices.Contains(old, db.fs.PathBase(found.ManifestFilename)) {
		err = db.pebble.Flush()
	}
	return err
}

// onPebbleError records the damage that Pebble reports by callback, and logs anything else.
func (db *DB) onPebbleError(err error, log *slog.Logger) {
	if db.health.Failure() != nil {
		return // Pebble has probably read a file whose writes disk.FailStop has dropped.
	}
	if !errors.Is(err, damage.Err) {
		err = readError(db.dir, err)
	}
	if !errors.Is(err, damage.Err) {
		log.Error("pebble", "detail", err)
	} else if db.damage.CompareAndSwap(nil, &err) {
		_ = db.health.Note(err)
	}
}

// Close closes the database, and drops the writes that are not flushed.
func (db *DB) Close() error {
	db.Thaw()
	db.base.release()
	return db.pace.withoutRests(db.pebble.Close) // Pebble waits for the compaction that is running.
}

// Set writes a key. The value must not be empty. If it has over a KiB it is not copied, and so must not be changed afterwards.
func (db *DB) Set(key, value []byte) { db.bytes += db.set(key, value) }

// SetTransient is Set, or Delete if value is nil, but does not count in Unflushed. The caller must bound these writes,
// and write their keys by no other method.
func (db *DB) SetTransient(key, value []byte) { db.set(key, value) }

func (db *DB) set(key, value []byte) (grown int) {
	grown = db.active.set(key, value)
	if db.active.isMostlyDead() {
		db.active = db.active.withoutDead() // The open views keep the old layer.
	}
	return grown
}

// Delete removes key.
func (db *DB) Delete(key []byte) { db.Set(key, nil) }

// Unflushed estimates the memory of the active layer, without the values that have been replaced.
func (db *DB) Unflushed() int { return db.bytes }

// Freeze starts a flush of all writes so far. The flush before must have ended with Thaw.
func (db *DB) Freeze() { db.frozen, db.active, db.bytes = db.active, newLayer(), 0 }

// Thaw ends a flush, and drops its frozen layer. Without a Commit, those writes are lost.
func (db *DB) Thaw() {
	db.frozen = newLayer()
	if db.committed != nil {
		db.base.release()
		db.base, db.committed = db.committed, nil
	}
}

// ReleaseFiles lets Pebble delete the files that it has replaced since the last flush. The iterators that reads leave
// for reuse would keep those until the next.
func (db *DB) ReleaseFiles() { db.base.closeIdle() }

// CompactPrefix frees the space of the deleted keys that start with first. It may run beside any method but Close.
func (db *DB) CompactPrefix(ctx context.Context, first byte) error {
	return db.pace.withoutRests(func() error { return db.pebble.Compact(ctx, []byte{first}, []byte{first + 1}, false) })
}

// Checkpoint makes dir a copy of the flushed state, from hard links. It may run beside any method but Close and
// Commit, and does not wait for space.
func (db *DB) Checkpoint(dir string) error {
	// Pebble writes new marker files into the copy, which would hide that the originals are missing.
	found, err := pebble.Peek(db.dir, db.fs)
	if err == nil && (!found.Exists || found.FormatMajorVersion != db.pebble.FormatMajorVersion()) {
		err = errors.New("a marker file is missing")
	}
	if err == nil {
		err = db.pebble.Checkpoint(dir)
	}
	if link, ok := errors.AsType[*os.LinkError](err); ok && fsutil.IsMissing(err) {
		err = damage.In(link.Old, link.Err)
	} else if err != nil {
		names, _ := db.fs.List(db.dir) // The names only go into the error's text.
		err = asDamage(suspectFiles(db.dir, names), err)
	} else {
		err = createFlushFile(db.fs, dir, db.flushes)
	}
	return cmp.Or(db.health.Failure(), err)
}

// Commit durably writes the frozen layer and then whatever more sets, all or nothing. It may run beside reads and writes.
// It fails once damage has been found, because Pebble cannot compact past that and would stall for good.
func (db *DB) Commit(more func(set func(key, value []byte))) error {
	if damage := db.damage.Load(); damage != nil {
		return *damage
	}
	if err := db.health.Failure(); err != nil {
		return err
	}
	var y yielder
	extra, keys := newLayer(), 0
	countKey := func() {
		const keysPerLookAtClock = 256
		if keys++; keys%keysPerLookAtClock == 0 {
			y.yieldIfDue(flushRest)
		}
	}
	more(func(key, value []byte) {
		extra.set(key, value)
		countKey()
	})
	// A batch of large values that has to grow takes up to four times their memory. liveBytes is more than it needs.
	batch := db.pebble.NewBatchWithSize(db.frozen.liveBytes + extra.liveBytes + limits.KiB)
	var err error
	set := func(key, value []byte) {
		if value == nil {
			err = errors.Join(err, batch.Delete(key, nil))
		} else {
			err = errors.Join(err, batch.Set(key, value, nil))
		}
	}
	// Pebble takes keys much faster if they are in order.
	writes := newLayerPair(span{end: []byte(flushKeys)}, extra, allWrites, db.frozen)
	for key, value := writes.next(); key != nil; key, value = writes.next() {
		set(key, value)
		countKey()
	}
	number := db.flushes + 1
	number.record(set)
	if err == nil {
		err = batch.Commit(db.write)
	}
	if err == nil && db.write.Sync {
		err = db.fs.Rename(db.flushes.file(db.fs, db.dir), number.file(db.fs, db.dir))
	}
	db.flushes, db.committed = number, newBase(db.pebble)
	db.pace.adjust(db.pebble.Metrics())
	return cmp.Or(db.health.Failure(), errors.Join(err, batch.Close()))
}

type pebbleLogger struct{ log *slog.Logger }

func (l pebbleLogger) Infof(format string, args ...any) {
	l.log.Debug("pebble", "detail", fmt.Sprintf(format, args...))
}

func (l pebbleLogger) Errorf(format string, args ...any) {
	l.log.Error("pebble", "detail", fmt.Sprintf(format, args...))
}

// Fatalf must not return. Since disk.FailStop hides write errors, only a broken invariant leads here.
func (l pebbleLogger) Fatalf(format string, args ...any) {
	panic("pebble: " + fmt.Sprintf(format, args...))
}
