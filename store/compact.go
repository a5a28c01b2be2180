package store

import (
	"context"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/schema"
)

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
