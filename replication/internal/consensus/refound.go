package consensus

import (
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/replication/internal/raftlog"
	"github.com/braidmq/braidmq/store"
)

// Survey reads the log of a stopped node: the term and the index at which it ends, and the members then.
func Survey(log *raftlog.Log, st *store.Store) (survey member.Survey, _ error) {
	s, err := openSnapshots(log, st)
	if err != nil {
		return survey, err
	}
	if log.AwaitsSnapshot() {
		return survey, fmt.Errorf("%w: use another node, or a backup", store.ErrDiscarded)
	}
	base, last := s.latest.Meta, log.Last()
	term, members := base.Term, base.Configuration
	for index := base.Index + 1; index <= last; index++ {
		var e raft.Log
		if log.GetLog(index, &e) != nil {
			return survey, fmt.Errorf("entry %d of the Raft log cannot be read: use another node, or a backup", index)
		}
		term = e.Term
		if e.Type == raft.LogConfiguration {
			members = raft.DecodeConfiguration(e.Data)
		}
	}
	end := max(ident.Index(base.Index), ident.Index(last), st.Head().Index)
	return member.Survey{Term: member.Term(term), Index: end, Seats: membersIn(members)}, nil
}

// Refound makes a stopped node the only member. At its next start the node commits all that its log
// holds, since it cannot tell which of those entries were acknowledged. Each step can be repeated.
func Refound(log *raftlog.Log, st *store.Store, self member.ID) error {
	snapshots, err := openSnapshots(log, st)
	if err != nil {
		return err
	}
	tail, err := Survey(log, st)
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
