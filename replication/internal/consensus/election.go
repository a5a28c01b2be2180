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
	// silenceLimit is how long a follower goes without its leader before it stands for election.
	silenceLimit = electionTimeout * 3 / 2
	// fullTimeout is the election timeout while the disk is full. The node cannot win then, and each attempt would cost
	// the others an election.
	fullTimeout = 20 * time.Second
	fullPoll    = 100 * time.Millisecond
	// stallLimit is how long one append to the Raft log, or one apply, may take before the node gives
	// up leading. It is far above the pauses of a busy disk.
	stallLimit = 5 * time.Second
)

var errStalled = errors.New("this node's disk does not answer")

// watchSilence enforces silenceLimit. Raft checks its timer so seldom that it could take three timeouts.
func (g *Group) watchSilence() {
	for pause := silenceLimit; wake.Sleep(g.ctx, pause); {
		if pause = silenceLimit - time.Since(g.raft.LastContact()); pause > 0 {
			continue
		}
		pause = silenceLimit
		if g.Leader() != "" && !g.Leads() && g.config.Log.Full() == nil {
			g.campaign()
		}
	}
}

// campaign makes a follower stand for election now, unless it has heard from a leader within the timeout.
// Raft checks that when its timeout is lowered, so campaign doubles the timeout and then puts it back.
func (g *Group) campaign() {
	err := g.settings.change(
		func(c *raft.ReloadableConfig) { setTimeout(c, 2*c.HeartbeatTimeout) },
		func(c *raft.ReloadableConfig) { setTimeout(c, c.HeartbeatTimeout/2) })
	if err != nil {
		g.config.Logger.Warn("cannot start an election early", "error", err)
	}
}

func setTimeout(c *raft.ReloadableConfig, timeout time.Duration) {
	c.HeartbeatTimeout, c.ElectionTimeout = timeout, timeout
}

// AvoidLeadingWhileFull keeps this node from leading whenever its disk is full, until ctx ends. A leader
// steps down by itself if its log refuses an append, but not if only its store waits for space.
func (g *Group) AvoidLeadingWhileFull(ctx context.Context, alive func(member.ID) bool) {
	for wake.NextTick(ctx, fullPoll) {
		full, leads := g.config.Log.Full() != nil, g.raft.State() == raft.Leader
		timeout := electionTimeout
		if full && !leads { // A leader keeps the short timeout, which also sets the pace of its heartbeats.
			timeout = fullTimeout
		}
		if err := g.settings.change(func(c *raft.ReloadableConfig) { setTimeout(c, timeout) }); err != nil {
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

// change has Raft reload its configuration after each of the steps.
func (s *settings) change(steps ...func(*raft.ReloadableConfig)) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	config := s.raft.ReloadableConfig()
	for _, step := range steps {
		step(&config)
		err = errors.Join(err, s.raft.ReloadConfig(config))
	}
	return err
}
