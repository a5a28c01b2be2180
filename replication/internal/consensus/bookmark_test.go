package consensus

import (
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/store"
)

// voter has a Raft log of six entries in term 2, of which the third is no command.
type voter struct {
	t    *testing.T
	fsys vfs.FS
	log  *Log
	logs []*raft.Log
}

func newVoter(t *testing.T) *voter {
	f := &voter{t: t, fsys: vfs.NewMem(), log: openTestLog(t, filepath.Join(t.TempDir(), "raft.db"))}
	for index := range uint64(6) {
		f.logs = append(f.logs, &raft.Log{Index: index + 1, Term: 2, Data: entry.Barrier{}.Append(entry.BeginCommit(nil, 1))})
	}
	f.logs[2].Type, f.logs[2].Data = raft.LogNoop, nil
	f.must(f.log.StoreLogs(f.logs))
	return f
}

func (f *voter) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// restart is a start after a kill, with a store that was never flushed.
func (f *voter) restart() *fsm {
	st, err := store.Open(host.Host{FS: vfs.NewMem()}, "store", slog.New(slog.DiscardHandler))
	f.must(err)
	bookmark, err := OpenAppliedFile(f.fsys, "applied")
	f.must(err)
	f.t.Cleanup(func() { f.must(errors.Join(st.Close(), bookmark.Close())) })
	machine := &fsm{committed: func(*raft.Log) {}, compactor: new(compactor), config: Config{
		Log: f.log, AppliedFile: bookmark, Store: st, Applying: new(sync.Mutex), Fail: f.must,
		Applied: func(applied state.Applied) {
			if marked := bookmark.get().index; ident.Index(marked) < applied.Head.Index {
				f.t.Errorf("commit %d was told of with the bookmark at %d", applied.Head.Index, marked)
			}
		},
	}}
	f.must(CatchUp(machine.config))
	machine.applied = st.Head().Index
	return machine
}

func (f *voter) expectStartAt(want ident.Index) {
	f.t.Helper()
	if got := f.restart().config.Store.Head().Index; got != want {
		f.t.Errorf("started at commit %d, want %d", got, want)
	}
}

func TestKilledNodeAppliesAgainAllThatWasCommittedAndNoMore(t *testing.T) {
	f := newVoter(t)
	f.expectStartAt(0)
	f.restart().ApplyBatch(f.logs[:3])
	f.expectStartAt(2)
	f.restart().ApplyBatch(f.logs[:5])
	f.expectStartAt(5)
	f.restart().ApplyBatch(f.logs[:2]) // killed while Raft replays
	f.expectStartAt(5)
}

func TestBookmarkThatIsGarbledOrOfAnotherLogIsIgnored(t *testing.T) {
	f := newVoter(t)
	machine := f.restart()
	machine.config.AppliedFile.set(1, 5)
	f.expectStartAt(0)
	machine.config.AppliedFile.set(2, 7)
	f.expectStartAt(0)

	machine.config.AppliedFile.set(2, 4)
	sound, err := fsutil.ReadFile(f.fsys, "applied")
	f.must(err)
	for i := range sound {
		flipped := slices.Clone(sound)
		flipped[i] ^= 1
		for _, content := range [][]byte{flipped, sound[:i]} {
			f.must(fsutil.WriteFile(f.fsys, "applied", content))
			f.expectStartAt(0)
		}
	}

	f.must(errors.Join(fsutil.WriteFile(f.fsys, "applied", sound), f.log.DeleteRange(1, 1)))
	f.expectStartAt(0) // nothing is applied across a hole
}
