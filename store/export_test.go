package store

import (
	"errors"
	"log/slog"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// OpenSmall is Open with segments of a message or two.
func OpenSmall(fs vfs.FS, dir string, logger *slog.Logger) (*Store, error) {
	return openLasting(host.Host{FS: fs}, dir, logger, 100)
}

// ReadTables lets tests see the tables that no method of Store shows.
func (s *Store) ReadTables(use func(schema.Reader)) error {
	_, err := read(s, nil, func(v *view) (struct{}, error) {
		use(v.tables)
		return struct{}{}, nil
	})
	return err
}

// Reclaim does at once what the store does in its own time after a flush.
func (s *Store) Reclaim() error { return errors.Join(s.Flush(), s.ReclaimFlushed()) }

// ReclaimFlushed is Reclaim without the flush.
func (s *Store) ReclaimFlushed() error {
	trimmed := s.trim()
	_, err := s.collect(s.durable())
	return errors.Join(trimmed, err)
}

// Readers changes when a trim begins to wait for reads.
func (s *Store) Readers() *sync.WaitGroup {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.readers
}

// FlushSoon does not wait for the next turn of the background flush.
func (s *Store) FlushSoon() { s.flushSoon.Raise() }

// CollectAround runs between after a collection has taken its view.
func (s *Store) CollectAround(between func()) error {
	r := s.durable()
	_, err := read(s, nil, func(v *view) (_ struct{}, err error) {
		between()
		for _, table := range schema.GarbageTables {
			garbage, _, failure := v.garbage([]byte{table}, &r)
			for err = errors.Join(err, failure); len(garbage) > 0 && err == nil; {
				garbage, err = s.deleteGarbage(garbage, &r)
			}
		}
		return struct{}{}, err
	})
	return err
}

// TurnSize is how many keys the collector deletes if it takes a turn now.
func (s *Store) TurnSize() (int, error) {
	r, absent := s.durable(), slices.Repeat([][]byte{{0xff}}, collectKeys)
	left, err := s.deleteGarbage(absent, &r)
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
	var (
		newest schema.Newest
		err    error
	)
	return read(s, func(*view) { newest, err = s.topics.Newest(topic) }, func(v *view) (Record, error) {
		record := Record{Newest: newest.Live(&v.retention).Ref}
		if err == nil {
			record.Value, err = schema.GetValue(v.tables, &v.retention, topic)
		}
		return record, err
	})
}

// SearchPauses counts the places at which the search for one page of a backlog lets other clients go first.
func (s *Store) SearchPauses(filters []string, through ident.Position) (pauses int, _ error) {
	err := Reader{Store: s}.find(&search{through: through}, filters, func() { pauses++ })
	return pauses, err
}
