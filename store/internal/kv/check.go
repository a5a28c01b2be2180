package kv

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

const tableExt = ".sst"

// Inspect checks that the closed database in dir has all its flushes and tables, and lets use read it. It changes
// nothing. CheckFile checks the contents of the tables.
func Inspect(fsys vfs.FS, dir string, use func(Reader) error) error {
	names, err := fsys.List(dir)
	if err != nil {
		return asDamage(dir, err)
	}
	options := newOptions(fsys, slog.New(slog.DiscardHandler), func(error) {})
	options.ReadOnly = true
	if options.Lock, err = pebble.LockDirectory(dir, fsys); err != nil {
		return err
	}
	defer options.Lock.Close()
	db, err := pebble.Open(dir, options)
	if err != nil {
		return asDamage(suspectFiles(dir, names), err)
	}
	if _, err = checkFlushes(db, dir, names); err == nil {
		stored := newBase(db)
		err = use(newReader(stored, dir))
		stored.release()
	}
	return errors.Join(err, db.Close())
}

// suspectFiles names the files that may be damaged, for an error in which Pebble names none.
func suspectFiles(dir string, names []string) string {
	names = slices.DeleteFunc(slices.Sorted(slices.Values(names)), func(name string) bool {
		return !strings.HasPrefix(name, "MANIFEST") && !strings.HasPrefix(name, "OPTIONS") && !strings.HasSuffix(name, ".log")
	})
	return fmt.Sprintf("%s (%s)", dir, strings.Join(append(names, "or a file that is missing"), ", "))
}

// CheckFile verifies the checksum of every block of a table. It ignores other files, which Inspect reads.
func CheckFile(ctx context.Context, fsys vfs.FS, path string) error {
	if !strings.HasSuffix(path, tableExt) {
		return nil
	}
	f, err := fsys.Open(path)
	if err != nil {
		return asDamage(path, err)
	}
	readable, err := sstable.NewSimpleReadable(f)
	if err != nil {
		return errors.Join(err, f.Close())
	}
	options := newOptions(fsys, nil, nil)
	options.EnsureDefaults()
	table, err := sstable.NewReader(ctx, readable, options.MakeReaderOptions())
	if err == nil {
		err = errors.Join(table.ValidateBlockChecksums(), table.Close())
	} else {
		_ = readable.Close() // Nothing was written.
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return asDamage(path, err)
}

// asDamage marks any error but the operating system's as damage, since Pebble marks only some of what it cannot parse.
// A missing file is damage too.
func asDamage(path string, err error) error {
	if _, system := errors.AsType[syscall.Errno](err); err == nil || system && !fsutil.IsMissing(err) {
		return err
	}
	if info := pebble.ExtractDataCorruptionInfo(err); info != nil {
		path = info.Path
	}
	return damage.In(path, err)
}

// readError marks the error of a read from the tables in dir, if it is damage.
func readError(dir string, err error) error {
	if err != nil && (pebble.IsCorruptionError(err) || fsutil.IsMissing(err)) {
		return asDamage(dir, err)
	}
	return err
}

// flushNumber counts flushes. Pebble mistakes damage in its manifest or log for the torn end that a crash leaves,
// and a missing log for an empty one. It then opens without some flushes, not always the last ones. To detect that:
//
//   - Each flush sets the key of its number and deletes that of the flush before, and the first also sets key 0. So
//     unless an earlier flush is missing, exactly key 0 and the last flush's key remain.
//   - Once a flush is durable, an empty file is named after it, which shows when the last flushes are missing. The
//     name is not synced, since an older name, or none, only claims less.
type flushNumber uint64

const (
	// flushKeys is the prefix of the flushes' keys. It sorts after every other key.
	flushKeys       = "\xff\xff\xff\xff"
	flushFilePrefix = "flushed."
)

func (n flushNumber) key() []byte { return binary.BigEndian.AppendUint64([]byte(flushKeys), uint64(n)) }

func (n flushNumber) file(fsys vfs.FS, dir string) string {
	return fsys.PathJoin(dir, flushFilePrefix+strconv.FormatUint(uint64(n), 10))
}

func (n flushNumber) record(set func(key, value []byte)) {
	if n == 1 {
		set(flushNumber(0).key(), []byte{1})
	} else {
		set((n - 1).key(), nil)
	}
	set(n.key(), []byte{1})
}

// checkFlushes returns the number of db's last flush, or a damage.Err if any is missing. names are the files in dir.
func checkFlushes(db *pebble.DB, dir string, names []string) (flushNumber, error) {
	last, err := lastFlush(db)
	if named := slices.Max(append(flushFiles(names), 0)); err == nil && last < named {
		err = fmt.Errorf("only %d of %d flushes can be read", last, named)
	}
	return last, asDamage(suspectFiles(dir, names), err)
}

// lastFlush returns the number of db's last flush, and fails if an earlier one is missing.
func lastFlush(db *pebble.DB) (flushNumber, error) {
	keys, err := db.NewIter(&pebble.IterOptions{LowerBound: []byte(flushKeys)})
	if err != nil {
		return 0, err
	}
	var found []flushNumber
	for keys.First(); keys.Valid(); keys.Next() {
		found = append(found, flushNumber(binary.BigEndian.Uint64(bytes.TrimPrefix(keys.Key(), []byte(flushKeys)))))
	}
	if err := keys.Close(); err != nil || len(found) == 0 {
		return 0, err
	}
	if len(found) != 2 || found[0] != 0 {
		return 0, errors.New("some flushes are missing before the last")
	}
	return found[1], nil
}

func flushFiles(names []string) (flushes []flushNumber) {
	for _, name := range names {
		number, hasPrefix := strings.CutPrefix(name, flushFilePrefix)
		if n, err := strconv.ParseUint(number, 10, 64); hasPrefix && err == nil {
			flushes = append(flushes, flushNumber(n))
		}
	}
	return flushes
}

func createFlushFile(fsys vfs.FS, dir string, n flushNumber) error {
	f, err := fsys.Create(n.file(fsys, dir), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	return f.Close()
}

// resetFlushFile leaves only the file that is named after the last flush, which Commit then renames.
func (db *DB) resetFlushFile(old []flushNumber) error {
	var err error
	if !slices.Contains(old, db.flushes) {
		err = createFlushFile(db.fs, db.dir, db.flushes)
	}
	for _, n := range old {
		if n != db.flushes {
			err = errors.Join(err, db.fs.Remove(n.file(db.fs, db.dir)))
		}
	}
	return err
}
