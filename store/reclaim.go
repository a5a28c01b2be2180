package store

import (
	"bytes"
	"cmp"
	"context"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/schema"
)

const (
	// collectKeys is how many keys one view of a collection looks at.
	collectKeys = 16384
	// A turn at the lock deletes deleteKeys of them, and keysPerMessage for each message since the last
	// turn. A busy apply takes every other turn, and would otherwise make garbage faster than it goes.
	deleteKeys     = 256
	keysPerMessage = 8
	// collectRest makes passing over live keys take a tenth of one core at most. Garbage earns
	// no rest: more would gather during it, and each rest would be longer than the last.
	collectRest = 9
)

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
		r, current := s.flushedRetention, s.replica
		s.mu.Unlock()
		if r.Trimmed.Position == 0 || current == in && r.Trimmed == collected.Trimmed && r.Horizon == collected.Horizon {
			continue
		}
		wasted, err := s.collect(r)
		if err != nil {
			s.logger.Warn("cannot delete the keys that retention has made void", "error", err)
		}
		collected, in = r, current
		select {
		case <-s.closing:
			return
		case <-time.After(collectRest * wasted):
		}
	}
}

// collect deletes the keys that r makes void, and returns the time that it spent on
// others. It changes nothing that can be read.
func (s *Store) collect(r state.Retention) (wasted time.Duration, _ error) {
	for _, table := range schema.GarbageTables {
		for from := []byte{table}; from != nil; {
			select {
			case <-s.closing:
				return wasted, nil
			default:
			}
			var err error
			from, err = read(s, nil, func(v *view) ([]byte, error) {
				began := time.Now()
				garbage, next, err := v.garbage(from, &r)
				wasted += time.Since(began) * time.Duration(collectKeys-len(garbage)) / collectKeys
				for len(garbage) > 0 && err == nil {
					garbage, err = s.deleteGarbage(garbage, &r)
				}
				return next, err
			})
			if err != nil {
				return wasted, err
			}
		}
	}
	return wasted, nil
}

// garbage also returns the key to go on from, or nil at the end of from's table.
func (v *view) garbage(from []byte, r *state.Retention) (garbage [][]byte, next []byte, _ error) {
	var (
		seen    int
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
	return garbage, next, cmp.Or(err, damaged)
}

// deleteGarbage takes one turn, and returns the keys that are left. It looks at each record
// again, which apply may have begun anew meanwhile.
func (s *Store) deleteGarbage(keys [][]byte, r *state.Retention) (left [][]byte, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tables.BeginBurst()
	defer s.tables.EndBurst()
	head := s.machine.Head().Position
	turn := min(len(keys), deleteKeys+keysPerMessage*int(min(head-s.deletedAt, collectKeys)))
	s.deletedAt = head
	for _, key := range keys[:turn] {
		if void, err := schema.IsStillGarbage(s.tables, s.topics.Newest, key, r); err != nil {
			return nil, err
		} else if void {
			s.tables.Delete(key)
		}
	}
	if s.unflushed() > limits.UnflushedBytes {
		s.flushSoon.Raise()
	}
	return keys[turn:], nil
}

// Pebble frees a deleted value only when later writes cause a compaction of its range. No write may
// ever come near a backlog that was carried over and then delivered, so the store asks for one.

// leastReleased is the smallest release that is worth a compaction. It must also be an eighth of
// what is still carried over, since the compaction may write all of that again.
const leastReleased = 8 * limits.MiB

func carriedSize(r state.Retention) entry.Size { return r.Owed + r.Values }

func (s *Store) compactInBackground() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	s.background.Go(func() {
		<-s.closing
		cancel()
	})
	for {
		select {
		case <-s.closing:
			return
		case <-s.compactSoon:
		}
		if err := s.compactReleased(ctx); err != nil && ctx.Err() == nil {
			s.logger.Warn("cannot free the space of messages that are no longer carried over", "error", err)
		}
	}
}

func (s *Store) compactReleased(ctx context.Context) error {
	s.files.RLock()
	defer s.files.RUnlock()
	s.mu.Lock()
	// A release counts only once it is flushed, and Pebble has the deletions.
	left := max(carriedSize(s.flushedRetention), carriedSize(s.machine.Retention()))
	isDue := s.refusal() == nil && s.mostCarried >= left+max(leastReleased, left/8)
	if isDue {
		s.mostCarried = left
	}
	s.mu.Unlock()
	for i := 0; isDue && i < len(schema.CarriedTables); i++ {
		if err := s.tables.CompactPrefix(ctx, schema.CarriedTables[i]); err != nil {
			return err
		}
	}
	return nil
}
