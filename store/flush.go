package store

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// flushEvery bounds how much a quiet node applies again after a crash.
const flushEvery = 5 * time.Second

// syncEvery bounds what a flush has left to sync of the log. Raft's own syncs wait behind that.
const syncEvery = 2 * limits.MiB

func (s *Store) flushInBackground() {
	ticker := time.NewTicker(flushEvery)
	defer ticker.Stop()
	for {
		select {
		case <-s.closing:
			return
		case <-ticker.C:
		case <-s.flushSoon:
		case <-s.syncSoon:
			s.syncLog()
			continue
		}
		if s.Flush() != nil {
			return // the next Apply reports it
		}
		if err := s.trim(); err != nil {
			s.logger.Warn("cannot remove the segments that retention has given up", "error", err)
		}
		s.collectSoon.Raise()
		s.compactSoon.Raise()
	}
}

// syncLog keeps flushes out, since after a failed sync the next may succeed without the data.
func (s *Store) syncLog() {
	s.files.RLock()
	defer s.files.RUnlock()
	s.flushing.Lock()
	defer s.flushing.Unlock()
	s.mu.Lock()
	refusal := s.refusal()
	s.mu.Unlock()
	if refusal != nil {
		return
	}
	if err := s.log.Sync(); err != nil {
		_ = s.health.Fail(fmt.Errorf("sync the log in %s: %w", s.dir, err)) // the next Apply reports it
	}
}

// Flush makes everything applied so far durable. Apply goes on meanwhile. On a full disk it
// waits for space. After Discard it has nothing to do.
func (s *Store) Flush() error {
	s.files.RLock()
	defer s.files.RUnlock()
	if err := s.flushHoldingFiles(); !errors.Is(err, ErrDiscarded) {
		return err
	}
	return nil
}

func (s *Store) flushHoldingFiles() error {
	s.flushing.Lock()
	defer s.flushing.Unlock()
	s.mu.Lock()
	index, retention := s.machine.Head().Index, s.machine.Retention()
	if err := s.refusal(); err != nil || index == s.flushed && s.unflushed() == 0 {
		s.mu.Unlock()
		return err
	}
	tables, topics := s.tables.Freeze(), s.topics.Freeze()
	s.mu.Unlock()

	defer s.flushes.Since(time.Now())
	// The log goes first, so that the tables never point past its durable end.
	err := s.health.Retry(s.log.Drain)
	if err == nil {
		err = s.log.Sync()
	}
	if err == nil {
		err = tables.Commit(topics)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		return s.health.Fail(fmt.Errorf("flush the store in %s: %w", s.dir, err))
	}
	s.tables.Thaw()
	s.flushed, s.flushedRetention = index, retention
	return nil
}

// durable is retention as of the last flush. Only what that has given up may be deleted,
// since a crash takes the store back there.
func (s *Store) durable() state.Retention {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.flushedRetention
}

// trim removes the segments that are gone, once the reads that may be in them are over.
func (s *Store) trim() error {
	s.files.RLock()
	defer s.files.RUnlock()
	s.trimming.Lock()
	defer s.trimming.Unlock()
	s.mu.Lock()
	gone, earlier := s.flushedRetention.Trimmed.Position, s.readers
	if s.refusal() != nil || !s.log.Spent(gone) {
		s.mu.Unlock()
		return nil
	}
	s.readers = new(sync.WaitGroup)
	s.mu.Unlock()
	earlier.Wait()
	return s.log.Trim(gone)
}

// link takes the tables before the log. The log may then be longer than the
// tables say, which is what Open expects after a crash anyway.
func (s *Store) link(root string) error {
	s.files.RLock()
	defer s.files.RUnlock()
	s.trimming.Lock()
	defer s.trimming.Unlock()
	if err := s.flushHoldingFiles(); err != nil {
		return err
	}
	gone := s.durable().Trimmed.Position // no later than the checkpoint's
	s.flushing.Lock()
	err := s.tables.Checkpoint(s.fs.PathJoin(root, tablesDir))
	s.flushing.Unlock()
	if err == nil {
		err = s.log.Link(s.fs.PathJoin(root, logDir), gone)
	}
	return s.health.Note(err)
}
