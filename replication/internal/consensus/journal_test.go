package consensus

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/state"
)

// journaled is a log, and the entries that it has confirmed.
type journaled struct {
	t       *testing.T
	path    string
	log     *Log
	entries []*raft.Log
}

func newJournaled(t *testing.T) *journaled {
	path := filepath.Join(t.TempDir(), "raft.db")
	return &journaled{t: t, path: path, log: openTestLog(t, path)}
}

func (j *journaled) add(size int) error {
	index := uint64(len(j.entries) + 1)
	log := &raft.Log{Index: index, Term: 1, AppendedAt: time.Unix(int64(index), 7).UTC(), Data: bytes.Repeat([]byte{byte(index)}, size)}
	err := j.log.StoreLog(log)
	if err == nil {
		j.entries = append(j.entries, log)
	}
	return err
}

func (j *journaled) reopen() {
	j.t.Helper()
	must(j.t, j.log.Close())
	j.log = openTestLog(j.t, j.path)
}

// files is what a power loss would leave now.
func (j *journaled) files() (bolt, ring []byte) {
	j.log.moving.Lock()
	defer j.log.moving.Unlock()
	bolt, err := os.ReadFile(j.path)
	must(j.t, err)
	ring, err = os.ReadFile(j.path + journalSuffix)
	must(j.t, err)
	return bolt, ring
}

func (j *journaled) replace(bolt, ring []byte) {
	_ = j.log.Close()
	must(j.t, errors.Join(os.WriteFile(j.path, bolt, 0o600), os.WriteFile(j.path+journalSuffix, ring, 0o600)))
}

func (j *journaled) expectAll(what string) {
	j.t.Helper()
	if last := j.log.held().last; last != uint64(len(j.entries)) {
		j.t.Fatalf("%s: the log ends at %d, want %d", what, last, len(j.entries))
	}
	for _, want := range j.entries {
		var got raft.Log
		if err := j.log.GetLog(want.Index, &got); err != nil || !bytes.Equal(got.Data, want.Data) || !got.AppendedAt.Equal(want.AppendedAt) {
			j.t.Fatalf("%s: entry %d is not as it was written (%v)", what, want.Index, err)
		}
	}
}

func (j *journaled) expectDamage(what string, err error) {
	j.t.Helper()
	if !errors.Is(err, state.ErrDamaged) || !strings.Contains(err.Error(), j.path+journalSuffix) {
		j.t.Fatalf("%s gave %v", what, err)
	}
}

func TestSmallAppendsGoRoundTheJournalAndSeldomToBolt(t *testing.T) {
	t.Parallel()
	j, random := newJournaled(t), rand.New(rand.NewPCG(7, 8))
	before, err := j.log.bolt.latest()
	must(t, err)
	for j.log.journal.next < 3*ringBlocks {
		must(t, j.add(random.IntN(limits.JournalWriteBytes/2)))
	}
	must(t, j.log.Verify(t.Context()))
	if after, err := j.log.bolt.latest(); err != nil || after-before > 6 {
		t.Errorf("%d appends took %d transactions (%v), want one for each half of the ring", len(j.entries), after-before, err)
	}
	j.reopen()
	j.expectAll("after three laps")
}

func TestPowerLossInAnAppendLosesOnlyThatAppend(t *testing.T) {
	t.Parallel()
	j, random := newJournaled(t), rand.New(rand.NewPCG(9, 10))
	for j.log.journal.next < ringBlocks-40 { // so that the later ones wrap, and land on old records
		must(t, j.add(limits.JournalWriteBytes))
	}
	for round := range 12 {
		must(t, j.add(blockSize))
		bolt, ring := j.files()
		must(t, j.add(random.IntN(5*blockSize)))
		_, after := j.files()
		for at := 0; at < len(ring); at += sectorSize {
			if random.IntN(4) != 0 {
				copy(ring[at:at+sectorSize], after[at:])
			}
		}
		if !bytes.Equal(ring, after) {
			j.entries = j.entries[:len(j.entries)-1]
		}
		j.replace(bolt, ring)
		j.log = openTestLog(t, j.path)
		j.expectAll(fmt.Sprint("tear ", round))
	}
}

func TestDamageToTheJournalIsNeverTakenForItsEnd(t *testing.T) {
	t.Parallel()
	j, random := newJournaled(t), rand.New(rand.NewPCG(11, 12))
	olderBolt, blank := j.files()
	must(t, errors.Join(j.add(100), j.log.DeleteRange(1, 1))) // the second moves the ring on
	j.entries = nil
	must(t, errors.Join(j.add(100), j.add(100), j.add(100)))
	first, last := int(j.log.moved.offset()), int((j.log.journal.next - 1).offset())
	bolt, sound := j.files()
	harms := map[string]func(ring []byte) []byte{
		"a cut":                       func(ring []byte) []byte { return ring[:len(ring)-1] },
		"a cut to nothing":            func([]byte) []byte { return nil },
		"zeros for the last record":   func(ring []byte) []byte { clear(ring[last:][:blockSize]); return ring },
		"a write to the wrong place":  func(ring []byte) []byte { copy(ring[last:], ring[first:][:blockSize]); return ring },
		"a write that the disk skips": func(ring []byte) []byte { copy(ring[first:], blank[first:][:blockSize]); return ring },
	}
	for at := range 2 * sectorHeader {
		harms[fmt.Sprint("a flip in byte ", at)] = func(ring []byte) []byte { ring[last+at] ^= 1 << random.IntN(8); return ring }
	}
	for what, harm := range harms {
		j.replace(bolt, harm(bytes.Clone(sound)))
		_, err := openLog(j.path)
		j.expectDamage(what, err)
	}
	j.replace(olderBolt, sound)
	_, err := openLog(j.path)
	j.expectDamage("an older file beside it", err)
	must(t, os.Remove(j.path+journalSuffix))
	_, err = openLog(j.path)
	j.expectDamage("its loss", err)

	j.replace(bolt, sound)
	j.log = openTestLog(t, j.path)
	j.expectAll("undamaged")
	must(t, errors.Join(j.add(100), os.WriteFile(j.path+journalSuffix, sound, 0o600)))
	j.expectDamage("a record lost while it is open", j.log.Verify(t.Context()))
}

func TestStartWithoutTheBoltFileKeepsAJournalThatWasUsed(t *testing.T) {
	t.Parallel()
	j := newJournaled(t)
	_, blank := j.files()
	j.replace(nil, blank[:blockSize+1]) // as a crash in the first start leaves it
	must(t, os.Remove(j.path))
	j.log = openTestLog(t, j.path)

	must(t, errors.Join(j.add(100), j.log.Close(), os.Rename(j.path, j.path+".aside")))
	_, err := openLog(j.path)
	j.expectDamage("a start without it", err)
	must(t, os.Rename(j.path+".aside", j.path))
	j.log = openTestLog(t, j.path)
	j.expectAll("with the file put back")
}
