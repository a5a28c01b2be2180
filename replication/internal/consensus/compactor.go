package consensus

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

const (
	// entryOverhead makes many small entries count towards a snapshot too.
	entryOverhead = 512
	// While a follower takes a snapshot and for catchUpTime after, up to
	// heldSnapshots stretches of log are kept, or it would need another at once.
	catchUpTime   = 10 * time.Second
	heldSnapshots = 32
)

// compactor takes snapshots and trims the Raft log by bytes. Raft itself counts
// entries, which differ in size by a factor of a million.
type compactor struct {
	log       *Log
	snapshots *snapshots
	settings  *settings // set once Raft has started
	due       wake.Signal
	bytes     int // the FSM's

	mu sync.Mutex
	// marks are the indexes of recent snapshots, oldest first.
	marks []uint64
}

func newCompactor(log *Log, s *snapshots) *compactor {
	return &compactor{log: log, snapshots: s, due: wake.NewSignal(), marks: []uint64{s.index()}}
}

func (c *compactor) count(applied *raft.Log) {
	if c.bytes += len(applied.Data) + entryOverhead; c.bytes >= limits.SnapshotBytes {
		c.bytes = 0
		c.due.Raise()
	}
}

func (c *compactor) run(ctx context.Context, r *raft.Raft, logger *slog.Logger) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.due:
		}
		if err := c.compact(ctx, r, logger); err != nil && ctx.Err() == nil && c.log.Full() == nil {
			logger.Warn("cannot compact the Raft log; will try again", "error", err)
		}
	}
}

func (c *compactor) compact(ctx context.Context, r *raft.Raft, logger *slog.Logger) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	keep := limits.TrailingSnapshots
	if c.snapshots.sentWithin(catchUpTime) {
		keep = heldSnapshots
	}
	if len(c.marks) > keep {
		// At most two stretches go at a time: one long delete would stall commits.
		c.marks = c.marks[min(len(c.marks)-keep, 2):]
	}
	// Entry 1 always goes. A leader that has it sends no snapshot, even to a node that awaits one.
	last := r.LastIndex()
	err := c.snapshotKeeping(ctx, r, min(max(last-c.marks[0], limits.TrailingCommits), last-1))
	if err == nil && c.marks[0] > 0 {
		logger.Debug("compacted the Raft log", "through", c.marks[0])
	}
	c.marks = append(c.marks, c.snapshots.index())
	return err
}

// dropStart sees to it that the log does not reach back to its first entry.
func (c *compactor) dropStart(ctx context.Context, r *raft.Raft) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if first, err := c.log.FirstIndex(); err != nil || first != 1 {
		return err
	}
	return c.snapshotKeeping(ctx, r, r.LastIndex()-1)
}

func (c *compactor) snapshotKeeping(ctx context.Context, r *raft.Raft, trailing uint64) error {
	if err := c.settings.setTrailingLogs(trailing); err != nil {
		return err
	}
	if err := await(ctx, r.Snapshot()); !errors.Is(err, raft.ErrNothingNewToSnapshot) {
		return err
	}
	return nil
}
