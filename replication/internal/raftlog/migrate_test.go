package raftlog

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/wire"
	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/datadir"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/faultfs"
)

// oldLog is a copy of testdata/format-1.zip. That log has had a cut and a compaction. It has
// a snapshot at entry 290, entries 3 to 300 in bbolt, and four more that wrap around the journal.
type oldLog struct {
	*usedLog
	journal []byte
}

func newOldLog(t *testing.T) oldLog {
	archive, err := zip.OpenReader(filepath.Join("testdata", "format-1.zip"))
	must(t, err)
	defer archive.Close()
	o := oldLog{usedLog: &usedLog{t: t, path: filepath.Join(t.TempDir(), "raft.db")}}
	o.sound, err = fs.ReadFile(archive, "raft.db")
	must(t, err)
	o.journal, err = fs.ReadFile(archive, "raft.db.journal")
	must(t, err)
	for index := uint64(3); index <= 304; index++ {
		size := max(20, map[uint64]int{5: 9000, 250: 9000, 302: 5000}[index])
		o.entries = append(o.entries, &raft.Log{
			Index: index, Term: 1 + index/301, Type: raft.LogType(index % 2), AppendedAt: time.Unix(int64(index), 1).UTC(),
			Data: bytes.Repeat([]byte{byte(index)}, size), Extensions: []byte("x"),
		})
	}
	o.reset()
	return o
}

func (o oldLog) beside(name string) string { return filepath.Join(filepath.Dir(o.path), name) }

func (o oldLog) reset() {
	must(o.t, errors.Join(os.RemoveAll(o.beside("raft")), os.WriteFile(o.beside(datadir.FormatFile), []byte("1\n"), 0o600),
		os.WriteFile(o.path, o.sound, 0o600), os.WriteFile(o.path+journalSuffix, o.journal, 0o600)))
}

func (o oldLog) holds(path string, want []byte) bool {
	got, _ := os.ReadFile(path)
	return bytes.Equal(got, want)
}

func (o oldLog) isUntouched() bool {
	return o.holds(o.path, o.sound) && o.holds(o.path+journalSuffix, o.journal)
}

func (o oldLog) hasFormat(number string) bool {
	return o.holds(o.beside(datadir.FormatFile), []byte(number+"\n"))
}

// expectMigrated opens the log, and wants the votes and the entries from first on.
func (o oldLog) expectMigrated(what string, first uint64) {
	o.t.Helper()
	l := openTestLog(o.t, o.path)
	defer l.Close()
	term, _ := l.GetUint64([]byte(CurrentTermKey))
	if owner := l.Owner(); owner != "a-1" || term != 2 || string(l.value(voteCandidateKey)) != "b-1" || l.entryRange() != (span{first, 304}) {
		o.t.Fatalf("%s left the entries %v and the values %q", what, l.entryRange(), l.stored().values)
	}
	l.dropCache()
	if kept := (usedLog{t: o.t, path: o.path, entries: o.entries[first-3:]}); kept.reads(what, l) {
		o.t.Fatalf("%s left damage", what)
	}
	if size := fsutil.TreeSize(vfs.Default, o.path); !o.hasFormat("2") || !o.holds(o.path+journalSuffix, nil) || size >= int64(len(o.sound)) {
		o.t.Fatalf("%s left the old format number, the journal, or %d bytes in bbolt", what, size)
	}
}

func TestMigrationSurvivesACrashAtAnyPoint(t *testing.T) {
	t.Parallel()
	o := newOldLog(t)
	for crashAt, crashed := 1, true; crashed; crashAt++ {
		o.reset()
		l, err := openSmallLog(o.path, crashingFS(crashAt))
		if crashed = err != nil; !crashed {
			must(t, l.Close())
		}
		if !o.isUntouched() && !o.hasFormat("2") {
			t.Fatalf("after change %d, the previous release would use files that have changed", crashAt)
		}
		o.expectMigrated(fmt.Sprint("a crash at change ", crashAt), 3)
	}
}

func TestMigrationOnANearlyFullDiskKeepsWhatNoSnapshotCoversOrChangesNothing(t *testing.T) {
	t.Parallel()
	o := newOldLog(t)
	withSpace := func(files int) (*Log, error) {
		return openSmallLog(o.path, errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpFileWriteAt && fsutil.TreeSize(vfs.Default, o.beside("raft")) >= int64(files*smallFile) && strings.HasSuffix(op.Path, "new.tmp") {
				return syscall.ENOSPC
			}
			return nil
		})))
	}
	_, err := withSpace(1)
	if _, left := os.Stat(o.beside("raft")); !fsutil.IsFull(err) || !o.isUntouched() || !o.hasFormat("1") || left == nil {
		t.Fatalf("a disk without room gave %v, or the directory has changed", err)
	}
	l, err := withSpace(3)
	must(t, err)
	must(t, errors.Join(l.Full(), l.Close()))
	o.expectMigrated("little room", 290-limits.TrailingCommits+1)
}

// detected reads the old files as a migration does. They must be refused, or hold just what was written.
func (o oldLog) detected(what string, values map[string][]byte) bool {
	o.t.Helper()
	if _, err := readStable(o.path); !o.isDamage(what, err) {
		o.t.Fatalf("%s made it look migrated", what)
	}
	f, err := openFormat1(o.path)
	if o.isDamage(what, err) {
		return true
	}
	defer f.close()
	var got []*raft.Log
	if o.isDamage(what, f.each(func(log *raft.Log) error { got = append(got, log); return nil })) {
		return true
	}
	if !slices.EqualFunc(got, o.entries, sameEntry) || !reflect.DeepEqual(f.values, values) {
		o.t.Fatalf("%s went unnoticed", what)
	}
	return false
}

func TestDamageToTheOldBoltFileIsFoundOrChangesNothing(t *testing.T) {
	if testing.Short() {
		t.Skip("hundreds of opens on one goroutine, which the race detector only slows")
	}
	t.Parallel()
	o, outcomes := newOldLog(t), map[bool]int{}
	f, err := openFormat1(o.path)
	must(t, err)
	must(t, f.close())
	count := 0
	o.flips(func(what string, at int, flipped byte) {
		if count++; *everyBit || faultfs.InSample(count, 200) || at%4096 < 64 && faultfs.InSample(count, 10) {
			o.overwrite(at, flipped)
			outcomes[o.detected(what, f.values)]++
			o.overwrite(at, o.sound[at])
		}
	})
	if len(outcomes) != 2 {
		t.Errorf("want some flips that are found and some that change nothing: %v", outcomes)
	}
	// Each branch page in turn gets itself as its first child.
	for page := 2; page*4096 < len(o.sound); page++ {
		if at := page * 4096; o.sound[at+8] == 1 {
			o.overwrite(at+24, byte(page))
			o.detected(fmt.Sprint("a loop in page ", page), f.values)
			o.overwrite(at+24, o.sound[at+24])
		}
	}
	for _, size := range []int{0, 100, 2 * 4096, o.used() - 1} {
		if must(t, os.WriteFile(o.path, o.sound[:size], 0o600)); !o.detected("a cut", f.values) {
			t.Errorf("a cut to %d bytes went unnoticed", size)
		}
	}
}

func TestDamageToTheOldJournalIsNeverTakenForItsEnd(t *testing.T) {
	t.Parallel()
	o := newOldLog(t)
	block := func(ring []byte, number int) []byte { return ring[number%journalBlocks*journalBlock:][:journalBlock] }
	// unwritten gives a block's first sector an earlier record's number.
	unwritten := func(ring []byte, number int) []byte {
		sector := block(ring, number)[:journalSector]
		clear(sector)
		resealJournal(sector, number%journalBlocks*journalBlock)
		return ring
	}
	const first, last = 1022, 1026
	for what, harm := range map[string]func(ring []byte) []byte{
		"a cut":                       func(ring []byte) []byte { return ring[:len(ring)-1] },
		"a flip in the last record":   func(ring []byte) []byte { block(ring, last)[20] ^= 1; return ring },
		"zeros for the last record":   func(ring []byte) []byte { clear(block(ring, last)); return ring },
		"a write to the wrong place":  func(ring []byte) []byte { copy(block(ring, last), block(ring, first)); return ring },
		"a write that the disk skips": func(ring []byte) []byte { return unwritten(ring, first) },
		"its loss":                    func([]byte) []byte { return nil },
	} {
		must(t, os.Remove(o.path+journalSuffix))
		if ring := harm(bytes.Clone(o.journal)); ring != nil {
			must(t, os.WriteFile(o.path+journalSuffix, ring, 0o600))
		}
		if _, err := openSmallLog(o.path, vfs.Default); !errors.Is(err, damage.Err) || !strings.Contains(err.Error(), o.path+journalSuffix) || !o.hasFormat("1") {
			t.Errorf("%s gave %v", what, err)
		}
		o.reset()
	}
	must(t, os.Remove(o.path))
	if _, err := openSmallLog(o.path, vfs.Default); !errors.Is(err, damage.Err) {
		t.Errorf("a journal without its bbolt file gave %v", err)
	}
	o.reset()
	must(t, os.WriteFile(o.path+journalSuffix, unwritten(bytes.Clone(o.journal), last), 0o600))
	if held := openTestLog(t, o.path).entryRange(); held != (span{3, 303}) {
		t.Errorf("a torn last record left the entries %v", held)
	}
}

func resealJournal(sector []byte, offset int) {
	binary.BigEndian.PutUint32(sector, crc32.Update(uint32(offset), wire.Castagnoli, sector[crc32.Size:]))
}
