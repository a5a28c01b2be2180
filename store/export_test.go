package store

import (
	"errors"
	"log/slog"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/disk"
	"github.com/braidmq/braidmq/store/internal/kv"
	"github.com/braidmq/braidmq/store/internal/query"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// OpenSmall is Open with segments of a message or two.
func OpenSmall(fs vfs.FS, dir string, logger *slog.Logger) (*Store, error) {
	s, err := open(directory{fs, dir, new(disk.Health)}, options{logger, kv.Open, 100})
	if err == nil {
		s.health.WaitForSpace(true)
	}
	return s, err
}

// ReadTables lets tests see the tables that no method of Store shows.
func (s *Store) ReadTables(use func(schema.Reader)) error {
	_, err := query.Read(s, func(v *query.View) (struct{}, error) {
		use(v.Tables)
		return struct{}{}, nil
	})
	return err
}

// Reclaim does at once what the store does in its own time after a flush.
func (s *Store) Reclaim() error { return errors.Join(s.Flush(), s.ReclaimFlushed()) }

// ReclaimFlushed is Reclaim without the flush.
func (s *Store) ReclaimFlushed() error {
	trimmed := s.trim()
	_, err := s.reclaimer.collect(s.running, s.lastFlushedRetention())
	return errors.Join(trimmed, err)
}

func (s *Store) lastFlushedRetention() (retention state.Retention) {
	s.locked(func(r *replica) { retention = r.flushedRetention })
	return retention
}

// OpenViews changes when a trim begins to wait for reads.
func (s *Store) OpenViews() *sync.WaitGroup {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.openViews
}

// FlushSoon starts the background flush without waiting for its ticker.
func (s *Store) FlushSoon() { s.flushSoon.Raise() }

// CollectAround collects garbage, and calls between once the collector has opened its view.
func (s *Store) CollectAround(between func()) error {
	r := s.lastFlushedRetention()
	_, err := query.Read(s, func(v *query.View) (_ struct{}, err error) {
		between()
		for _, table := range schema.GarbageTables {
			garbage, _, failure := findGarbage(v, []byte{table}, &r)
			for err = errors.Join(err, failure); len(garbage) > 0 && err == nil; {
				garbage, err = s.reclaimer.deleteGarbage(garbage, &r)
			}
		}
		return struct{}{}, err
	})
	return err
}

// KeysPerDelete returns how many keys the collector deletes if it takes the lock now.
func (s *Store) KeysPerDelete() (int, error) {
	r, absent := s.lastFlushedRetention(), slices.Repeat([][]byte{{0xff}}, collectKeys)
	left, err := s.reclaimer.deleteGarbage(absent, &r)
	return len(absent) - len(left), err
}

// Record is what is known of one topic.
type Record struct {
	// Newest is the message with the highest version.
	Newest state.Ref
	Value  state.Value
}

// Record returns a topic's record, which is zero if it has no message. Its cost
// does not depend on the topic's history or refs.
func (s *Store) Record(topic string) (Record, error) {
	return query.Read(s, func(v *query.View) (record Record, err error) {
		var last ident.Position
		s.locked(func(r *replica) {
			index := r.topics.Index(topic)
			record.Newest, err = r.topics.Newest(topic)
			err = errors.Join(err, index.ScanBack(r.tables, v.Head, func(slot schema.Slot) bool {
				last = slot.Position()
				return false
			}))
		})
		if v.Retention.IsVoid(last, record.Newest.Stamp.Version) {
			record.Newest = state.Ref{}
		}
		if err == nil {
			record.Value, err = schema.GetValue(v.Tables, &v.Retention, topic)
		}
		return record, err
	})
}

// HoldFlushing takes the lock of a flush that waits for space, and returns the function that releases it.
func (s *Store) HoldFlushing() (release func()) {
	s.flushing.Lock()
	return s.flushing.Unlock
}
