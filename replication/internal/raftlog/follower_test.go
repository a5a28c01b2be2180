package raftlog

import (
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/testkit/eventually"
)

var (
	quiet  = slog.New(slog.DiscardHandler)
	header = raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("leader"), Addr: []byte("leader")}
)

// entryID names an entry of a Raft log.
type entryID struct{ term, index uint64 }

// follower is a real Raft on a Log. It knows no members, so it starts no election. The test plays its leader.
type follower struct {
	t      *testing.T
	log    *Log
	raft   *raft.Raft
	leader *raft.InmemTransport
}

func newFollower(t *testing.T) *follower {
	f := &follower{t: t, log: openTestLog(t, filepath.Join(t.TempDir(), "raft.db"))}
	f.start()
	t.Cleanup(func() { _ = f.raft.Shutdown().Error() })
	return f
}

func (f *follower) start() {
	f.t.Helper()
	_, own := raft.NewInmemTransport("follower")
	_, f.leader = raft.NewInmemTransportWithTimeout("leader", eventually.Timeout)
	f.leader.Connect("follower", own)
	c := raft.DefaultConfig()
	c.LocalID, c.Logger = "follower", hclog.NewNullLogger()
	var err error
	f.raft, err = raft.NewRaft(c, new(raft.MockFSM), ForRaft{f.log}, f.log, raft.NewDiscardSnapshotStore(), own)
	must(f.t, err)
}

// offer sends the entries after previous up to last, and reports whether they were taken.
func (f *follower) offer(term uint64, previous entryID, last, commit uint64) bool {
	f.t.Helper()
	req := &raft.AppendEntriesRequest{RPCHeader: header, Term: term, PrevLogEntry: previous.index, PrevLogTerm: previous.term, LeaderCommitIndex: commit}
	for index := previous.index + 1; index <= last; index++ {
		req.Entries = append(req.Entries, &raft.Log{Index: index, Term: term, Data: []byte("command")})
	}
	var resp raft.AppendEntriesResponse
	must(f.t, f.leader.AppendEntries("follower", "follower", req, &resp))
	return resp.Success
}

// send is offer for entries that must be taken, and committed as far as commit.
func (f *follower) send(term uint64, previous entryID, last, commit uint64) {
	f.t.Helper()
	if !f.offer(term, previous, last, commit) || f.raft.AppliedIndex() < commit {
		f.t.Fatalf("entries %d to %d were rejected, or not committed", previous.index+1, last)
	}
}

func (f *follower) votes(term uint64, last entryID) bool {
	f.t.Helper()
	var resp raft.RequestVoteResponse
	req := &raft.RequestVoteRequest{RPCHeader: header, Term: term, LastLogIndex: last.index, LastLogTerm: last.term}
	must(f.t, f.leader.RequestVote("follower", "follower", req, &resp))
	return resp.Granted
}
