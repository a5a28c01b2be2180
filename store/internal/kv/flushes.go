package kv

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// Pebble takes damage in its manifest or its log for the end that a crash left, and a missing
// log for none. It then opens without some flushes, which need not be the last. So flushes
// are numbered:
//
//   - Each sets the key of its number and deletes that of the one before, and the first also
//     sets key 0. If any is missing from the start or the middle, other keys remain than 0 and one more.
//   - Once one is durable, an empty file is named after it. That shows a missing end. The name
//     is not synced, since an older one, or none, only claims less.
type flushNumber uint64

const (
	// flushKeys is above every key of the DB's user.
	flushKeys     = "\xff\xff\xff\xff"
	witnessPrefix = "flushed."
)

func (n flushNumber) key() []byte { return binary.BigEndian.AppendUint64([]byte(flushKeys), uint64(n)) }

func (n flushNumber) witness(fsys vfs.FS, dir string) string {
	return fsys.PathJoin(dir, witnessPrefix+strconv.FormatUint(uint64(n), 10))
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
	if marked := slices.Max(append(witnesses(names), 0)); err == nil && last < marked {
		err = fmt.Errorf("only %d of %d flushes can be read", last, marked)
	}
	return last, blame(suspects(dir, names), err)
}

// lastFlush fails unless db has every flush up to its last.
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

// witnesses lists, in order, the flushes that files in a directory are named after.
func witnesses(names []string) (flushes []flushNumber) {
	for _, name := range names {
		number, hasPrefix := strings.CutPrefix(name, witnessPrefix)
		if n, err := strconv.ParseUint(number, 10, 64); hasPrefix && err == nil {
			flushes = append(flushes, flushNumber(n))
		}
	}
	return flushes
}

func createWitness(fsys vfs.FS, dir string, n flushNumber) error {
	f, err := fsys.Create(n.witness(fsys, dir), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	return f.Close()
}

// resetWitness leaves one witness, for Commit to rename.
func (db *DB) resetWitness(old []flushNumber) error {
	var err error
	if !slices.Contains(old, db.flushes) {
		err = createWitness(db.fs, db.dir, db.flushes)
	}
	for _, n := range old {
		if n != db.flushes {
			err = errors.Join(err, db.fs.Remove(n.witness(db.fs, db.dir)))
		}
	}
	return err
}
