package consensus

import (
	"errors"
	"log/slog"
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
	"github.com/braidmq/braidmq/replication/internal/raftlog"
	"github.com/braidmq/braidmq/store"
)

// killedNode has a Raft log of six entries in term 2, of which the third is no command.
type killedNode struct {
	t    *testing.T
	fsys vfs.FS
	log  *raftlog.Log
	logs []*raft.Log
}

func newKilledNode(t *testing.T) *killedNode {
	f := &killedNode{t: t, fsys: vfs.NewMem(), log: openTestLog(t)}
	for index := range uint64(6) {
		f.logs = append(f.logs, &raft.Log{Index: index + 1, Term: 2, Data: entry.Barrier{}.Append(entry.BeginCommit(nil, 1))})
	}
	f.logs[2].Type, f.logs[2].Data = raft.LogNoop, nil
	f.must(f.log.StoreLogs(f.logs))
	return f
}

func (f *killedNode) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// restart is a start after a kill, with a store that was never flushed.
func (f *killedNode) restart() *fsm {
	st, err := store.Open(host.Host{FS: vfs.NewMem()}, "store", slog.New(slog.DiscardHandler))
	f.must(err)
	appliedFile, err := OpenAppliedFile(f.fsys, "applied")
	f.must(err)
	f.t.Cleanup(func() { f.must(errors.Join(st.Close(), appliedFile.Close())) })
	machine := &fsm{announce: func(_, _ uint64) {}, compactor: newCompactor(&snapshots{log: f.log}), config: Config{
		Log: f.log, AppliedFile: appliedFile, Store: st, Applying: new(sync.Mutex), Fail: f.must,
		Applied: func(applied state.Applied) {
			if _, marked := appliedFile.get(); ident.Index(marked) < applied.Head.Index {
				f.t.Errorf("commit %d was reported with the file at %d", applied.Head.Index, marked)
			}
		},
	}}
	f.must(Reapply(machine.config))
	machine.applied = st.Head().Index
	return machine
}

func (f *killedNode) expectStartAt(want ident.Index) {
	f.t.Helper()
	if got := f.restart().config.Store.Head().Index; got != want {
		f.t.Errorf("started at commit %d, want %d", got, want)
	}
}

func TestKilledNodeAppliesAgainAllThatWasCommittedAndNoMore(t *testing.T) {
	f := newKilledNode(t)
	f.expectStartAt(0)
	f.restart().ApplyBatch(f.logs[:3])
	f.expectStartAt(2)
	f.restart().ApplyBatch(f.logs[:5])
	f.expectStartAt(5)
	f.restart().ApplyBatch(f.logs[:2]) // killed while Raft replays
	f.expectStartAt(5)
}

func TestAppliedFileThatIsGarbledOrOfAnotherLogIsIgnored(t *testing.T) {
	f := newKilledNode(t)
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
