package shipper

import (
	"context"
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/forward"
	"github.com/braidmq/braidmq/replication/internal/inflight"
)

// The pause before a new stream starts short, since an election may take only milliseconds, and doubles with each failure.
const (
	firstReopenPause = time.Millisecond
	lastReopenPause  = 25 * time.Millisecond
)

// Cluster is what a shipper needs of the Raft group.
type Cluster interface {
	// OpenStream waits for a leader, and opens a stream to it that fails when ctx ends or the leader changes.
	OpenStream(ctx context.Context) (*forward.Stream, error)
	// AwaitApplied waits until this node has applied index.
	AwaitApplied(ctx context.Context, index ident.Index) error
}

// OriginLookup tells how far a store has applied each origin.
type OriginLookup interface {
	Origin(ident.Incarnation) state.Origin
	Origins() []state.Origin
}

// Commit commits a command that is not a batch, at least once. When it returns nil, this node has
// applied the command, and so all that the cluster had committed at the call.
func Commit(ctx context.Context, cluster Cluster, command entry.Command) error {
	s := &sender{cluster: cluster, meters: new(stats.Shipper)}
	defer s.closeStream()
	return s.commit(ctx, command)
}

// sender gets commands committed, in order and at least once. After any failure it opens a new
// stream, and sends again all that is neither confirmed nor applied. Its methods fail only when ctx ends.
type sender struct {
	OriginLookup
	cluster Cluster
	meters  *stats.Shipper

	stream      *forward.Stream
	unconfirmed []entry.Command
	// sent is how many of the unconfirmed commands are on the stream.
	sent int
	// lastActive is when a command was last sent or confirmed.
	lastActive time.Time
	// lastIndex is the index of the last confirmed command.
	lastIndex ident.Index
	// reopenPause is the last pause, or zero if a command has been confirmed since.
	reopenPause time.Duration
}

func (s *sender) isFull() bool { return len(s.unconfirmed) >= limits.BatchesInFlight }

// push sends a batch, and does not wait for its confirmation. The sender must not be full.
func (s *sender) push(ctx context.Context, batch entry.Batch) error {
	s.unconfirmed = append(s.unconfirmed, batch)
	return s.send(ctx)
}

// commit sends a command, and waits until this node has applied it. It first waits until all
// earlier commands are confirmed, because a seal that overtook a failed batch would declare that lost.
func (s *sender) commit(ctx context.Context, command entry.Command) error {
	if err := s.drain(ctx); err != nil {
		return err
	}
	s.unconfirmed = append(s.unconfirmed, command)
	if err := s.drain(ctx); err != nil {
		return err
	}
	return s.awaitApplied(ctx)
}

func (s *sender) drain(ctx context.Context) (err error) {
	for err == nil && len(s.unconfirmed) > 0 {
		err = s.step(ctx, nil)
	}
	return err
}

func (s *sender) awaitApplied(ctx context.Context) error {
	return s.cluster.AwaitApplied(ctx, s.lastIndex)
}

// step sends what is unsent. If nothing is, it waits for one confirmation, a failure of the stream, or interrupt.
func (s *sender) step(ctx context.Context, interrupt <-chan struct{}) error {
	// send may find every command applied, so step must not go on to wait for a confirmation.
	if s.sent < len(s.unconfirmed) {
		return s.send(ctx)
	}
	var (
		confirmed <-chan ident.Index
		timeout   <-chan time.Time
	)
	if s.stream != nil {
		confirmed = s.stream.Confirmed()
	}
	if s.sent > 0 {
		timeout = time.After(time.Until(s.lastActive.Add(forward.Timeout)))
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-interrupt:
	case <-timeout:
		s.closeStream()
	case index, open := <-confirmed:
		if !open || s.sent == 0 {
			return s.closeAndPause(ctx)
		}
		s.unconfirmed, s.sent = slices.Delete(s.unconfirmed, 0, 1), s.sent-1
		s.lastIndex, s.lastActive, s.reopenPause = index, time.Now(), 0
		s.meters.Unconfirmed.Set(len(s.unconfirmed))
	}
	return nil
}

func (s *sender) send(ctx context.Context) error {
	s.meters.Unconfirmed.Set(len(s.unconfirmed))
	for s.sent < len(s.unconfirmed) {
		var err error
		if s.stream == nil {
			err = s.openStream(ctx)
		} else if err = s.stream.Send(s.unconfirmed[s.sent]); err == nil {
			s.sent, s.lastActive = s.sent+1, time.Now()
			s.meters.Sent.Add(1)
		}
		if err != nil {
			if err := s.closeAndPause(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// openStream also drops the batches that are applied, whose confirmations were lost with the last stream.
func (s *sender) openStream(ctx context.Context) (err error) {
	if s.stream, err = s.cluster.OpenStream(ctx); err != nil {
		return err
	}
	s.unconfirmed = slices.DeleteFunc(s.unconfirmed, func(command entry.Command) bool {
		batch, ok := command.(entry.Batch)
		return ok && batch.Last() <= s.Origin(batch.Origin.Incarnation).AppliedThrough
	})
	s.meters.Unconfirmed.Set(len(s.unconfirmed))
	return nil
}

func (s *sender) closeAndPause(ctx context.Context) error {
	s.closeStream()
	s.reopenPause = min(max(2*s.reopenPause, firstReopenPause), lastReopenPause)
	wake.Sleep(ctx, s.reopenPause)
	return context.Cause(ctx)
}

func (s *sender) closeStream() {
	if s.stream == nil {
		return
	}
	s.stream.Close()
	if s.sent > 0 {
		s.meters.Broken.Add(1)
	}
	s.stream, s.sent = nil, 0
}

// endedSender is the cluster as the Destination of ended origins. Only a live log has a window of its
// own, so their batches share this one. An island's backlog thus cannot crowd out other nodes' entries.
type endedSender struct {
	*sender
	shipper *Shipper
	window  *inflight.Window
	// pushed numbers the batches in the window, because seqs start again with each origin.
	pushed ident.Seq
}

// Push ships a batch in parts that fit the window.
func (e *endedSender) Push(ctx context.Context, batch entry.Batch) error {
	part, cost := entry.Batch{Origin: batch.Origin, First: batch.First}, 0
	for seq, encoded := range batch.Entries() {
		part.Add(encoded)
		cost += entry.Cost(encoded)
		if cost < e.window.BatchCost() && seq < batch.Last() {
			continue
		}
		if err := e.pushPart(ctx, part, cost); err != nil {
			return err
		}
		part, cost = entry.Batch{Origin: batch.Origin, First: seq + 1}, 0
	}
	return nil
}

func (e *endedSender) pushPart(ctx context.Context, part entry.Batch, cost int) error {
	for !e.window.Open() || e.isFull() {
		if len(e.unconfirmed) > 0 {
			if err := e.step(ctx, nil); err != nil {
				return err
			}
		}
		if err := e.awaitApplied(ctx); err != nil {
			return err
		}
		e.window.Applied(e.pushed-ident.Seq(len(e.unconfirmed)), time.Now())
	}
	e.pushed++
	e.window.Sent(e.pushed, cost, time.Now())
	return e.push(ctx, part)
}

// Seal delays the end of the origin's connections if a later run is an island or may have been one,
// because that run publishes their wills. It decides as late as it can: the link may be down for hours.
func (e *endedSender) Seal(ctx context.Context, seal entry.Seal) error {
	if err := e.drain(ctx); err != nil {
		return err
	}
	earlier, _ := e.shipper.Backlog()
	seal.DelaysDisconnects = len(earlier) > 1 || e.shipper.config.IsIsland()
	return e.commit(ctx, seal)
}
