package consensus

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

const (
	// fullTimeout is the election timeout of a node whose disk is full. It cannot win, and
	// each of its bids would cost the others an election.
	fullTimeout = 20 * time.Second
	fullLook    = 100 * time.Millisecond
)

// room is whether the disk is taken to be full.
type room struct {
	mu      sync.Mutex
	lacking error
	// stopping means that no write may wait any more.
	stopping bool
	changed  wake.Broadcast
}

func (r *room) lack(cause error) { r.set(func() { r.lacking = cause }) }

func (r *room) set(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	r.changed.Notify()
}

// insist repeats a write that has found the disk full, each time that there is room again.
func (r *room) insist(write func() error) error {
	err := write()
	for fsutil.IsFull(err) {
		r.mu.Lock()
		lacking, stopping, changed := r.lacking, r.stopping, r.changed.Changed()
		r.mu.Unlock()
		switch {
		case stopping:
			return err
		case lacking == nil:
			err = write()
		default:
			<-changed
		}
	}
	return err
}

// Full is the write that found the disk full, or nil. Until SetFull(nil), the log takes no entry and no vote.
func (l *Log) Full() error {
	l.room.mu.Lock()
	defer l.room.mu.Unlock()
	return l.room.lacking
}

// SetFull says that another write has found the disk full or, with nil, that there is room again.
func (l *Log) SetFull(cause error) { l.room.lack(cause) }

// StopWaiting makes a write that waits for space fail, now or later. It comes before Group.Close.
func (l *Log) StopWaiting() { l.room.set(func() { l.room.stopping = true }) }

// StandAside keeps this node from leading for as long as its disk is full, until ctx ends.
// A leader whose append is refused steps down by itself, but one whose store waits for space
// gets as far as no append.
func (g *Group) StandAside(ctx context.Context, alive func(member.ID) bool) {
	for wake.NextTick(ctx, fullLook) {
		full, leads := g.config.Log.Full() != nil, g.raft.State() == raft.Leader
		timeout := electionTimeout
		if full && !leads { // A leader's heartbeats go by the same timeout.
			timeout = fullTimeout
		}
		if err := g.settings.setTimeout(timeout); err != nil {
			g.config.Logger.Warn("cannot change the election timeout", "error", err)
		}
		if full && leads {
			if err := g.HandOver(ctx, alive); err != nil {
				g.config.Logger.Debug("cannot hand over leadership", "error", err)
			}
			// Refused by the log, this ends the reign in any case.
			g.raft.Barrier(fullLook)
		}
	}
}
