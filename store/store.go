package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/meter"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/store/internal/disk"
	"github.com/braidmq/braidmq/store/internal/kv"
	"github.com/braidmq/braidmq/store/internal/rules"
	"github.com/braidmq/braidmq/store/internal/schema"
	"github.com/braidmq/braidmq/store/internal/seglog"
	"github.com/braidmq/braidmq/store/internal/topics"
	"github.com/braidmq/braidmq/store/internal/unmatched"
)

var errClosed = errors.New("the store is closed")

// Store is safe for concurrent use. Its locks are taken in the order listed.
type Store struct {
	fs     vfs.FS
	dir    string
	logger *slog.Logger
	layout
	health *disk.Health
	reads  *fair.Scheduler

	// files is held for reading by whoever uses replica's files, and for writing
	// to swap or close them.
	files sync.RWMutex
	// trimming keeps segments from being removed while an export links them.
	trimming sync.Mutex
	// flushing allows one flush at a time.
	flushing sync.Mutex
	flushed  ident.Index
	flushes  meter.Latency
	// mu guards what is in memory. Readers hold it only to take a view.
	mu sync.Mutex
	*replica
	// closed is set once replica's files are.
	closed           error
	flushedRetention state.Retention
	// deletedAt is the head at the collector's last turn.
	deletedAt ident.Position
	// readers counts the views that were taken since segments were last removed.
	readers *sync.WaitGroup
	// originNames and sites spare the lock to each delivery that needs its origin.
	originNames, sites sync.Map

	// received is the index of the copy that Receive staged.
	received ident.Index

	clocks clocks

	syncSoon, flushSoon, collectSoon, compactSoon wake.Signal
	closing                                       chan struct{}
	background                                    sync.WaitGroup
}

// replica is one open copy of the state.
type replica struct {
	tables  *kv.DB
	topics  *topics.Table
	log     *seglog.Log
	machine *rules.Machine
	// unmatchedValues is about the names that have a retained value.
	unmatchedValues unmatched.Cache
	// mostCarried is the most that was carried over since the last compaction of those tables.
	mostCarried entry.Size
}

// Open opens or creates the store in dir. It fails on a full disk; later writes wait for space.
func Open(h host.Host, dir string, logger *slog.Logger) (*Store, error) {
	return openLasting(h, dir, logger, limits.SegmentBytes)
}

func openLasting(h host.Host, dir string, logger *slog.Logger, segmentBytes int64) (*Store, error) {
	s, err := open(h, dir, logger, layout{kv.Open, segmentBytes}, nil)
	if err == nil {
		s.health.WaitForSpace(true)
	}
	return s, err
}

// layout is how a store keeps its files.
type layout struct {
	openKV       func(vfs.FS, string, *slog.Logger, *disk.Health) (*kv.DB, error)
	segmentBytes int64
}

func open(h host.Host, dir string, logger *slog.Logger, l layout, parent *disk.Health) (*Store, error) {
	s := &Store{
		layout: l, health: &disk.Health{Parent: parent}, fs: h.FS, dir: dir, logger: logger, readers: new(sync.WaitGroup),
		reads:    fair.NewScheduler(fair.HalfTheCores()),
		syncSoon: wake.NewSignal(), flushSoon: wake.NewSignal(), collectSoon: wake.NewSignal(), compactSoon: wake.NewSignal(),
		closing: make(chan struct{}),
	}
	err := s.tidy()
	if err == nil {
		s.replica, err = s.openReplica(currentDir, s.health)
	}
	if err != nil {
		return nil, fmt.Errorf("open the store in %s: %w", dir, err)
	}
	s.flushed, s.clocks = s.machine.Head().Index, newClocks(s.machine.Head())
	s.flushedRetention = s.machine.Retention()
	s.background.Go(s.flushInBackground)
	s.background.Go(s.collectInBackground)
	s.background.Go(s.compactInBackground)
	return s, nil
}

func (s *Store) openReplica(name string, health *disk.Health) (*replica, error) {
	// The log's directory is made last, so with it there, the tables must be.
	_, err := s.fs.Stat(s.path(name, logDir))
	if err == nil {
		err = kv.Inspect(s.fs, s.path(name, tablesDir), func(tables kv.Reader) error {
			_, err := schema.GetMeta(tables)
			return err
		})
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if err != nil {
		return nil, err
	}
	tables, err := s.openKV(s.fs, s.path(name, tablesDir), s.logger, health)
	if err != nil {
		return nil, err
	}
	r := &replica{tables: tables, topics: topics.New(tables)}
	meta, err := schema.GetMeta(tables)
	if err == nil {
		err = health.Retry(func() (err error) {
			r.log, err = seglog.Open(s.fs, s.path(name, logDir), meta.Head.Position, s.segmentBytes)
			return err
		})
	}
	if err != nil {
		return nil, errors.Join(err, tables.Close())
	}
	if r.machine, err = rules.New(tables, r.topics, r.log); err != nil {
		return nil, errors.Join(err, r.close())
	}
	return r, nil
}

func (r *replica) close() error { return errors.Join(r.log.Close(), r.tables.Close()) }

func (r *replica) unflushed() int { return r.tables.Unflushed() + r.topics.Unflushed() }

// Close flushes the store and closes it. It does not wait for space.
func (s *Store) Close() error {
	s.stopBackground()
	return cmp.Or(s.Flush(), s.closeFiles(), s.health.Failure())
}

func (s *Store) stopBackground() {
	s.StopWaiting()
	close(s.closing)
	s.background.Wait()
}

func (s *Store) closeFiles() error {
	s.files.Lock()
	defer s.files.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed != nil { // by a failed install
		return nil
	}
	s.closed = errClosed
	return s.close()
}

// refusal is why the store cannot be used, or nil. It needs mu.
func (s *Store) refusal() error { return cmp.Or(s.closed, s.health.Failure()) }

// Apply applies the commit at index, or skips it if the store is already past
// it. The messages that it logged can be read when it returns. On a full disk
// it waits for space, while reads go on. After an error the store refuses all further use.
func (s *Store) Apply(index ident.Index, commit entry.Commit) (state.Applied, error) {
	applied, unflushed, err := s.apply(index, commit)
	if err == nil {
		if err = s.health.Retry(s.log.Drain); err != nil { // only Install, never beside Apply, changes s.log
			return state.Applied{}, s.health.Fail(fmt.Errorf("apply commit %d: %w", index, err))
		}
	}
	switch {
	case err != nil:
	case unflushed > limits.MostUnflushedBytes:
		err = s.Flush()
	case unflushed > limits.UnflushedBytes:
		s.flushSoon.Raise()
	case s.log.Dirty() > syncEvery:
		s.syncSoon.Raise()
	}
	return applied, err
}

func (s *Store) apply(index ident.Index, commit entry.Commit) (applied state.Applied, unflushed int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if head, err := s.machine.Head(), s.refusal(); err != nil || index <= head.Index {
		return state.Applied{Head: head}, 0, err
	}
	s.tables.BeginBurst()
	defer s.tables.EndBurst()
	s.mostCarried = max(s.mostCarried, carriedSize(s.machine.Retention()))
	gone, level := s.machine.Retention().Trimmed.Position, s.machine.Rules()
	if level >= ruleset.Level2 {
		err = s.topics.IndexLevels(s.machine.Head().Position + 1)
	}
	if err == nil {
		applied, err = s.machine.Apply(index, commit)
	}
	if err == nil {
		err = s.log.Write()
	}
	if err != nil {
		return state.Applied{}, 0, s.health.Fail(fmt.Errorf("apply commit %d: %w", index, err))
	}
	s.clocks.observe(applied.Head)
	for _, event := range applied.Events {
		if m, ok := event.(*state.Message); ok && m.Retain && m.Replaces == 0 {
			s.unmatchedValues.Add(m.Topic, m.Position)
		}
	}
	if now := s.machine.Retention().Trimmed.Position; now != gone && s.log.Spent(now) {
		s.flushSoon.Raise()
	}
	if s.machine.Rules() != level { // Once the level is on disk, an older release refuses the store unopened.
		s.flushSoon.Raise()
	}
	return applied, s.unflushed(), nil
}

// Reads shares out the processor time for the reads that clients cause, of this store and of its
// fork. Whoever reads a page for a client takes a turn first. A lookup of one key needs none.
func (s *Store) Reads() *fair.Scheduler { return s.reads }

// read runs use on a view. If capture is given it runs first, at the view's
// moment and under the lock, to take what the view needs from memory.
func read[T any](s *Store, capture func(*view), use func(*view) (T, error)) (T, error) {
	s.files.RLock()
	defer s.files.RUnlock()
	s.mu.Lock()
	if err := s.refusal(); err != nil {
		s.mu.Unlock()
		var zero T
		return zero, err
	}
	v := &view{tables: s.tables.View(), log: s.log.Reader(), head: s.machine.Head().Position, retention: s.machine.Retention(), skips: s.machine.Skips()}
	v.unmatchedTopics, v.unmatchedValues = &s.topics.Unmatched, &s.unmatchedValues
	v.rewinds = pageRoom()
	if capture != nil {
		capture(v)
	}
	s.readers.Add(1)
	defer s.readers.Done()
	s.mu.Unlock()
	defer v.tables.Close()
	defer v.log.Close()
	result, err := use(v)
	return result, s.readFailed(err)
}

// readFailed notes damage, unless the store has failed meanwhile: it then lacks what it could not write.
func (s *Store) readFailed(err error) error {
	if failure := s.health.Failure(); err != nil && failure != nil {
		return failure
	}
	return s.health.Note(err)
}

// readTopics runs use on a view that has the indexes of some topics.
func (s *Store) readTopics(names []string, use func(*view) error) error {
	_, err := read(s, func(v *view) {
		for _, name := range names {
			v.indexes = append(v.indexes, s.topics.Index(name))
		}
	}, func(v *view) (struct{}, error) { return struct{}{}, use(v) })
	return err
}
