package store

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/store/internal/query"
	"github.com/braidmq/braidmq/store/internal/schema"
)

const (
	// collectKeys is how many keys the collector examines in one view.
	collectKeys = 16384
	// Each time it has the lock, the collector deletes deleteKeys keys, plus keysPerMessage for each message
	// logged since the last time. A busy apply would otherwise make garbage faster than it is deleted.
	deleteKeys     = 256
	keysPerMessage = 8
	// collectRestRatio limits the time spent on live keys to a tenth of one core. Time spent on garbage
	// earns no rest: more would gather meanwhile, and each rest would be longer than the last.
	collectRestRatio = 9
	// minReleased is how much carried-over data must have been released to make a compaction worthwhile. It
	// must also be an eighth of what is still carried over, since the compaction may rewrite all of that.
	minReleased = 8 * limits.MiB
)

// reclaimer frees the space in the tables that retention has given up. It goes by the retention of the last flush,
// because a crash takes the store back there.
type reclaimer struct {
	engine interface {
		query.Store
		locked(use func(*replica))
		ifUsable(use func(*replica) error) error
	}
	logger    *slog.Logger
	flushSoon wake.Signal
	// deletedAt is where the log ended at the last call of deleteGarbage. The engine's lock guards it.
	deletedAt ident.Position
}

// collectLoop deletes garbage keys after each flush that has moved retention on.
func (c *reclaimer) collectLoop(ctx context.Context, flushed wake.Signal) {
	// A pass is also due for another replica, since an installed snapshot brings its sender's garbage.
	type pass struct {
		replica *replica
		trimmed entry.CutPoint
		horizon ident.Version
	}
	var last pass
	for wake.Await(ctx, flushed) && ctx.Err() == nil {
		var r state.Retention
		var next pass
		c.engine.locked(func(current *replica) {
			r = current.flushedRetention
			next = pass{current, r.Trimmed, r.Horizon}
		})
		if r.Trimmed.Position == 0 || next == last {
			continue
		}
		wasted, err := c.collect(ctx, r)
		if err != nil {
			c.logger.Warn("cannot delete the keys that retention has made void", "error", err)
		}
		last = next
		wake.Sleep(ctx, collectRestRatio*wasted)
	}
}

// collect deletes the keys that are garbage under r, and returns the time that it spent on live keys.
func (c *reclaimer) collect(ctx context.Context, r state.Retention) (wasted time.Duration, err error) {
	for _, table := range schema.GarbageTables {
		for from := []byte{table}; from != nil && err == nil && ctx.Err() == nil; {
			from, err = query.Read(c.engine, func(v *query.View) ([]byte, error) {
				began := time.Now()
				garbage, next, err := findGarbage(v, from, &r)
				wasted += time.Since(began) * time.Duration(collectKeys-len(garbage)) / collectKeys
				for len(garbage) > 0 && err == nil {
					garbage, err = c.deleteGarbage(garbage, &r)
				}
				return next, err
			})
		}
	}
	return wasted, err
}

// findGarbage examines collectKeys keys, starting at from. next is where to go on, or nil at the end of the table.
func findGarbage(v *query.View, from []byte, r *state.Retention) (garbage [][]byte, next []byte, _ error) {
	seen, damaged := 0, error(nil)
	err := v.Tables.Scan(from[:1], from, func(key, value []byte) bool {
		seen++
		if seen > collectKeys {
			next = bytes.Clone(key)
			return false
		}
		var isGarbage bool
		if isGarbage, damaged = schema.IsGarbage(key, value, r); isGarbage {
			garbage = append(garbage, bytes.Clone(key))
		}
		return damaged == nil
	})
	return garbage, next, cmp.Or(err, damaged)
}

// deleteGarbage takes the engine's lock once, deletes the first keys that are still garbage, and returns the others.
func (c *reclaimer) deleteGarbage(keys [][]byte, r *state.Retention) (left [][]byte, err error) {
	c.engine.locked(func(current *replica) {
		head := current.machine.Head().Position
		count := min(len(keys), deleteKeys+keysPerMessage*int(min(head-c.deletedAt, collectKeys)))
		c.deletedAt, left = head, keys[count:]
		for _, key := range keys[:count] {
			// Only a topic's record can have been written again since its key was found.
			if topic, _, isRow := schema.RowOf(key, nil); !isRow {
				current.tables.Delete(key)
			} else if err = current.topics.Collect(string(topic), r); err != nil {
				return
			}
		}
		if current.unflushed() > limits.UnflushedBytes {
			c.flushSoon.Raise()
		}
	})
	return left, err
}

// compactLoop compacts the carried-over messages once many have been released. Pebble frees a deleted value only when
// later writes cause a compaction of its range, and none may ever come near a backlog that has been delivered.
func (c *reclaimer) compactLoop(ctx context.Context, flushed wake.Signal) {
	for wake.Await(ctx, flushed) && ctx.Err() == nil {
		err := c.engine.ifUsable(func(current *replica) (err error) {
			isDue := c.startCompaction()
			for i := 0; isDue && err == nil && i < len(schema.CarriedTables); i++ {
				err = current.tables.CompactPrefix(ctx, schema.CarriedTables[i])
			}
			if isDue {
				c.engine.locked(func(*replica) { current.tables.ReleaseFiles() })
			}
			return err
		})
		if err != nil && ctx.Err() == nil {
			c.logger.Warn("cannot free the space of messages that are no longer carried over", "error", err)
		}
	}
}

// startCompaction reports whether enough has been released for a compaction, and if so starts to count anew.
func (c *reclaimer) startCompaction() (isDue bool) {
	c.engine.locked(func(current *replica) {
		// A release counts only once it is flushed, since Pebble has the deletions only then.
		left := max(carriedSize(current.flushedRetention), carriedSize(current.machine.Retention()))
		isDue = current.peakCarried >= left+max(minReleased, left/8)
		if isDue {
			current.peakCarried = left
		}
	})
	return isDue
}

func carriedSize(r state.Retention) entry.Size { return r.Owed + r.Values }
