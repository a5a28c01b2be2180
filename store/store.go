package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/store/internal/disk"
	"github.com/braidmq/braidmq/store/internal/kv"
	"github.com/braidmq/braidmq/store/internal/query"
)

var errClosed = errors.New("the store is closed")

// Store is one node's copy of the replicated state. It is safe for concurrent use. Its methods
// come from its parts, of which only the engine holds the state and its locks.
type Store struct {
	*engine
	queries
	planner
	snapshots

	reclaimer *reclaimer
	reads     *fair.Scheduler

	// running ends when the store begins to close.
	running    context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
}

// Reader runs the queries of a Store for one client, within that client's turn.
type Reader = query.Reader

// queries gives Store the methods of a Reader that takes no turns.
type queries = query.Reader

// Open opens or creates the store in dir. It fails on a full disk; later writes wait for space.
func Open(h host.Host, dir string, logger *slog.Logger) (*Store, error) {
	s, err := open(directory{h.FS, dir, new(disk.Health)}, options{logger, kv.Open, limits.SegmentBytes})
	if err == nil {
		s.health.WaitForSpace(true)
	}
	return s, err
}

func open(dir directory, o options) (*Store, error) {
	e, err := openEngine(dir, o)
	if err != nil {
		return nil, fmt.Errorf("open the store in %s: %w", dir.root, err)
	}
	s := &Store{
		engine:    e,
		queries:   queries{Store: e},
		planner:   planner{views: e},
		snapshots: snapshots{dir: dir, engine: e},
		reclaimer: &reclaimer{engine: e, logger: o.logger, flushSoon: e.flushSoon},
		reads:     fair.NewScheduler(fair.HalfTheCores()),
	}
	s.running, s.stop = context.WithCancel(context.Background())
	collect, compact := wake.NewSignal(), wake.NewSignal()
	s.background.Go(func() { e.flushLoop(s.running, collect, compact) })
	s.background.Go(func() { s.reclaimer.collectLoop(s.running, collect) })
	s.background.Go(func() { s.reclaimer.compactLoop(s.running, compact) })
	return s, nil
}

// Reads returns the scheduler for clients' reads of this store and of its fork. Whoever reads a page for a client
// takes a turn first. A lookup of one key needs none.
func (s *Store) Reads() *fair.Scheduler { return s.reads }

// Close flushes the store and closes it. It does not wait for space.
func (s *Store) Close() error {
	s.stopBackground()
	return cmp.Or(s.Flush(), s.closeFiles(), s.health.Failure())
}

func (s *Store) stopBackground() {
	s.StopWaiting()
	s.stop()
	s.background.Wait()
}
