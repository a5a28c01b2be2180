package store

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

// ErrDiscarded is the error of every read and of Apply, from Discard until Install.
var ErrDiscarded = errors.New("this node has deleted its store to make room for a snapshot, and has not yet received that")

// link flushes, and makes root a copy of the replica out of hard links. It takes the tables before the
// log. The log may then be longer than the tables say, which Open expects after a crash anyway.
func (e *engine) link(root string) error {
	e.files.RLock()
	defer e.files.RUnlock()
	e.trimming.Lock()
	defer e.trimming.Unlock()
	if err := e.flushHoldingFiles(); err != nil {
		return err
	}
	e.flushing.Lock()
	trimmed := e.flushedRetention.Trimmed.Position
	err := e.tables.Checkpoint(e.fs.PathJoin(root, tablesDir))
	e.flushing.Unlock()
	if err == nil {
		err = e.log.Link(e.fs.PathJoin(root, logDir), trimmed)
	}
	return e.health.Note(err)
}

// tryCheckpoint makes dir a copy of the flushed tables. It gives up during a flush, which may be waiting for space.
func (e *engine) tryCheckpoint(dir string) (done bool, _ error) {
	e.files.RLock()
	defer e.files.RUnlock()
	if err := e.checkUsable(); err != nil || !e.flushing.TryLock() {
		return false, err
	}
	defer e.flushing.Unlock()
	return true, e.health.ReadFailed(e.tables.Checkpoint(dir))
}

// needs reports whether a snapshot is ahead of the store, or the store has been discarded.
func (e *engine) needs(snapshot ident.Index) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return snapshot > e.machine.Head().Index || snapshot > 0 && e.isDiscarded()
}

// installReceived replaces the replica with the one in receivedDir. If that fails, the store stops for good.
func (e *engine) installReceived() error {
	e.files.Lock()
	defer e.files.Unlock()
	e.mu.Lock()
	defer e.mu.Unlock()
	var err error
	if !e.isDiscarded() {
		if err := e.checkUsable(); err != nil {
			return err
		}
		err = e.close()
	}
	if err = errors.Join(err, e.health.Failure()); err == nil {
		err = e.rename(receivedDir, nextDir)
	}
	var installed *replica
	if err == nil {
		installed, err = e.openCurrent()
	}
	if err != nil {
		e.closed = fmt.Errorf("%w: %w", errClosed, e.health.Fail(fmt.Errorf("install a snapshot: %w", err)))
		return e.closed
	}
	e.replica, e.closed = installed, nil
	e.advanceClocks(installed.machine.Head())
	return nil
}

// Discard deletes the store's files, to free space for Receive. Until Install, only methods such as Head and Origin
// work, which need no file. A crash leaves the store whole or empty. A fork keeps its files until it is closed.
func (e *engine) Discard() error {
	if err := e.moveToDiscarded(); err != nil {
		return fmt.Errorf("delete the store: %w", err)
	}
	return e.fs.RemoveAll(e.path(discardedDir))
}

func (e *engine) moveToDiscarded() error {
	// Trouble comes first, because a write that waits for space holds e.files.
	if err := cmp.Or(e.Trouble(), fsutil.MkdirAll(e.fs, e.path(scratchDir))); err != nil {
		return err
	}
	e.files.Lock()
	defer e.files.Unlock()
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.isDiscarded() {
		return nil
	}
	if err := e.checkUsable(); err != nil {
		return err
	}
	err := errors.Join(e.close(), e.health.Failure())
	if err == nil {
		err = e.rename(currentDir, discardedDir)
	}
	e.closed = ErrDiscarded
	if err != nil {
		e.closed = fmt.Errorf("%w: %w", errClosed, e.health.Fail(err))
	}
	return err
}

// isDiscarded reports whether the store is between Discard and Install. The caller holds mu.
func (e *engine) isDiscarded() bool { return errors.Is(e.closed, ErrDiscarded) }
