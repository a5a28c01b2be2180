package consensus

import (
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/replication/internal/raftlog"
	"github.com/braidmq/braidmq/store"
)

// Tail is where the Raft log of a stopped node ends, and the members at that point. Of two nodes, the
// one with the higher Term, or else the higher Index, has all that the other has seen committed.
type Tail struct {
	Term    member.Term
	Index   ident.Index
	Members []member.Seat
}

// ReadTail reads a log that no Group is using.
func ReadTail(log *raftlog.Log, st *store.Store) (Tail, error) {
	snapshots, err := openSnapshots(log, st)
	if err != nil {
		return Tail{}, err
	}
	return snapshots.tail()
}

func (s *snapshots) tail() (Tail, error) {
	if s.log.AwaitsSnapshot() {
		return Tail{}, fmt.Errorf("%w: use another node, or a backup", store.ErrDiscarded)
	}
	base, last := s.latest.Meta, s.log.Last()
	term, members := base.Term, base.Configuration
	for index := base.Index + 1; index <= last; index++ {
		var log raft.Log
		if s.log.GetLog(index, &log) != nil {
			return Tail{}, fmt.Errorf("entry %d of the Raft log cannot be read: use another node, or a backup", index)
		}
		term = log.Term
		if log.Type == raft.LogConfiguration {
			members = raft.DecodeConfiguration(log.Data)
		}
	}
	return Tail{member.Term(term), max(ident.Index(max(base.Index, last)), s.store.Head().Index), membersIn(members)}, nil
}

// Refound makes a stopped node the only member. At its next start the node commits all that its log
// holds, since it cannot tell which of those entries were acknowledged. Each step can be repeated.
func Refound(log *raftlog.Log, st *store.Store, self member.ID) error {
	snapshots, err := openSnapshots(log, st)
	if err != nil {
		return err
	}
	tail, err := snapshots.tail()
	if err != nil {
		return err
	}
	current, _ := log.GetUint64([]byte(raftlog.CurrentTermKey)) // This is zero in a new log.
	term, index := max(current, uint64(tail.Term), 1), uint64(tail.Index)
	alone := []member.Seat{{ID: self, Voter: true}}
	if err := log.SetUint64([]byte(raftlog.CurrentTermKey), term); err != nil {
		return err
	}
	if index > log.Last() { // The store skips the indexes that it has, so the log must go on after those.
		meta := raft.SnapshotMeta{Version: raft.SnapshotVersionMax, ID: localID, Index: index, Term: term, Configuration: configurationOf(alone), ConfigurationIndex: index}
		if err := snapshots.startLogAfter(meta, st.Head().Index); err != nil {
			return err
		}
	}
	return log.StoreLog(configurationEntry(term, index+1, alone))
}
