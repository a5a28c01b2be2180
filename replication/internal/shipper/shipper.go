// Package shipper owns a node's origins. It ships each origin log to the leader
// in pipelined batches, and seals an origin before it ships the next, so that a
// node's entries are applied in the order in which it took them.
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
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/replication/internal/inflight"
	"github.com/braidmq/braidmq/replication/internal/originlog"
)

// Config sets up a Shipper.
type Config struct {
	Node    string
	Origins Origins
	// Leftovers are the logs of earlier runs, oldest first.
	Leftovers []*originlog.Ended
	// NewLog makes the log of a new origin.
	NewLog func(ident.Origin) *originlog.Log
	// IsIsland reports whether the node is one now.
	IsIsland func() bool
	// Meters may be nil.
	Meters *stats.Shipper
	Logger *slog.Logger
}

// Shipper is safe for concurrent use.
type Shipper struct {
	config   Config
	current  atomic.Pointer[originlog.Log]
	shipping chan struct{}

	mu sync.Mutex
	// leftovers and logs are those of earlier runs and of this one that are not yet
	// sealed, oldest first. settled are sealed, and not yet taken.
	leftovers, settled []*originlog.Ended
	logs               []*originlog.Log
	closed             bool
}

// New begins a new origin. Its log takes appends at once; Run ships them.
func New(config Config) *Shipper {
	config.Meters = cmp.Or(config.Meters, new(stats.Shipper))
	s := &Shipper{config: config, shipping: make(chan struct{}), leftovers: config.Leftovers}
	s.begin()
	return s
}

func (s *Shipper) begin() {
	log := s.config.NewLog(ident.Origin{Node: s.config.Node, Incarnation: ident.NewIncarnation()})
	s.logs = append(s.logs, log)
	s.current.Store(log)
}

// Log is the log of the current origin.
func (s *Shipper) Log() *originlog.Log { return s.current.Load() }

// Shipping is closed once earlier runs are dealt with and this node has caught up.
func (s *Shipper) Shipping() <-chan struct{} { return s.shipping }

// Backlog is the logs that are not yet sealed: of earlier runs, and of this one.
func (s *Shipper) Backlog() ([]*originlog.Ended, []*originlog.Log) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.leftovers), slices.Clone(s.logs)
}

// TakeFinished hands over the logs that have been sealed since the last call, for removal.
func (s *Shipper) TakeFinished() (settled []*originlog.Ended) {
	s.mu.Lock()
	defer s.mu.Unlock()
	settled, s.settled = s.settled, nil
	return settled
}

// Sealed is told that the current origin is sealed, and begins another. It
// reports false if that was the shipper's own doing, after Close.
func (s *Shipper) Sealed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false
	}
	old := s.Log()
	s.begin()
	old.Close()
	old.Abandon(math.MaxUint64)
	return true
}

// Close refuses further appends. Run then ships the rest, seals it and returns.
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
		log.Retire()
	}
}

// Run ships until everything is sealed after Close, ctx ends, or a log is unreadable.
func (s *Shipper) Run(ctx context.Context, cluster Cluster) error {
	p := &pipe{cluster: cluster, origins: s.config.Origins, meters: s.config.Meters, backlog: inflight.New()}
	defer p.close()
	// Catching up first spares the leftovers from sending what is applied already.
	if err := p.commit(ctx, entry.Barrier{}); err != nil {
		return err
	}
	to := destination{pipe: p, shipper: s}
	for _, left := range s.config.Leftovers {
		if err := s.settle(ctx, to, left); err != nil {
			return err
		}
	}
	if err := SealWithoutLogs(ctx, to, s.Log().Origin()); err != nil {
		return err
	}
	close(s.shipping)

	for more := true; more; {
		s.mu.Lock()
		log := s.logs[0]
		s.mu.Unlock()
		if err := ship(ctx, p, log); err != nil {
			return err
		}
		if err := s.settle(ctx, to, log.Retire()); err != nil {
			return err
		}
		s.mu.Lock()
		s.logs = slices.Delete(s.logs, 0, 1)
		more = len(s.logs) > 0
		s.mu.Unlock()
	}
	return nil
}

func (s *Shipper) settle(ctx context.Context, to Destination, left *originlog.Ended) error {
	rescued, err := Finish(ctx, to, left)
	if err != nil {
		return err
	}
	if rescued > 0 {
		s.config.Meters.Reshipped.Add(int(rescued))
		s.config.Logger.Warn("origin was sealed with publishes unshipped; shipped them under a new incarnation",
			"origin", left.Origin.String(), "publishes", uint64(rescued))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leftovers, s.settled = s.leftovers[min(1, len(s.leftovers)):], append(s.settled, left)
	return nil
}

// destination is the cluster.
type destination struct {
	*pipe
	shipper *Shipper
}

func (d destination) Origin(i ident.Incarnation) state.Origin { return d.origins.Origin(i) }
func (d destination) Origins() []state.Origin                 { return d.origins.Origins() }

// Push ships a batch of an ended origin, in parts that fit the window.
func (d destination) Push(ctx context.Context, batch entry.Batch) error {
	part, cost := entry.Batch{Origin: batch.Origin, First: batch.First}, 0
	for seq, encoded := range batch.Entries() {
		part.Add(encoded)
		if cost += entry.Cost(encoded); cost < d.backlog.BatchCost() && seq < batch.Last() {
			continue
		}
		if err := d.pushBacklog(ctx, part, cost); err != nil {
			return err
		}
		part, cost = entry.Batch{Origin: batch.Origin, First: seq + 1}, 0
	}
	return nil
}

// Seal lingers if a later run is an island, or may have been one. That is asked as late as
// can be, since the link may have been down for hours.
func (d destination) Seal(ctx context.Context, seal entry.Seal) error {
	if err := d.drain(ctx); err != nil {
		return err
	}
	leftovers, _ := d.shipper.Backlog()
	seal.DelaysDisconnects = len(leftovers) > 1 || d.shipper.config.IsIsland()
	return d.commit(ctx, seal)
}

// ship gets all of a log confirmed. It has no timer: what gathers while batches
// are in flight is the next batch. The log holds that back while its window is full.
func ship(ctx context.Context, p *pipe, log *originlog.Log) error {
	for ended := false; !ended || len(p.unconfirmed) > 0; {
		var (
			batch entry.Batch
			more  <-chan struct{}
			err   error
		)
		if inFlight := len(p.unconfirmed); !ended && inFlight < limits.BatchesInFlight {
			batch, err = log.Next(unapplied(p.unconfirmed, log) >= limits.PartialBatchesInFlight)
			more = log.Shippable()
		}
		switch {
		case errors.Is(err, io.EOF):
			ended = true
			continue
		case err != nil:
		case batch.Count > 0:
			err = p.push(ctx, batch)
		default:
			err = p.step(ctx, more)
		}
		if err != nil {
			return err
		}
	}
	return p.cluster.AwaitApplied(ctx, p.latest)
}

// unapplied counts the batches that are still on their way. A follower may apply one a round trip
// before the leader confirms it.
func unapplied(unconfirmed []entry.Command, log *originlog.Log) (count int) {
	_, applied := log.Marks()
	for _, command := range unconfirmed {
		if batch, ok := command.(entry.Batch); !ok || batch.Origin != log.Origin() || batch.Last() > applied {
			count++
		}
	}
	return count
}
