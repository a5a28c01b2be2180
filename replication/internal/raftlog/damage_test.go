package raftlog

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/testkit/faultfs"
)

var everyBit = flag.Bool("every-bit", false, "flip every bit of the Raft log, not one of each byte that steers bbolt")

// usedLog is a closed log that has been through appends, a truncation, a compaction and votes, so its
// free pages hold earlier states of it.
type usedLog struct {
	t       *testing.T
	path    string
	sound   []byte
	entries []*raft.Log
	stable  stable
}

func newUsedLog(t *testing.T) *usedLog {
	s := &usedLog{t: t, path: filepath.Join(t.TempDir(), "raft.db")}
	l := openTestLog(t, s.path)
	must(t, l.Claim("a-1"))
	add := func(term uint64, sizes ...int) {
		must(t, errors.Join(l.SetUint64([]byte(CurrentTermKey), term), l.SetUint64([]byte(voteTermKey), term)))
		for _, size := range sizes {
			index := uint64(len(s.entries) + 1)
			s.entries = append(s.entries, &raft.Log{
				Index: index, Term: term, Type: raft.LogType(index % 2), AppendedAt: time.Unix(int64(index), 1).UTC(),
				Data: bytes.Repeat([]byte{'a' + byte(index)}, size), Extensions: []byte("x"),
			})
			must(t, l.StoreLog(s.entries[index-1]))
		}
	}
	add(1, 900, 900, 900, 900, 900, 2*smallFile, 900, 900, 900, 30)
	s.entries = s.entries[:8]
	must(t, errors.Join(l.DeleteRange(9, 10), l.DeleteRange(1, 2)))
	add(2, 900, 900, 900, 900, 30, 30, 30)
	s.entries, s.stable = s.entries[2:], l.stored()
	must(t, l.Close())
	var err error
	s.sound, err = os.ReadFile(s.path)
	must(t, err)
	return s
}

// used is the bytes that bbolt has ever written.
func (s *usedLog) used() int {
	return len(bytes.TrimRight(s.sound, "\x00"))
}

func (s *usedLog) overwrite(at int, content ...byte) {
	file, err := os.OpenFile(s.path, os.O_WRONLY, 0)
	must(s.t, err)
	_, err = file.WriteAt(content, int64(at))
	must(s.t, errors.Join(err, file.Close()))
}

func (s *usedLog) isDamage(what string, err error) bool {
	s.t.Helper()
	if err != nil && (!errors.Is(err, damage.Err) || !strings.Contains(err.Error(), strings.TrimSuffix(s.path, ".db"))) {
		s.t.Fatalf("%s gave an error that does not call the file damaged: %v", what, err)
	}
	return err != nil
}

// reads wants every entry as it was written, or an error that says damage.
func (s *usedLog) reads(what string, l *Log) (damaged bool) {
	s.t.Helper()
	for _, want := range s.entries {
		var got raft.Log
		if s.isDamage(what, l.GetLog(want.Index, &got)) {
			return true
		}
		if !reflect.DeepEqual(&got, want) {
			s.t.Fatalf("%s changed entry %d unnoticed", what, want.Index)
		}
	}
	return false
}

// detected opens the stable store as it is, which must be refused or hold just what was written.
func (s *usedLog) detected(what string) bool {
	s.t.Helper()
	got, err := readStable(s.path)
	if err == nil && reflect.DeepEqual(got, s.stable) {
		return false
	}
	// A damaged offset can point beyond bbolt's map of the file, so a second read need not fail as this
	// one did. Only a missing value is not the last word of a start, which then looks for format 1.
	if errors.Is(err, errNoStable) {
		_, err = openSmallLog(s.path, vfs.Default)
	}
	if !s.isDamage(what, err) || !strings.Contains(err.Error(), s.path) {
		s.t.Fatalf("%s went unnoticed, or the error does not name the stable store: %v", what, err)
	}
	return true
}

// flips visits bits of the headers, pointers, keys and checksums, and a sample of the rest.
func (s *usedLog) flips(visit func(what string, at int, flipped byte)) {
	random := rand.New(rand.NewPCG(3, 4))
	for at := range s.used() {
		filler := at > 2 && bytes.Count(s.sound[at-2:at+1], s.sound[at:at+1]) == 3 && at%os.Getpagesize() > 256
		chosen := random.IntN(8)
		if filler {
			chosen = random.IntN(8 * 64)
		}
		for bit := range 8 {
			// A pointer to another page differs in the low bits of an aligned word.
			if *everyBit || bit == chosen || !filler && at%8 == 0 && s.sound[at] != 0 && bit < 5 {
				visit(fmt.Sprintf("bit %d of byte %d", bit, at), at, s.sound[at]^1<<bit)
			}
		}
	}
}

func TestEveryFlippedBitIsFoundAtOpenOrChangesNothing(t *testing.T) {
	if testing.Short() {
		t.Skip("thousands of opens on one goroutine, which the race detector only slows")
	}
	t.Parallel()
	s, outcomes := newUsedLog(t), map[bool]int{}
	s.flips(func(what string, at int, flipped byte) {
		s.overwrite(at, flipped)
		outcomes[s.detected(what)]++
		s.overwrite(at, s.sound[at])
	})
	if t.Logf("%d flips were found, and %d changed nothing", outcomes[true], outcomes[false]); len(outcomes) != 2 {
		t.Error("want some of each")
	}
}

func TestEveryTruncationAndLostPageIsFoundAtOpenOrChangesNothing(t *testing.T) {
	t.Parallel()
	s := newUsedLog(t)
	for size := 0; size < len(s.sound); size += 509 {
		must(t, os.WriteFile(s.path, s.sound[:size], 0o600))
		if what := fmt.Sprintf("a cut to %d bytes", size); !s.detected(what) && size < s.used() {
			t.Errorf("%s went unnoticed", what)
		}
	}
	must(t, os.WriteFile(s.path, s.sound, 0o600))
	const sector = 512
	for at := 0; at < s.used(); at += sector {
		s.overwrite(at, make([]byte, sector)...)
		s.detected(fmt.Sprintf("zeros at byte %d", at))
		s.overwrite(at, s.sound[at:at+sector]...)
	}
}

// bbolt syncs a transaction's pages before it writes the meta page. A power loss before that
// leaves any of their sectors written, and one after it leaves the old meta page or the new.
func TestPowerLossInAWriteIsNotDamageAndLosesNothingEarlier(t *testing.T) {
	t.Parallel()
	s, random := newUsedLog(t), rand.New(rand.NewPCG(5, 6))
	l := openTestLog(t, s.path)
	var err error
	s.sound, err = os.ReadFile(s.path)
	must(t, err)
	s.stable = l.stored()
	must(t, errors.Join(l.bolt.write(s.stable.with(map[string][]byte{"large": make([]byte, smallFile)})), l.Close()))
	after, err := os.ReadFile(s.path)
	must(t, err)
	for range 50 {
		torn := append(bytes.Clone(s.sound), make([]byte, len(after)-len(s.sound))...)
		for at := 2 * os.Getpagesize(); at < len(after); at += 512 {
			if random.IntN(2) == 0 {
				copy(torn[at:at+512], after[at:])
			}
		}
		if must(t, os.WriteFile(s.path, torn, 0o600)); s.detected("a torn write") {
			t.Fatal("a torn write was taken for damage")
		}
	}
}

func firstSegment(l *Log) string { return filepath.Join(l.files.Dir, "000000000000.seg") }

// bbolt never reads the older meta page, but the next start would refuse the file for it.
func TestVerifyFindsDamageToTheOlderMetaPage(t *testing.T) {
	t.Parallel()
	s := newUsedLog(t)
	l := openTestLog(t, s.path)
	_, older, err := readMetas(s.path)
	must(t, err)
	s.overwrite(int(older.tx%2)*os.Getpagesize()+boltPageHeader, 0)
	if err := l.Verify(t.Context()); !errors.Is(err, damage.Err) || l.Err() == nil {
		t.Errorf("Verify returned %v, and the log's error is %v", err, l.Err())
	}
}

func TestDamageToAnOpenLogEndsItsUse(t *testing.T) {
	t.Parallel()
	newestMeta := func(s *usedLog, l *Log) {
		meta, _, err := readMetas(l.path)
		must(t, err)
		s.overwrite(int(meta.tx%2)*os.Getpagesize()+boltPageHeader, 0)
	}
	for what, corrupt := range map[string]func(*usedLog, *Log){
		"a flip in an entry":             func(_ *usedLog, l *Log) { l.corrupt(t, "dddddddd") },
		"a lost segment":                 func(_ *usedLog, l *Log) { must(t, os.Remove(firstSegment(l))) },
		"a segment that is cut short":    func(_ *usedLog, l *Log) { must(t, os.Truncate(firstSegment(l), smallFile/2)) },
		"a flip in the newest meta page": newestMeta,
		"a cut after the meta pages":     func(s *usedLog, _ *Log) { must(s.t, os.Truncate(s.path, int64(2*os.Getpagesize()))) },
		"a cut to nothing":               func(s *usedLog, _ *Log) { must(s.t, os.Truncate(s.path, 0)) },
		"zeros for pages":                func(s *usedLog, _ *Log) { s.overwrite(2*os.Getpagesize(), make([]byte, len(s.sound))...) },
	} {
		for _, byReading := range []bool{true, false} {
			s := newUsedLog(t)
			l := openTestLog(t, s.path)
			must(t, l.Verify(t.Context()))
			corrupt(s, l)
			// Reads do not use the stable store, so damage to that is found by the next write.
			if byReading && !s.reads(what, l) && !s.isDamage(what, l.Claim("a-1")) || !byReading && !s.isDamage(what, l.Verify(t.Context())) {
				t.Fatalf("%s went unnoticed", what)
			}
			if l.Err() == nil || l.StoreLog(&raft.Log{Index: l.entryRange().last + 1}) == nil || l.SetUint64([]byte(voteTermKey), 3) == nil {
				t.Errorf("after %s the log still takes entries or votes", what)
			}
		}
	}
}

// corrupt changes every copy of text in the log's segments, and empties the cache.
func (l *Log) corrupt(t *testing.T, text string) {
	paths, err := filepath.Glob(filepath.Join(l.files.Dir, "*.seg"))
	must(t, err)
	for _, path := range paths {
		content, err := os.ReadFile(path)
		must(t, err)
		(&usedLog{t: t, path: path}).overwrite(0, bytes.ReplaceAll(content, []byte(text), make([]byte, len(text)))...)
	}
	l.dropCache()
}

func TestLostOrOlderFilesAreFoundAtOpen(t *testing.T) {
	t.Parallel()
	s, older := newUsedLog(t), filepath.Join(t.TempDir(), "older")
	dir := filepath.Join(filepath.Dir(s.path), "raft")
	must(t, os.CopyFS(older, os.DirFS(dir)))
	l := openTestLog(t, s.path)
	must(t, errors.Join(l.SetUint64([]byte(voteTermKey), 3), l.Close()))
	expectDamage := func(what string) {
		t.Helper()
		if _, err := openSmallLog(s.path, vfs.Default); !s.isDamage(what, err) {
			t.Fatalf("%s went unnoticed", what)
		}
	}
	damages, err := faultfs.Damages(vfs.Default, 1, dir)
	must(t, err)
	for _, d := range damages {
		if d.How != "flipped at 0" { // The log starts later in its first file.
			must(t, d.Do(vfs.Default))
			expectDamage(d.String())
			must(t, d.Undo(vfs.Default))
		}
	}
	must(t, os.Rename(s.path, s.path+".aside"))
	expectDamage("the loss of the stable store")
	must(t, os.WriteFile(s.path, s.sound, 0o600))
	expectDamage("a stable store without the last vote")
	must(t, errors.Join(os.Rename(s.path+".aside", s.path), os.Rename(dir, dir+".aside")))
	expectDamage("the loss of all entries")
	must(t, os.CopyFS(dir, os.DirFS(older)))
	expectDamage("older entries")
	must(t, errors.Join(os.RemoveAll(dir), os.Rename(dir+".aside", dir)))
	if s.reads("the sound files", openTestLog(t, s.path)) {
		t.Error("the sound files were taken for damaged")
	}
}

// The first start is among the steps. After the fault, nothing more reaches the segments, as after a crash.
func TestCrashBetweenAnyTwoStepsOfAChangeIsNotDamage(t *testing.T) {
	t.Parallel()
	add := func(index, term uint64) func(*Log) error {
		return func(l *Log) error {
			return l.StoreLog(&raft.Log{Index: index, Term: term, Data: make([]byte, smallFile/2)})
		}
	}
	steps := []struct {
		do   func(*Log) error
		held span
	}{
		{add(1, 1), span{1, 1}}, {add(2, 1), span{1, 2}}, {add(3, 1), span{1, 3}}, {add(4, 1), span{1, 4}},
		{func(l *Log) error { return l.DeleteRange(4, 4) }, span{1, 3}},
		{func(l *Log) error { return l.DeleteRange(1, 2) }, span{3, 3}},
		{add(4, 2), span{3, 4}},
		{func(l *Log) error { return l.StartAfter(raft.SnapshotMeta{Term: 2, Index: 9}) }, span{}},
	}
	for crashAt, crashed := 1, true; crashed; crashAt++ {
		path := filepath.Join(t.TempDir(), "raft.db")
		var before, after span
		l, err := openSmallLog(path, crashingFS(crashAt))
		if err == nil {
			for i := 0; i < len(steps) && err == nil; i++ {
				before, after, err = after, steps[i].held, steps[i].do(l)
			}
			_ = l.Close()
		}
		crashed = err != nil
		l = openTestLog(t, path)
		var got raft.Log
		if held := l.entryRange(); held != after && (held != before || !crashed) || held == (span{3, 4}) && (l.GetLog(4, &got) != nil || got.Term != 2) {
			t.Fatalf("a crash at change %d left %v, between %v and %v, and entry 4 of term %d", crashAt, held, before, after, got.Term)
		}
		must(t, l.Close())
	}
}

// A trim ends before its write to the stable store is synced, so the next start reads a file that
// the disk may not have. A power loss in that start brings back the file from before the trim.
func TestPowerLossInTheStartAfterAnUnsyncedTrimIsNotDamage(t *testing.T) {
	t.Parallel()
	for crashAt, replaced := 1, false; !replaced; crashAt++ {
		s := newUsedLog(t)
		l := openTestLog(t, s.path)
		synced, err := os.ReadFile(s.path)
		must(t, err)
		s.entries = s.entries[len(s.entries)-1:]
		_, err = l.remove(span{0, s.entries[0].Index - 1}, false)
		next := l.stored()
		next.version, next.start = next.version+1, l.index.start()
		must(t, errors.Join(err, l.bolt.write(next), l.Close()))
		unsynced, err := os.Stat(s.path)
		must(t, err)

		if l, err = openSmallLog(s.path, crashingFS(crashAt)); err == nil {
			must(t, l.Close())
		}
		now, err := os.Stat(s.path)
		must(t, err)
		if replaced = !os.SameFile(unsynced, now); !replaced {
			must(t, os.WriteFile(s.path, synced, 0o600))
		}
		what := fmt.Sprint("a power loss at change ", crashAt)
		if l = openTestLog(t, s.path); s.reads(what, l) {
			t.Fatalf("%s left damage", what)
		}
		if _, err := os.Stat(firstSegment(l)); err == nil {
			t.Fatalf("after %s, the next start has not freed the trimmed files", what)
		}
	}
}

// crashingFS is the real disk until a change with this number, from which on everything fails.
// It counts neither syncs nor writes to a temporary file, since a crash there leaves nothing new.
func crashingFS(crashAt int) vfs.FS {
	changes := 0
	return errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
		switch op.Kind {
		case errorfs.OpCreate, errorfs.OpRename, errorfs.OpRemove, errorfs.OpRemoveAll, errorfs.OpMkdirAll:
			changes++
		default:
			if op.Kind == errorfs.OpFileWriteAt && strings.HasSuffix(op.Path, ".seg") {
				changes++
			}
		}
		if changes >= crashAt {
			return errorfs.ErrInjected
		}
		return nil
	}))
}
