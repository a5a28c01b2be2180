package consensus

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/replication/internal/raftlog"
	"github.com/braidmq/braidmq/replication/internal/raftnet"
	"github.com/braidmq/braidmq/store"
)

// changeTimeout bounds the wait for Raft to begin a change of members.
const changeTimeout = 5 * time.Second

// Members lists the members, as far as this node knows.
func (g *Group) Members() []member.Membership {
	return membersIn(g.raft.GetConfiguration().Configuration())
}

// IsMember reports whether id is a member, as far as this node knows.
func (g *Group) IsMember(id member.ID) bool { return raftnet.IsMember(g.raft, id) }

// IsOnlyVoter reports whether this node is a quorum by itself.
func (g *Group) IsOnlyVoter() bool {
	return slices.Equal(raftnet.Voters(g.raft), []member.ID{g.config.Self})
}

// Add makes a node a member without a vote. It is sent a snapshot, which is smaller than the whole history.
func (g *Group) Add(ctx context.Context, id member.ID) error {
	if err := g.compactor.dropFirstEntry(ctx); err != nil {
		return err
	}
	raftID, addr := raftnet.Server(id)
	return await(ctx, g.raft.AddNonvoter(raftID, addr, 0, changeTimeout).Error)
}

// Promote makes a member a voter. Raft does not wait for it to catch up.
func (g *Group) Promote(ctx context.Context, id member.ID) error {
	raftID, addr := raftnet.Server(id)
	return await(ctx, g.raft.AddVoter(raftID, addr, 0, changeTimeout).Error)
}

// Remove takes a member out of the group.
func (g *Group) Remove(ctx context.Context, id member.ID) error {
	return await(ctx, g.raft.RemoveServer(raft.ServerID(id), 0, changeTimeout).Error)
}

// ConfirmLeadership returns nil if this node still leads. Its whole log is then committed and applied.
func (g *Group) ConfirmLeadership(ctx context.Context) error {
	return await(ctx, g.raft.Barrier(changeTimeout).Error)
}

func membersIn(c raft.Configuration) (members []member.Membership) {
	for _, s := range c.Servers {
		members = append(members, member.Membership{ID: member.ID(s.ID), Voter: s.Suffrage == raft.Voter})
	}
	return members
}

func configurationOf(members []member.Membership) (c raft.Configuration) {
	for _, m := range members {
		s := raft.Server{Suffrage: raft.Nonvoter}
		s.ID, s.Address = raftnet.Server(m.ID)
		if m.Voter {
			s.Suffrage = raft.Voter
		}
		c.Servers = append(c.Servers, s)
	}
	return c
}

func configurationEntry(term, index uint64, members []member.Membership) *raft.Log {
	return &raft.Log{Index: index, Term: term, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(configurationOf(members))}
}

// Survey reads the log of a stopped node: the term and the index at which it ends, and the members then.
func Survey(log *raftlog.Log, st *store.Store) (survey member.OfflineStatus, _ error) {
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
	return member.OfflineStatus{Term: member.Term(term), Index: end, Members: membersIn(members)}, nil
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
	current, _ := log.GetUint64([]byte(raftlog.CurrentTermKey))
	term, index := max(current, uint64(tail.Term), 1), uint64(tail.Index)
	alone := []member.Membership{{ID: self, Voter: true}}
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
