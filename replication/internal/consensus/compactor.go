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
	"github.com/braidmq/braidmq/replication/internal/raftlog"
)

// While a follower is sent a snapshot, and for catchUpTime afterwards, the log is kept back to as
// many as heldSnapshots snapshots. That follower would otherwise need another snapshot at once.
const (
	catchUpTime   = 10 * time.Second
	heldSnapshots = 32
)

// compactor takes a snapshot after every limits.SnapshotBytes of log, and trims the log to the last
// few snapshots. Raft itself would count entries, which differ in size by a factor of a million.
// It also keeps a spare file ready while the log grows, which is until trimming has freed enough files.
type compactor struct {
	snapshots *snapshots
	settings  *settings // This is set once Raft has started.
	due       wake.Signal
	spareDue  wake.Signal
	// bytes is how much was applied since due was last raised. Only the FSM's goroutine uses it.
	bytes int

	mu sync.Mutex
	// taken has the indexes of the recent snapshots, oldest first.
	taken []uint64
}

func newCompactor(s *snapshots) *compactor {
	return &compactor{snapshots: s, due: wake.NewSignal(), spareDue: wake.NewSignal(), taken: []uint64{s.index()}}
}

func (c *compactor) count(applied *raft.Log) {
	const spareEvery = limits.RaftSegmentBytes / 4
	before := c.bytes
	c.bytes += raftlog.Size(applied)
	if c.bytes/spareEvery > before/spareEvery {
		c.spareDue.Raise()
	}
	if c.bytes >= limits.SnapshotBytes {
		c.bytes = 0
		c.due.Raise()
	}
	// A leader that joined late may send a snapshot for which a follower deletes its store. Every later leader must
	// then send one too, and Raft does that only if its log lacks entry 1. So every node drops that entry at a change
	// of members.
	if applied.Type == raft.LogConfiguration && applied.Index > 1 && c.snapshots.log.First() == 1 {
		c.due.Raise()
	}
}

func (c *compactor) run(ctx context.Context, logger *slog.Logger) {
	var sparing sync.WaitGroup
	defer sparing.Wait()
	sparing.Go(func() {
		for wake.Await(ctx, c.spareDue) {
			c.snapshots.log.AddSpare()
		}
	})
	for wake.Await(ctx, c.due) {
		err := c.compact(ctx, logger)
		if err != nil && ctx.Err() == nil && c.snapshots.log.Full() == nil {
			logger.Warn("cannot compact the Raft log; will try again", "error", err)
		}
	}
}

func (c *compactor) compact(ctx context.Context, logger *slog.Logger) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	keep := limits.TrailingSnapshots
	if c.snapshots.isFollowerCatchingUp() {
		keep = heldSnapshots
	}
	if len(c.taken) > keep {
		// The log's start moves by two snapshots at most, which bounds the work of one trim.
		c.taken = c.taken[min(len(c.taken)-keep, 2):]
	}
	// Entry 1 always goes, for the reason given in count.
	last := c.settings.raft.LastIndex()
	err := c.snapshot(ctx, min(max(last-c.taken[0], limits.TrailingCommits), last-1))
	if err == nil && c.taken[0] > 0 {
		logger.Debug("compacted the Raft log", "through", c.taken[0])
	}
	c.taken = append(c.taken, c.snapshots.index())
	return err
}

func (c *compactor) dropFirstEntry(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.snapshots.log.First() != 1 {
		return nil
	}
	return c.snapshot(ctx, c.settings.raft.LastIndex()-1)
}

// snapshot has Raft take a snapshot, and trim its log to so many trailing entries.
func (c *compactor) snapshot(ctx context.Context, trailing uint64) error {
	err := c.settings.change(func(config *raft.ReloadableConfig) { config.TrailingLogs = trailing })
	if err != nil {
		return err
	}
	if err := await(ctx, c.settings.raft.Snapshot().Error); !errors.Is(err, raft.ErrNothingNewToSnapshot) {
		return err
	}
	return nil
}
