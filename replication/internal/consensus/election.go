package consensus

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/raftnet"
)

const (
	electionTimeout = raftnet.ElectionTimeout
	// fullTimeout is Raft's own election timeout while the disk is full. A node that becomes a candidate must write its
	// term in order to follow again.
	fullTimeout = 20 * time.Second
	fullPoll    = 100 * time.Millisecond
	// stallLimit is how long one append to the Raft log, or one apply, may take before the node gives
	// up leading. It is far above the pauses of a busy disk.
	stallLimit = 5 * time.Second
)

var errStalled = errors.New("this node's disk does not answer")

// SetGone says whether a member's process seems to have ended. A leader that is gone is replaced without a timeout.
func (g *Group) SetGone(id member.ID, gone bool) { g.elector.SetGone(id, gone) }

// AvoidLeadingWhileFull keeps this node from leading whenever its disk is full, until ctx ends. A leader
// steps down by itself if its log refuses an append, but not if only its store waits for space.
func (g *Group) AvoidLeadingWhileFull(ctx context.Context, alive func(member.ID) bool) {
	for wake.NextTick(ctx, fullPoll) {
		full, leads := g.config.Log.Full() != nil, g.raft.State() == raft.Leader
		timeout := electionTimeout
		if full && !leads { // A leader keeps the short timeout, which also sets the pace of its heartbeats.
			timeout = fullTimeout
		}
		if err := g.settings.change(func(c *raft.ReloadableConfig) { c.HeartbeatTimeout, c.ElectionTimeout = timeout, timeout }); err != nil {
			g.config.Logger.Warn("cannot change the election timeout", "error", err)
		}
		if full && leads {
			if err := g.HandOver(ctx, alive); err != nil {
				g.config.Logger.Debug("cannot hand over leadership", "error", err)
			}
			g.raft.Barrier(fullPoll) // The log refuses this entry, so a node that still leads steps down.
		}
	}
}

// diskProblem is for raftnet.Config. Raft itself would keep a leader that can commit nothing.
func (g *Group) diskProblem() error {
	isOverdue := func(since *time.Time) bool { return since != nil && time.Since(*since) > stallLimit }
	if !isOverdue(g.config.Log.AppendingSince()) && !isOverdue(g.fsm.applyingSince.Load()) {
		return g.config.Log.Err()
	}
	g.stallWarnings.Do(func() {
		g.config.Logger.Warn("a write to the disk has not returned; this node will not lead until it does", "after", stallLimit)
	})
	return errStalled
}

// settings is the only writer of Raft's reloadable configuration. Raft replaces that as a whole,
// so two goroutines that each changed one field could undo each other's change.
type settings struct {
	mu   sync.Mutex
	raft *raft.Raft
}

func (s *settings) change(edit func(*raft.ReloadableConfig)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	config := s.raft.ReloadableConfig()
	edit(&config)
	return s.raft.ReloadConfig(config)
}
