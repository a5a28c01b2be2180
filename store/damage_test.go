package store_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/store"
	"github.com/braidmq/braidmq/store/internal/archive"
	"github.com/braidmq/braidmq/store/internal/disk"
	"github.com/braidmq/braidmq/store/internal/kv"
	"github.com/braidmq/braidmq/store/internal/schema"
)

const firstSegment = logDir + "/00000000000000000001.seg"

func failsWith(t *testing.T, what string, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("%s: got error %v, want one with %q", what, err, text)
	}
}

func refusesToOpen(t *testing.T, fs vfs.FS, text string) {
	t.Helper()
	s, err := store.Open(host.Host{FS: fs}, dir, quiet)
	if failsWith(t, "Open", err, text); err == nil {
		check(t, s.Close())
	}
}

// flipBitOf damages the message in the first segment that has this payload.
func (f *fixture) flipBitOf(payload string) {
	f.close()
	segment, err := fsutil.ReadFile(f.fs, firstSegment)
	check(f.t, err)
	segment[bytes.Index(segment, []byte(payload))] ^= 1
	check(f.t, fsutil.WriteFile(f.fs, firstSegment, segment))
	f.open()
}

func TestFlippedBitFailsEveryReadThatMeetsIt(t *testing.T) {
	f := fresh(t)
	f.ship(a1, put("t", "precious", 1))
	for version := range ident.Version(100) { // enough for a narrow filter to go by the index
		f.ship(a1, put("u", "sound", version+2))
	}
	f.flipBitOf("precious")

	const want = "position 1 from " + firstSegment
	head := f.Head().Position
	_, err := f.Messages([]ident.Position{1})
	failsWith(t, "Messages", err, want)
	_, err = f.Replay([]string{"t"}, wholeHistory(head), false)
	failsWith(t, "History", err, want)
	for _, filter := range []string{"t", "#"} {
		_, err = f.Backlog([]string{filter}, 0, head)
		failsWith(t, "Backlog of "+filter, err, want)
		_, err = f.Retained(filter, "", head)
		failsWith(t, "Retained of "+filter, err, want)
	}
	sameMessages(t, "the other topic", f.log[1:], f.history("u"))
}

func TestFlippedBitInATableIsAnErrorAndStopsTheStore(t *testing.T) {
	f := lateBurst(t, burst)
	f.reopen() // moves the tables from Pebble's own log into a file
	f.close()
	names, err := f.fs.List(tablesDir)
	check(t, err)
	table := tablesDir + "/" + names[slices.IndexFunc(names, func(name string) bool { return strings.HasSuffix(name, ".sst") })]
	data, err := fsutil.ReadFile(f.fs, table)
	check(t, err)
	data[len(data)/2] ^= 1 // among the refs
	check(t, fsutil.WriteFile(f.fs, table, data))
	f.open()

	_, err = f.Digest()
	failsWith(t, "Digest", err, "checksum mismatch")
	f.commit(entry.Barrier{})
	failsWith(t, "Flush", f.Flush(), table)
	stopped(t, f, table)
}

func TestLogShorterThanTheTablesIsRefused(t *testing.T) {
	f, _ := reference(t)
	f.close()
	segment, err := fsutil.ReadFile(f.fs, firstSegment)
	check(t, err)
	check(t, fsutil.WriteFile(f.fs, firstSegment, segment[:len(segment)-1]))
	refusesToOpen(t, f.fs, firstSegment)
}

func TestDataOfANewerReleaseIsRefusedAndLeftAlone(t *testing.T) {
	for name, rewrite := range map[string]func(*kv.DB){
		"format": func(db *kv.DB) { db.Set([]byte("m"), []byte{schema.Format + 1, 0xff}) },
		"rules":  func(db *kv.DB) { schema.PutMeta(db, schema.Meta{Rules: ruleset.Latest + 1}) },
	} {
		t.Run(name, func(t *testing.T) {
			f, _ := reference(t)
			f.close()
			db, err := kv.Open(f.fs, tablesDir, quiet, new(disk.Health))
			check(t, err)
			rewrite(db)
			db.Freeze()
			check(t, errors.Join(db.Commit(func(func(_, _ []byte)) {}), db.Close()))

			refusesToOpen(t, f.fs, "run a newer braidmq")
			_, err = f.fs.Stat(firstSegment)
			check(t, err)

			var snapshot bytes.Buffer
			files, err := archive.List(f.fs, dir+"/current", "tables", "log")
			check(t, err)
			check(t, files.Stream(&snapshot))
			failsWith(t, "Receive", fresh(t).Receive(&snapshot), "run a newer braidmq")
		})
	}
}

// Half a commit must never reach the disk: after a restart it would count as applied.
func TestUnknownEntryStopsTheStoreAndLeavesNoTrace(t *testing.T) {
	f := fresh(t)
	f.ship(a1, put("t", "kept", 1))
	before := f.digest()
	b := batch(a1, 2, put("t", "half applied", 2))
	b.Add([]byte{99})
	_, err := f.Apply(2, entry.Commit{Commands: []entry.Command{b}})
	failsWith(t, "Apply", err, "unknown entry kind 99")
	stopped(t, f, "unknown entry kind 99")
	same(t, "digest", before, f.digest())
}

// After a failed sync the kernel may have dropped the bytes, so trying again proves nothing.
func TestDiskErrorStopsTheStore(t *testing.T) {
	for name, kind := range map[string]errorfs.OpKind{"write": errorfs.OpFileWriteAt, "sync": errorfs.OpFileSyncData} {
		t.Run(name, func(t *testing.T) {
			var failNext atomic.Bool
			f := open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
				if op.Kind == kind && op.Path == firstSegment && failNext.Swap(false) {
					return errors.New("disk on fire")
				}
				return nil
			})))
			f.ship(a1, put("t", "kept", 1))
			before := f.digest()
			failNext.Store(true)
			_, err := f.Apply(2, entry.Commit{Commands: []entry.Command{batch(a1, 2, put("t", "lost", 2))}})
			failsWith(t, "Apply and Flush", errors.Join(err, f.Flush()), "disk on fire")
			stopped(t, f, "disk on fire")
			same(t, "digest", before, f.digest())
		})
	}
}

// stopped checks that the store refuses all use, and then restarts it.
func stopped(t *testing.T, f *fixture, cause string) {
	t.Helper()
	_, err := f.Apply(9, entry.Commit{Commands: []entry.Command{entry.Barrier{}}})
	failsWith(t, "a later Apply", err, cause)
	_, err = f.Record("t")
	failsWith(t, "Record", err, cause)
	_, _, err = f.Export()
	failsWith(t, "Export", err, cause)
	failsWith(t, "Close", f.Close(), cause)
	f.open()
}
