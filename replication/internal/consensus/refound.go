package consensus

import (
	"errors"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/store"
)

// Tail is how far the Raft log of a stopped node reaches. Of two nodes, the one with the
// higher Term, or else the higher Index, has all that the other has seen committed.
type Tail struct {
	Term  member.Term
	Index ident.Index
	Seats []member.Seat
}

// ReadTail looks at a log that no Group is using.
func ReadTail(log *Log, st *store.Store) (Tail, error) {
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
	base := s.latest.Meta
	term, index, seats := base.Term, base.Index, base.Configuration
	last, err := s.log.LastIndex()
	for err == nil && index < last {
		var log raft.Log
		if index++; s.log.GetLog(index, &log) != nil {
			return Tail{}, fmt.Errorf("entry %d of the Raft log cannot be read: use another node, or a backup", index)
		}
		if term = log.Term; log.Type == raft.LogConfiguration {
			seats = raft.DecodeConfiguration(log.Data)
		}
	}
	return Tail{Term: member.Term(term), Index: max(ident.Index(index), s.store.Head().Index), Seats: seatsIn(seats)}, err
}

// Refound makes self the only member. The node then commits all that its log holds, since it
// cannot tell which of those entries were acknowledged. Each step can be repeated.
func Refound(log *Log, st *store.Store, self member.ID) error {
	snapshots, err := openSnapshots(log, st)
	if err != nil {
		return err
	}
	tail, err := snapshots.tail()
	last, lastErr := log.LastIndex()
	current, _ := log.GetUint64([]byte(currentTermKey)) // zero in a new log
	if err := errors.Join(err, lastErr); err != nil {
		return err
	}
	term, index := max(current, uint64(tail.Term), 1), uint64(tail.Index)
	alone := configurationOf([]member.Seat{{ID: self, Voter: true}})
	if err := log.SetUint64([]byte(currentTermKey), term); err != nil {
		return err
	}
	if index > last { // the store skips the commits that it has, so the log must go on from there
		meta := raft.SnapshotMeta{Version: raft.SnapshotVersionMax, ID: localID, Index: index, Term: term, Configuration: alone, ConfigurationIndex: index}
		if err := snapshots.keep(snapshot{Meta: meta, Applied: st.Head().Index, Installed: true}); err != nil {
			return err
		}
		if err := log.startAfter(commitPoint{term, index}); err != nil {
			return err
		}
	}
	return log.StoreLog(&raft.Log{Index: index + 1, Term: term, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(alone)})
}
