package consensus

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

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/state"
)

var everyBit = flag.Bool("every-bit", false, "flip every bit of the Raft log, not one of each byte that steers bbolt")

// specimen is a closed log that has been through appends, a cut, a compaction and votes, so its
// free pages hold earlier states of it.
type specimen struct {
	t       *testing.T
	path    string
	sound   []byte
	entries []*raft.Log
	values  map[string][]byte
}

func newSpecimen(t *testing.T) *specimen {
	s := &specimen{t: t, path: filepath.Join(t.TempDir(), "raft.db")}
	l := openTestLog(t, s.path)
	must(t, l.Claim("a-1"))
	add := func(term uint64, sizes ...int) {
		must(t, errors.Join(l.SetUint64([]byte(currentTermKey), term), l.SetUint64([]byte(voteTermKey), term)))
		for _, size := range sizes {
			index := uint64(len(s.entries) + 1)
			s.entries = append(s.entries, &raft.Log{
				Index: index, Term: term, Type: raft.LogType(index % 2), AppendedAt: time.Unix(int64(index), 1).UTC(),
				Data: bytes.Repeat([]byte{'a' + byte(index)}, size), Extensions: []byte("x"),
			})
			must(t, l.StoreLog(s.entries[index-1]))
		}
	}
	add(1, 900, 900, 900, 900, 900, largeWrite, 900, 900, 900, 30)
	s.entries = s.entries[:8]
	must(t, errors.Join(l.DeleteRange(9, 10), l.DeleteRange(1, 2)))
	add(2, 900, 900, 900, 900, 30, 30, 30)
	s.entries, s.values = s.entries[2:], l.ledger.values
	must(t, errors.Join(l.moveAll(), l.Close()))
	var err error
	s.sound, err = os.ReadFile(s.path)
	must(t, err)
	return s
}

// used is the bytes that bbolt has ever written.
func (s *specimen) used() int {
	return len(bytes.TrimRight(s.sound, "\x00"))
}

func (s *specimen) overwrite(at int, content ...byte) {
	file, err := os.OpenFile(s.path, os.O_WRONLY, 0)
	must(s.t, err)
	_, err = file.WriteAt(content, int64(at))
	must(s.t, errors.Join(err, file.Close()))
}

func (s *specimen) isDamage(what string, err error) bool {
	s.t.Helper()
	if err != nil && (!errors.Is(err, state.ErrDamaged) || !strings.Contains(err.Error(), s.path)) {
		s.t.Fatalf("%s gave an error that does not call the file damaged: %v", what, err)
	}
	return err != nil
}

// reads wants every entry as it was written, or an error that says damage.
func (s *specimen) reads(what string, l *Log) (damaged bool) {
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

// detected opens the file as it is, which must be refused or hold just what was written.
func (s *specimen) detected(what string) bool {
	s.t.Helper()
	c, sums, err := survey(s.path)
	if s.isDamage(what, err) {
		return true
	}
	bolt, err := openBolt(s.path, true)
	must(s.t, err)
	l := &Log{bolt: bolt, ledger: c, sums: sums}
	defer bolt.close()
	if want := (span{s.entries[0].Index, s.entries[len(s.entries)-1].Index}); c.span != want || !reflect.DeepEqual(c.values, s.values) || s.reads(what, l) {
		s.t.Fatalf("%s went unnoticed, and left %+v", what, c)
	}
	return false
}

// flips visits bits of the headers, pointers, keys and checksums, and a sample of the rest.
func (s *specimen) flips(visit func(what string, at int, flipped byte)) {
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
	s, outcomes := newSpecimen(t), map[bool]int{}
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
	s := newSpecimen(t)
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
	s, random := newSpecimen(t), rand.New(rand.NewPCG(5, 6))
	l, err := openLog(s.path)
	must(t, err)
	// Twice, since a start can be cut short as well.
	must(t, l.Close())
	l, err = openLog(s.path)
	must(t, err)
	s.sound, err = os.ReadFile(s.path)
	must(t, err)
	must(t, errors.Join(l.StoreLog(&raft.Log{Index: l.held().last + 1, Data: make([]byte, largeWrite)}), l.Close()))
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

func TestDamageToAnOpenLogEndsItsUse(t *testing.T) {
	t.Parallel()
	everyCopy := func(s *specimen, _ *Log) {
		content, err := os.ReadFile(s.path)
		must(t, err)
		s.overwrite(0, bytes.ReplaceAll(content, []byte("dddddddd"), []byte("ddddeddd"))...)
	}
	newestMeta := func(s *specimen, l *Log) {
		tx, err := l.bolt.latest()
		must(t, err)
		s.overwrite(int(tx%2)*os.Getpagesize()+pageHeader, 0)
	}
	for what, spoil := range map[string]func(*specimen, *Log){
		"a flip in an entry":             everyCopy,
		"a flip in the newest meta page": newestMeta,
		"a cut after the meta pages":     func(s *specimen, _ *Log) { must(s.t, os.Truncate(s.path, int64(2*os.Getpagesize()))) },
		"a cut to nothing":               func(s *specimen, _ *Log) { must(s.t, os.Truncate(s.path, 0)) },
		"zeros for pages":                func(s *specimen, _ *Log) { s.overwrite(2*os.Getpagesize(), make([]byte, len(s.sound))...) },
	} {
		for _, byReading := range []bool{true, false} {
			s := newSpecimen(t)
			l := openTestLog(t, s.path)
			must(t, l.Verify(t.Context()))
			spoil(s, l)
			// Reads go on from the older meta page, which here has the same entries.
			if byReading && !s.reads(what, l) && !s.isDamage(what, l.Claim("a-1")) || !byReading && !s.isDamage(what, l.Verify(t.Context())) {
				t.Fatalf("%s went unnoticed", what)
			}
			if l.Failed().Err() == nil || l.StoreLog(&raft.Log{Index: l.held().last + 1}) == nil || l.SetUint64([]byte(voteTermKey), 3) == nil {
				t.Errorf("after %s the log still takes entries or votes", what)
			}
		}
	}
}

// spoilEntry makes a committed entry unreadable on disk, and takes it out of the cache.
func (p *puppet) spoilEntry(index uint64) {
	p.must(p.log.moveAll())
	p.must(p.log.bolt.store.StoreLog(&raft.Log{Index: index * keysPerEntry, Data: []byte("no entry")}))
	p.log.mu.Lock()
	defer p.log.mu.Unlock()
	p.log.recent, p.log.bytes = nil, 0
}

func TestRaftNeitherAppliesNorVotesNorPanicsAfterADamagedEntry(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	p.send(1, commitPoint{}, 6, 2, raft.LogCommand)
	p.spoilEntry(4)
	p.offer(1, commitPoint{1, 6}, 6, 6, raft.LogCommand)
	if p.offer(1, commitPoint{1, 6}, 7, 7, raft.LogCommand) || p.votes(2, commitPoint{2, 9}) {
		t.Error("the node took an entry, or voted")
	}
	if err := <-p.failures; !errors.Is(err, state.ErrDamaged) {
		t.Errorf("the node failed with %v", err)
	}
	p.start() // Raft reads the entries once more
	if head := p.store.Head().Index; head != 2 {
		t.Errorf("the store is at commit %d, want 2", head)
	}
}

func TestLogThatEndsBeforeWhatWasAppliedIsRefused(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	check := func(what string, bookmark *Bookmark, damaged bool) {
		t.Helper()
		if err := CrossCheck(p.log, bookmark, p.store); errors.Is(err, state.ErrDamaged) != damaged {
			t.Errorf("%s gave %v", what, err)
		}
	}
	must(t, p.installAhead(commitPoint{2, 10}, 12))
	check("a store that a snapshot brought past the log", p.fsm.config.Bookmark, false)
	must(t, p.installAhead(commitPoint{2, 10}, 13))
	check("the same again", p.fsm.config.Bookmark, false)
	p.send(2, commitPoint{2, 10}, 15, 15, raft.LogCommand)
	bookmark := p.fsm.config.Bookmark
	check("a sound log", bookmark, false)
	must(t, p.log.DeleteRange(15, 15))
	p.start()
	check("a log behind the store", p.fsm.config.Bookmark, true)

	f := newVoter(t)
	p.log, p.store = f.log, memoryStore(t)
	check("a log behind the bookmark", bookmark, true)
}

func TestCrashBetweenTheTwoStepsOfADeleteIsNotDamage(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "raft.db")
	l := openTestLog(t, path)
	must(t, errors.Join(l.StoreLogs([]*raft.Log{{Index: 1}, {Index: 2}, {Index: 3}}), l.moveAll()))
	cut := l.ledger
	cut.span.last, cut.sum, cut.deletes = 1, total(l.sums[:1]), true
	must(t, errors.Join(l.bolt.write(cut, nil), l.Close()))
	l = openTestLog(t, path)
	must(t, errors.Join(l.StoreLog(&raft.Log{Index: 2, Term: 2}), l.Close()))
	var got raft.Log
	if l = openTestLog(t, path); l.held() != (span{1, 2}) || l.GetLog(2, &got) != nil || got.Term != 2 {
		t.Errorf("the log has %v, and entry 2 is %+v", l.held(), got)
	}
}
