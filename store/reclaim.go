package store

import (
	"bytes"
	"cmp"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

const (
	// collectKeys is how many keys one view of a collection looks at.
	collectKeys = 4096
	// collectRest makes collections take a tenth of one core at most.
	collectRest = 9
)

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
	gone, earlier := s.flushedRetention.Gone.Position, s.readers
	if s.failure != nil || !s.log.Spent(gone) {
		s.mu.Unlock()
		return nil
	}
	s.readers = new(sync.WaitGroup)
	s.mu.Unlock()
	earlier.Wait()
	return s.log.Trim(gone)
}

func (s *Store) collectInBackground() {
	var (
		collected state.Retention
		// in is the copy that was collected. An installed one brings its sender's garbage.
		in *replica
	)
	for {
		select {
		case <-s.closing:
			return
		case <-s.collectSoon:
		}
		s.mu.Lock()
		r, current, began := s.flushedRetention, s.replica, time.Now()
		s.mu.Unlock()
		if r.Gone.Position == 0 || current == in && r.Gone == collected.Gone && r.Horizon == collected.Horizon {
			continue
		}
		if err := s.collect(r); err != nil {
			s.logger.Warn("cannot delete the keys that retention has made void", "error", err)
		}
		collected, in = r, current
		select {
		case <-s.closing:
			return
		case <-time.After(collectRest * time.Since(began)):
		}
	}
}

// collect deletes the keys that r makes void. It changes nothing that can be read.
func (s *Store) collect(r state.Retention) error {
	for _, table := range schema.GarbageTables {
		for from := []byte{table}; from != nil; {
			select {
			case <-s.closing:
				return nil
			default:
			}
			var err error
			if from, err = read(s, nil, func(v *view) ([]byte, error) { return s.collectSome(v, from, &r) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// collectSome returns the key to go on from, or nil at the end of from's table.
func (s *Store) collectSome(v *view, from []byte, r *state.Retention) (next []byte, _ error) {
	var (
		seen    int
		garbage [][]byte
		damaged error
	)
	err := v.tables.Scan(from[:1], from, func(key, value []byte) bool {
		if seen++; seen > collectKeys {
			next = bytes.Clone(key)
			return false
		}
		var void bool
		if void, damaged = schema.IsGarbage(key, value, r); void {
			garbage = append(garbage, bytes.Clone(key))
		}
		return damaged == nil
	})
	for i := 0; err == nil && i < len(garbage); i++ {
		err = s.deleteGarbage(garbage[i], r)
	}
	return next, cmp.Or(err, damaged)
}

// deleteGarbage looks at a record again, which apply may have begun anew meanwhile.
func (s *Store) deleteGarbage(key []byte, r *state.Retention) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if void, err := schema.IsStillGarbage(s.tables, s.topics.Newest, key, r); !void {
		return err
	}
	if s.tables.Delete(key); s.unflushed() > limits.UnflushedBytes {
		s.flushSoon.Raise()
	}
	return nil
}
