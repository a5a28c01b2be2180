// Package shipper sends a node's origin logs to the Raft leader. It seals each origin before it ships the next, so that
// a node's entries are applied in the order in which it took them. A restart never continues an old origin.
//
// Start at Shipper.Run. sender.go gets commands committed through any failure, and finish.go deals with an origin that
// has ended.
package shipper

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/replication/internal/inflight"
	"github.com/braidmq/braidmq/replication/internal/originlog"
)

// Config sets up a Shipper.
type Config struct {
	Node    string
	Origins OriginLookup
	// Earlier has the logs of the node's earlier runs, oldest first.
	Earlier  []*originlog.Ended
	NewLog   func(ident.Origin) *originlog.Log
	IsIsland func() bool
	// Meters may be nil.
	Meters *stats.Shipper
	Logger *slog.Logger
}

// Shipper owns a node's origins. It is safe for concurrent use.
type Shipper struct {
	config   Config
	current  atomic.Pointer[originlog.Log]
	caughtUp chan struct{}

	mu sync.Mutex
	// earlier and logs are not yet finished. They are of earlier runs and of this one, oldest first.
	earlier []*originlog.Ended
	logs    []*originlog.Log
	// finished logs are shipped and sealed, and wait for TakeFinished.
	finished []*originlog.Ended
	closed   bool
}

// New begins a new origin. Its log takes appends at once, and Run ships them.
func New(config Config) *Shipper {
	config.Meters = cmp.Or(config.Meters, new(stats.Shipper))
	s := &Shipper{config: config, caughtUp: make(chan struct{}), earlier: config.Earlier}
	s.beginOrigin()
	return s
}

func (s *Shipper) beginOrigin() {
	log := s.config.NewLog(ident.Origin{Node: s.config.Node, Incarnation: ident.NewIncarnation()})
	s.logs = append(s.logs, log)
	s.current.Store(log)
}

// Run ships until everything is sealed after Close, ctx ends, or a log is unreadable.
func (s *Shipper) Run(ctx context.Context, cluster Cluster) error {
	to := &sender{OriginLookup: s.config.Origins, cluster: cluster, meters: s.config.Meters}
	defer to.closeStream()
	// The node catches up first, so as not to send entries of its earlier runs that are applied already.
	if err := to.commit(ctx, entry.Barrier{}); err != nil {
		return err
	}
	ended := &endedSender{sender: to, shipper: s, window: inflight.New()}
	for _, log := range s.config.Earlier {
		if err := s.finish(ctx, ended, log); err != nil {
			return err
		}
	}
	if err := SealWithoutLogs(ctx, ended, s.Log().Origin()); err != nil {
		return err
	}
	close(s.caughtUp)

	for _, logs := s.Backlog(); len(logs) > 0; _, logs = s.Backlog() {
		if err := ship(ctx, to, logs[0]); err != nil {
			return err
		}
		if err := s.finish(ctx, ended, logs[0].EndShipping()); err != nil {
			return err
		}
		s.mu.Lock()
		s.logs = slices.Delete(s.logs, 0, 1)
		s.mu.Unlock()
	}
	return nil
}

// ship sends a log in batches, until it is closed and this node has applied all of it. It has no timer: what gathers
// while batches are in flight is the next batch. The log holds that back while its window is full.
func ship(ctx context.Context, to *sender, log *originlog.Log) error {
	for ended := false; !ended || len(to.unconfirmed) > 0; {
		var (
			batch entry.Batch
			more  <-chan struct{}
			err   error
		)
		if !ended && !to.isFull() {
			onlyFull := countUnapplied(to.unconfirmed, log) >= limits.PartialBatchesInFlight
			batch, err = log.Next(onlyFull)
			more = log.Shippable()
		}
		switch {
		case errors.Is(err, io.EOF):
			ended = true
			continue
		case err != nil:
		case batch.Count > 0:
			err = to.push(ctx, batch)
		default:
			err = to.step(ctx, more)
		}
		if err != nil {
			return err
		}
	}
	return to.awaitApplied(ctx)
}

// countUnapplied is not len(unconfirmed), because a follower may apply a batch before the leader confirms it.
func countUnapplied(unconfirmed []entry.Command, log *originlog.Log) (count int) {
	_, applied := log.Seqs()
	for _, command := range unconfirmed {
		if batch, ok := command.(entry.Batch); !ok || batch.Origin != log.Origin() || batch.Last() > applied {
			count++
		}
	}
	return count
}

func (s *Shipper) finish(ctx context.Context, to Destination, log *originlog.Ended) error {
	reshipped, err := Finish(ctx, to, log)
	if err != nil {
		return err
	}
	if reshipped > 0 {
		s.config.Meters.Reshipped.Add(int(reshipped))
		s.config.Logger.Warn("origin was sealed with publishes unshipped; shipped them under a new incarnation",
			"origin", log.Origin.String(), "publishes", uint64(reshipped))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.earlier, s.finished = s.earlier[min(1, len(s.earlier)):], append(s.finished, log)
	return nil
}

// Log is the log of the current origin.
func (s *Shipper) Log() *originlog.Log { return s.current.Load() }

// CaughtUp is closed once this node has caught up with its cluster and sealed its earlier runs.
func (s *Shipper) CaughtUp() <-chan struct{} { return s.caughtUp }

// Backlog returns the logs that are not yet finished: those of earlier runs, and those of this one.
func (s *Shipper) Backlog() ([]*originlog.Ended, []*originlog.Log) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.earlier), slices.Clone(s.logs)
}

// TakeFinished returns the logs that have been finished since the last call. The caller removes them.
func (s *Shipper) TakeFinished() (finished []*originlog.Ended) {
	s.mu.Lock()
	defer s.mu.Unlock()
	finished, s.finished = s.finished, nil
	return finished
}

// ReplaceSealed begins a new origin, because the current one is sealed. After Close it does nothing
// and reports false, since the seal is then the shipper's own.
func (s *Shipper) ReplaceSealed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false
	}
	old := s.Log()
	s.beginOrigin()
	old.Close()
	old.DropAcks(math.MaxUint64)
	return true
}

// Close refuses further appends. Run then ships the rest, seals the origin and returns.
func (s *Shipper) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.Log().Close()
}

// Release closes the logs that Run did not finish. Those on disk stay for the next start.
func (s *Shipper) Release() {
	s.Close()
	for _, log := range s.logs {
		log.EndShipping()
	}
}
