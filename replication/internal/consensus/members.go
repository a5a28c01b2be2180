package consensus

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/member"
)

// changeTimeout bounds the wait for Raft to take up a change of members.
const changeTimeout = 5 * time.Second

// Raft's address of a node is its ID. The link looks up the real address at each
// dial, so a node that moves needs no change of configuration, and no quorum.
func server(id member.ID) (raft.ServerID, raft.ServerAddress) {
	return raft.ServerID(id), raft.ServerAddress(id)
}

func configurationOf(seats []member.Seat) raft.Configuration {
	var c raft.Configuration
	for _, seat := range seats {
		s := raft.Server{Suffrage: raft.Nonvoter}
		if s.ID, s.Address = server(seat.ID); seat.Voter {
			s.Suffrage = raft.Voter
		}
		c.Servers = append(c.Servers, s)
	}
	return c
}

func seatsOf(r *raft.Raft) []member.Seat { return seatsIn(r.GetConfiguration().Configuration()) }

func seatsIn(c raft.Configuration) []member.Seat {
	var seats []member.Seat
	for _, s := range c.Servers {
		seats = append(seats, member.Seat{ID: member.ID(s.ID), Voter: s.Suffrage == raft.Voter})
	}
	return seats
}

func seated(r *raft.Raft, id member.ID) bool {
	return slices.ContainsFunc(seatsOf(r), func(s member.Seat) bool { return s.ID == id })
}

// Seats lists the members, as far as this node knows.
func (g *Group) Seats() []member.Seat { return seatsOf(g.raft) }

// Seated reports whether id is a member, as far as this node knows.
func (g *Group) Seated(id member.ID) bool { return seated(g.raft, id) }

func (g *Group) voters() []member.ID {
	var voters []member.ID
	for _, seat := range g.Seats() {
		if seat.Voter {
			voters = append(voters, seat.ID)
		}
	}
	return voters
}

// IsOnlyVoter reports whether this node is a quorum by itself.
func (g *Group) IsOnlyVoter() bool { return slices.Equal(g.voters(), []member.ID{g.config.Self}) }

// Add seats a node as a non-voter. It is sent a snapshot, which costs the size of
// the state, instead of replaying every operation that ever was.
func (g *Group) Add(ctx context.Context, id member.ID) error {
	if err := g.compactor.dropStart(ctx, g.raft); err != nil {
		return err
	}
	raftID, addr := server(id)
	return await(ctx, g.raft.AddNonvoter(raftID, addr, 0, changeTimeout))
}

// Promote makes a member a voter. Raft does not wait for it to catch up.
func (g *Group) Promote(ctx context.Context, id member.ID) error {
	raftID, addr := server(id)
	return await(ctx, g.raft.AddVoter(raftID, addr, 0, changeTimeout))
}

// Remove takes away a member's seat.
func (g *Group) Remove(ctx context.Context, id member.ID) error {
	return await(ctx, g.raft.RemoveServer(raft.ServerID(id), 0, changeTimeout))
}

// Confirm returns nil if this node still leads, and all that it knows of the seats is committed.
func (g *Group) Confirm(ctx context.Context) error {
	return await(ctx, g.raft.Barrier(changeTimeout))
}
