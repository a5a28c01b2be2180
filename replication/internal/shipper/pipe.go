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

const redialPause = 25 * time.Millisecond

// Cluster is what a shipper needs of consensus.
type Cluster interface {
	// OpenStream waits until there is a leader, and opens a stream to it. The stream fails
	// when ctx ends or the leader changes.
	OpenStream(ctx context.Context) (*forward.Stream, error)
	// AwaitApplied waits until this node has applied index.
	AwaitApplied(ctx context.Context, index ident.Index) error
}

// Origins is this node's origin lookup.
type Origins interface {
	Origin(ident.Incarnation) state.Origin
	Origins() []state.Origin
}

// pipe gets commands committed, in order and at least once, whatever happens to
// leaders and connections. Its methods fail only when ctx ends.
type pipe struct {
	cluster Cluster
	origins Origins
	meters  *stats.Shipper

	stream      *forward.Stream
	unconfirmed []entry.Command
	sent        int // how many of them are on the stream
	progress    time.Time
	// latest is the index of the last confirmed command.
	latest ident.Index
	// backlog is the window for the batches of ended origins. A live log has its own. They are
	// numbered by pushed, since their seqs start again with each origin.
	backlog *inflight.Window
	pushed  ident.Seq
}

func (p *pipe) close() {
	if p.stream != nil {
		if p.stream.Close(); p.sent > 0 {
			p.meters.Broken.Add(1)
		}
		p.stream, p.sent = nil, 0
	}
}

// push adds a command, once the pipeline has room for it.
func (p *pipe) push(ctx context.Context, command entry.Command) error {
	for len(p.unconfirmed) >= limits.BatchesInFlight {
		if err := p.step(ctx, nil); err != nil {
			return err
		}
	}
	p.unconfirmed = append(p.unconfirmed, command)
	return p.send(ctx)
}

// pushBacklog is push for a batch of an ended origin, once the window has room for it.
func (p *pipe) pushBacklog(ctx context.Context, batch entry.Batch, cost int) error {
	for !p.backlog.Open() || len(p.unconfirmed) >= limits.BatchesInFlight {
		if len(p.unconfirmed) > 0 {
			if err := p.step(ctx, nil); err != nil {
				return err
			}
		}
		if err := p.cluster.AwaitApplied(ctx, p.latest); err != nil {
			return err
		}
		p.backlog.Applied(p.pushed-ident.Seq(len(p.unconfirmed)), time.Now())
	}
	p.pushed++
	p.backlog.Sent(p.pushed, cost, time.Now())
	return p.push(ctx, batch)
}

// commit waits until this node has applied a command. The command leaves only
// when all before it are confirmed: a seal that overtook a failed batch would
// declare it lost.
func (p *pipe) commit(ctx context.Context, command entry.Command) error {
	if err := p.drain(ctx); err != nil {
		return err
	}
	p.unconfirmed = append(p.unconfirmed, command)
	if err := p.drain(ctx); err != nil {
		return err
	}
	return p.cluster.AwaitApplied(ctx, p.latest)
}

func (p *pipe) drain(ctx context.Context) (err error) {
	for err == nil && len(p.unconfirmed) > 0 {
		err = p.step(ctx, nil)
	}
	return err
}

// step sends what is unsent, or else waits for one confirmation, a failure of the
// stream, or interrupt.
func (p *pipe) step(ctx context.Context, interrupt <-chan struct{}) error {
	// Sending can find commands applied, which leaves nothing to wait for.
	if p.sent < len(p.unconfirmed) {
		return p.send(ctx)
	}
	var (
		confirmed <-chan ident.Index
		timeout   <-chan time.Time
	)
	if p.stream != nil {
		confirmed = p.stream.Confirmed()
	}
	if p.sent > 0 {
		timeout = time.After(time.Until(p.progress.Add(forward.Timeout)))
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-interrupt:
	case <-timeout:
		p.close()
	case index, open := <-confirmed:
		if !open || p.sent == 0 {
			p.close()
			wake.Sleep(ctx, redialPause)
			break
		}
		p.unconfirmed, p.sent = slices.Delete(p.unconfirmed, 0, 1), p.sent-1
		p.latest, p.progress = index, time.Now()
		p.meters.Unconfirmed.Set(len(p.unconfirmed))
	}
	return nil
}

// send puts every unconfirmed command on a stream.
func (p *pipe) send(ctx context.Context) error {
	p.meters.Unconfirmed.Set(len(p.unconfirmed))
	for p.sent < len(p.unconfirmed) {
		if p.stream == nil {
			if stream, err := p.cluster.OpenStream(ctx); err == nil {
				p.stream = stream
				p.unconfirmed = slices.DeleteFunc(p.unconfirmed, p.isApplied)
				p.meters.Unconfirmed.Set(len(p.unconfirmed))
				continue
			}
		} else if p.stream.Send(p.unconfirmed[p.sent]) == nil {
			p.sent, p.progress = p.sent+1, time.Now()
			p.meters.Sent.Add(1)
			continue
		}
		p.close()
		if !wake.Sleep(ctx, redialPause) {
			return context.Cause(ctx)
		}
	}
	return nil
}

// isApplied finds batches whose confirmation was lost with a stream, so that
// sending starts again from the origin's applied mark.
func (p *pipe) isApplied(command entry.Command) bool {
	batch, ok := command.(entry.Batch)
	return ok && batch.Last() <= p.origins.Origin(batch.Origin.Incarnation).AppliedThrough
}

// Commit returns once this node has applied a command that is not a batch, and so
// all that the cluster had committed when it was called.
func Commit(ctx context.Context, cluster Cluster, command entry.Command) error {
	p := &pipe{cluster: cluster, meters: new(stats.Shipper)}
	defer p.close()
	return p.commit(ctx, command)
}
