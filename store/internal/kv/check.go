package kv

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

const tableExt = ".sst"

// Inspect checks, without changing it, that the closed database in dir has all its flushes
// and each table at its size, and then lets use read it. CheckFile does the rest.
func Inspect(fsys vfs.FS, dir string, use func(Reader) error) error {
	names, err := fsys.List(dir)
	if err != nil {
		return blame(dir, err)
	}
	options := newOptions(fsys, slog.New(slog.DiscardHandler), func(error) {})
	options.ReadOnly = true
	if options.Lock, err = pebble.LockDirectory(dir, fsys); err != nil {
		return err
	}
	defer options.Lock.Close()
	db, err := pebble.Open(dir, options)
	if err != nil {
		return blame(suspects(dir, names), err)
	}
	if _, err = checkFlushes(db, dir, names); err == nil {
		err = use(Reader{active: newLayer(), frozen: newLayer(), base: db, dir: dir})
	}
	return errors.Join(err, db.Close())
}

// suspects stands for the file where Pebble does not say which it was.
func suspects(dir string, names []string) string {
	names = slices.DeleteFunc(slices.Sorted(slices.Values(names)), func(name string) bool {
		return !strings.HasPrefix(name, "MANIFEST") && !strings.HasPrefix(name, "OPTIONS") && !strings.HasSuffix(name, ".log")
	})
	return fmt.Sprintf("%s (%s)", dir, strings.Join(append(names, "or a file that is missing"), ", "))
}

// CheckFile reads every block of a table against its checksum. It passes other files, which
// Inspect reads.
func CheckFile(ctx context.Context, fsys vfs.FS, path string) error {
	if !strings.HasSuffix(path, tableExt) {
		return nil
	}
	f, err := fsys.Open(path)
	if err != nil {
		return blame(path, err)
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
		_ = readable.Close() // nothing was written
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return blame(path, err)
}

// blame takes any error of a check for damage unless the system reported it: Pebble marks
// only some of what it cannot parse.
func blame(path string, err error) error {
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
		return blame(dir, err)
	}
	return err
}
