package consensus

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/replication/internal/raftlog"
	"github.com/braidmq/braidmq/store"
)

var (
	quiet   = slog.New(slog.DiscardHandler)
	barrier = entry.Barrier{}.Append(entry.BeginCommit(nil, 0))
	// members leaves the follower without a vote, so that it never starts an election.
	members = raft.EncodeConfiguration(raft.Configuration{Servers: []raft.Server{
		{ID: "leader", Address: "leader"}, {ID: "follower", Address: "follower", Suffrage: raft.Nonvoter},
	}})
)

func memoryStore(t *testing.T) *store.Store {
	t.Helper()
	st, err := store.Open(host.Host{FS: vfs.NewMem()}, "store", quiet)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = st.Close() })
	return st
}

// follower is a real Raft follower with a store. The test plays its leader.
type follower struct {
	t      *testing.T
	log    *raftlog.Log
	store  *store.Store
	fsm    *fsm
	raft   *raft.Raft
	leader *raft.InmemTransport
	// failures gets the FSM's first failure.
	failures chan error
}

func newFollower(t *testing.T) *follower { return newFollowerOn(t, openTestLog(t)) }

func newFollowerOn(t *testing.T, log *raftlog.Log) *follower {
	p := &follower{t: t, log: log, store: memoryStore(t)}
	p.start()
	t.Cleanup(func() { _ = p.raft.Shutdown().Error() })
	return p
}

func (p *follower) start() {
	p.t.Helper()
	if p.raft != nil {
		p.must(p.raft.Shutdown().Error())
	}
	snapshots, err := openSnapshots(p.log, p.store)
	p.must(err)
	appliedFile, err := OpenAppliedFile(vfs.NewMem(), "applied")
	p.must(err)
	config := Config{Log: p.log, Store: p.store, AppliedFile: appliedFile, Applying: new(sync.Mutex), Applied: func(state.Applied) {}, Installed: func(state.Head) {}, Fail: func(err error) { p.failures <- err }}
	p.failures = make(chan error, 1)
	p.fsm = &fsm{config: config, snapshots: snapshots, announce: func(_, _ uint64) {}, compactor: newCompactor(snapshots), applied: p.store.Head().Index}
	_, own := raft.NewInmemTransport("follower")
	_, p.leader = raft.NewInmemTransportWithTimeout("leader", eventually.Timeout)
	p.leader.Connect("follower", own)
	c := raft.DefaultConfig()
	c.LocalID, c.Logger, c.NoSnapshotRestoreOnStart = "follower", raftLogger(quiet), true
	p.raft, err = raft.NewRaft(c, p.fsm, raftlog.ForRaft{Log: p.log}, p.log, snapshots, own)
	p.must(err)
}

func (p *follower) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

var header = raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("leader"), Addr: []byte("leader")}

// send appends the entries after previous up to last, and expects them to be taken.
func (p *follower) send(term uint64, previous entryID, last, commit uint64, kind raft.LogType) {
	p.t.Helper()
	if !p.offer(term, previous, last, commit, kind) {
		p.t.Fatalf("entries %d to %d were rejected", previous.index+1, last)
	}
	p.must(p.fsm.await(p.t.Context(), ident.Index(commit)))
}

func (p *follower) offer(term uint64, previous entryID, last, commit uint64, kind raft.LogType) (taken bool) {
	p.t.Helper()
	req := &raft.AppendEntriesRequest{RPCHeader: header, Term: term, PrevLogEntry: previous.index, PrevLogTerm: previous.term, LeaderCommitIndex: commit}
	for index := previous.index + 1; index <= last; index++ {
		data := map[raft.LogType][]byte{raft.LogCommand: barrier, raft.LogConfiguration: members}[kind]
		req.Entries = append(req.Entries, &raft.Log{Index: index, Term: term, Type: kind, Data: data})
	}
	var resp raft.AppendEntriesResponse
	p.must(p.leader.AppendEntries("follower", "follower", req, &resp))
	return resp.Success
}

func (p *follower) votes(term uint64, last entryID) bool {
	p.t.Helper()
	var resp raft.RequestVoteResponse
	p.must(p.leader.RequestVote("follower", "follower", &raft.RequestVoteRequest{RPCHeader: header, Term: term, LastLogIndex: last.index, LastLogTerm: last.term}, &resp))
	return resp.Granted
}

func (p *follower) install(at entryID) error { return p.installAhead(at, ident.Index(at.index)) }

// installAhead sends a snapshot whose store has gone on to head.
func (p *follower) installAhead(at entryID, head ident.Index) error {
	p.t.Helper()
	source := memoryStore(p.t)
	_, err := source.Apply(head, entry.Commit{Commands: []entry.Command{entry.Barrier{}}})
	p.must(err)
	stream, size, err := source.Export()
	p.must(err)
	data, err := io.ReadAll(stream)
	p.must(errors.Join(err, stream.Close()))
	return p.leader.InstallSnapshot("follower", "follower", &raft.InstallSnapshotRequest{
		RPCHeader: header, SnapshotVersion: raft.SnapshotVersionMax, Term: at.term,
		LastLogIndex: at.index, LastLogTerm: at.term, Configuration: members, ConfigurationIndex: 1, Size: size,
	}, new(raft.InstallSnapshotResponse), bytes.NewReader(data))
}

func TestEntriesAfterASnapshotCanBeSentAgain(t *testing.T) {
	p, at := newFollower(t), entryID{term: 2, index: 10}
	p.must(p.install(at))
	p.send(2, at, 12, 10, raft.LogCommand)
	p.send(2, at, 13, 11, raft.LogCommand) // the leader never got the answer
	p.start()
	p.send(2, at, 14, 14, raft.LogCommand)
}

func TestSnapshotThatArrivesLateTakesNothingAway(t *testing.T) {
	p, at := newFollower(t), entryID{term: 2, index: 10}
	p.must(p.install(at))
	p.send(2, at, 14, 12, raft.LogCommand)
	p.must(p.install(at))
	p.send(2, entryID{2, 14}, 15, 15, raft.LogCommand)

	if p.install(entryID{2, 9}) == nil {
		t.Error("a snapshot from before the node's own was installed")
	}
	p.send(2, entryID{2, 15}, 16, 15, raft.LogConfiguration)
	if p.install(at) == nil {
		t.Error("a snapshot from before a change of members was installed")
	}
	p.start()
	p.send(2, entryID{2, 16}, 17, 17, raft.LogCommand)
}

func TestUncommittedTailGivesWayToASnapshotWhereverItEnds(t *testing.T) {
	at := entryID{term: 2, index: 10}
	for _, tail := range []uint64{at.index - 1, at.index, at.index + 3} {
		p := newFollower(t)
		p.send(1, entryID{}, tail, 2, raft.LogCommand)
		if err := p.install(at); tail != at.index {
			p.must(err)
		} else if p.start(); err == nil || !strings.Contains(err.Error(), errRestart.Error()) {
			t.Errorf("a tail that ends at the snapshot gave %v", err)
		}
		p.send(2, at, 11, 11, raft.LogCommand)
		first, _ := p.log.FirstIndex()
		if last, _ := p.log.LastIndex(); first != 11 || last != 11 {
			t.Errorf("tail to %d: the log spans %d to %d, want just 11", tail, first, last)
		}
	}
}

func TestStoreBehindItsSnapshotIsRefused(t *testing.T) {
	p := newFollower(t)
	p.must(p.install(entryID{term: 2, index: 10}))
	if _, err := openSnapshots(p.log, memoryStore(t)); err == nil || !strings.Contains(err.Error(), "had reached 10") {
		t.Errorf("an empty store beside a snapshot gave %v", err)
	}
}

func TestFullDiskRefusesASnapshot(t *testing.T) {
	p := newFollower(t)
	p.log.SetFull(syscall.ENOSPC)
	if p.install(entryID{3, 10}) == nil || p.log.Err() != nil {
		t.Errorf("the snapshot was installed, or the log failed with %v", p.log.Err())
	}
	p.log.SetFull(nil)
	p.must(p.install(entryID{3, 10}))
}
