package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/meter"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

const (
	// flushEvery bounds how much a quiet node has to apply again after a crash.
	flushEvery = 5 * time.Second
	// syncEvery is how much of the log may be left for a flush to sync. Raft's own syncs wait behind that.
	syncEvery = 2 * limits.MiB
)

// flushLoop flushes and trims until ctx ends, and raises the given signals after each time.
func (e *engine) flushLoop(ctx context.Context, afterFlush ...wake.Signal) {
	ticker := time.NewTicker(flushEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-e.flushSoon:
		case <-e.syncSoon:
			e.syncLog()
			continue
		}
		if err := e.Flush(); err != nil {
			return // The next Apply reports the error.
		}
		if err := e.trim(); err != nil {
			e.logger.Warn("cannot remove the segments that retention has given up", "error", err)
		}
		for _, signal := range afterFlush {
			signal.Raise()
		}
	}
}

// Flush makes everything applied so far durable, while Apply goes on. It waits for space. After Discard it does nothing.
func (e *engine) Flush() error {
	e.files.RLock()
	defer e.files.RUnlock()
	if err := e.flushHoldingFiles(); !errors.Is(err, ErrDiscarded) {
		return err
	}
	return nil
}

// flushHoldingFiles syncs the log before it commits the tables, so that they never point past its durable end.
func (e *engine) flushHoldingFiles() error {
	e.flushing.Lock()
	defer e.flushing.Unlock()
	e.mu.Lock()
	if e.closed == nil {
		e.tables.ReleaseFiles()
	}
	index, retention := e.machine.Head().Index, e.machine.Retention()
	if err := e.checkUsable(); err != nil || index == e.flushed && e.unflushed() == 0 {
		e.mu.Unlock()
		return err
	}
	topics := e.topics.Freeze()
	e.tables.Freeze()
	e.mu.Unlock()

	defer e.flushes.Since(time.Now())
	err := e.health.Retry(e.log.WritePending)
	if err == nil {
		err = e.log.Sync()
	}
	if err == nil {
		err = e.tables.Commit(topics)
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	if err != nil {
		return e.health.Fail(fmt.Errorf("flush the store in %s: %w", e.root, err))
	}
	e.tables.Thaw()
	if e.checkUsable() == nil { // An Apply that has failed meanwhile may have left half a commit.
		e.publish()
	}
	e.flushed, e.flushedRetention = index, retention
	return nil
}

// syncLog syncs the log between flushes. No flush may run meanwhile: if this sync fails, the
// kernel may drop the data, and the flush's sync would succeed without it.
func (e *engine) syncLog() {
	e.files.RLock()
	defer e.files.RUnlock()
	e.flushing.Lock()
	defer e.flushing.Unlock()
	if e.checkUsable() != nil {
		return
	}
	if err := e.log.Sync(); err != nil {
		_ = e.health.Fail(fmt.Errorf("sync the log in %s: %w", e.root, err)) // The next Apply reports the error.
	}
}

// trim removes the segments that retention had dropped by the last flush, once no open view can read them.
func (e *engine) trim() error {
	return e.ifUsable(func(r *replica) error {
		e.trimming.Lock()
		defer e.trimming.Unlock()
		e.mu.Lock()
		trimmed, earlier := r.flushedRetention.Trimmed.Position, e.openViews
		if e.checkUsable() != nil || !r.log.CanTrim(trimmed) {
			e.mu.Unlock()
			return nil
		}
		e.viewing.Lock()
		e.openViews = new(sync.WaitGroup)
		e.viewing.Unlock()
		e.mu.Unlock()
		earlier.Wait()
		return r.log.Trim(trimmed)
	})
}

// Flushed returns the last commit that a crash would not take back.
func (e *engine) Flushed() (index ident.Index) {
	e.locked(func(r *replica) { index = r.flushed })
	return index
}

// Unflushed estimates the bytes of the changes that are only in memory.
func (e *engine) Unflushed() (bytes int) {
	e.locked(func(r *replica) { bytes = r.unflushed() })
	return bytes
}

// Flushes returns the histogram of how long flushes have taken.
func (e *engine) Flushes() *meter.Latency { return &e.flushes }
