// Package shipper owns a node's origins. It ships each origin log to the leader
// in pipelined batches, and seals an origin before it ships the next, so that a
// node's entries are applied in the order in which it took them.
package shipper

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/replication/internal/originlog"
)

// Config sets up a Shipper.
type Config struct {
	Node    string
	Origins Origins
	// Leftovers are the logs of earlier runs, oldest first.
	Leftovers []*originlog.Leftover
	// NewLog makes the log of a new origin.
	NewLog func(ident.Origin) *originlog.Log
	Logger *slog.Logger
}

// Shipper is safe for concurrent use.
type Shipper struct {
	config   Config
	current  atomic.Pointer[originlog.Log]
	shipping chan struct{}

	mu sync.Mutex
	// logs are this run's logs that are not yet sealed and removed, oldest first.
	logs   []*originlog.Log
	closed bool
}

// New begins a new origin. Its log takes appends at once; Run ships them.
func New(config Config) *Shipper {
	s := &Shipper{config: config, shipping: make(chan struct{})}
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
	old.Abandon()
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
	p := &pipe{cluster: cluster, origins: s.config.Origins}
	defer p.close()
	// Catching up first spares the leftovers from sending what is applied already.
	if err := p.commit(ctx, entry.Barrier{}); err != nil {
		return err
	}
	for _, left := range s.config.Leftovers {
		if err := s.settle(ctx, p, left); err != nil {
			return err
		}
	}
	if err := s.sealStrays(ctx, p); err != nil {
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
		if err := s.settle(ctx, p, log.Retire()); err != nil {
			return err
		}
		s.mu.Lock()
		s.logs = slices.Delete(s.logs, 0, 1)
		more = len(s.logs) > 0
		s.mu.Unlock()
	}
	return nil
}

// sealStrays seals this node's earlier origins that left no log: they were in
// memory, or on a disk that is gone.
func (s *Shipper) sealStrays(ctx context.Context, p *pipe) error {
	for _, o := range s.config.Origins.Origins() {
		if o.Node == s.config.Node && !o.Sealed && o.Origin != s.Log().Origin() {
			if err := p.commit(ctx, entry.Seal{Origin: o.Origin}); err != nil {
				return err
			}
		}
	}
	return nil
}

// ship gets all of a log confirmed. It has no timer: what gathers while batches
// are in flight is the next batch.
func ship(ctx context.Context, p *pipe, log *originlog.Log) error {
	for ended := false; !ended || len(p.unconfirmed) > 0; {
		var (
			batch entry.Batch
			more  <-chan struct{}
			err   error
		)
		if inFlight := len(p.unconfirmed); !ended && inFlight < limits.BatchesInFlight {
			batch, err = log.Next(inFlight >= limits.PartialBatchesInFlight)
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
