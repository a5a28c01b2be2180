package originlog

import (
	"context"
	"encoding/binary"
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// AppendFor gives e its seq and version, and adds it to the log.
//
// acknowledge may be nil, and must not block. It is called once the entry may be acknowledged, in the
// order of the appends. It is never called if the entry is fenced or its outcome is unknown, and
// need not be called after ctx has ended.
//
// AppendFor waits for the writer's turn, and then while the log is full. It fails if a log on disk stays
// full. The writer is nil for an entry that sets up a new connection.
func (l *Log) AppendFor(ctx context.Context, writer *fair.Account, e entry.Entry, acknowledge func()) error {
	return l.add(ctx, writer, e, acknowledge, policyOf(e, acknowledge))
}

// Append is AppendFor for a writer that has only this one entry.
func (l *Log) Append(ctx context.Context, e entry.Entry, acknowledge func()) error {
	return l.AppendFor(ctx, new(fair.Account), e, acknowledge)
}

// AppendOwn adds an entry that the node itself makes, such as a will or a no-op. It never waits.
func (l *Log) AppendOwn(client string, op entry.Op) error {
	return l.add(context.Background(), nil, entry.Entry{Client: client, Epoch: ident.Epoch{Version: l.clock.Next()}, Op: op}, nil, policy{neverWaits: true})
}

// policy is how the log treats one entry.
type policy struct {
	// neverWaits is for a progress, a disconnect or a will. A connection has one of each at most,
	// and must always be able to end.
	neverWaits bool
	// ackOnSync lets a log on disk acknowledge the entry once it is fsynced.
	ackOnSync bool
	// neverResent is for a publish that its client will not send again, and for its pieces. If its connection
	// is ending, such an entry needs capacity but no turn: waiting on would keep the connection from
	// reading the acknowledgements and the DISCONNECT that follow the publish.
	neverResent bool
	// midPayload is for all of a large publish but its first piece. These entries may exceed the
	// limit on disk, since the earlier pieces cannot be trimmed until the payload is whole.
	midPayload bool
}

// policyOf is for a whole entry. The Splitter makes the policy of pieces.
func policyOf(e entry.Entry, acknowledge func()) policy {
	switch op := e.Op.(type) {
	case *entry.Publish:
		return policy{neverWaits: op.WillOf != nil, ackOnSync: !op.AwaitsQuorum, neverResent: op.QoS == 0 && !op.Confirm && acknowledge == nil}
	case *entry.Progress, *entry.Disconnect:
		return policy{neverWaits: true}
	case *entry.Noop:
		return policy{neverWaits: acknowledge == nil}
	}
	return policy{}
}

func (l *Log) add(ctx context.Context, writer *fair.Account, e entry.Entry, acknowledge func(), p policy) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.wakeNextWriter()
	if writer == nil {
		writer = l.connectAccounts.next()
	}
	cost := l.encode(e)
	if !p.neverWaits {
		waited, err := l.admit(ctx, writer, cost, p)
		if err != nil {
			return err
		}
		if waited { // Others have appended meanwhile, so the entry needs a new version and place.
			l.encode(e)
		}
	}
	if l.closed {
		return ErrClosed
	}
	wasEmpty := len(l.queue) == 0
	l.enqueue(cost)

	// In memory the shipper takes the queue, and on disk runWriter does.
	acks, consumer := &l.untilApply, l.shippable
	if l.disk != nil {
		consumer = l.disk.work
		if p.ackOnSync {
			acks = &l.untilSync
		}
	}
	if acknowledge != nil {
		acks.add(waiter{seq: l.last, acknowledge: acknowledge, ctx: ctx}, l.queue[len(l.queue)-1].First)
	}
	if wasEmpty || l.batchIsFull(int64(l.queueBytes)) { // No other entry changes what the consumer may take.
		consumer.Raise()
	}
	return nil
}

// encode gives e a version and encodes it for enqueue. That is done under the lock, so that versions rise with seqs.
func (l *Log) encode(e entry.Entry) (cost int) {
	e.Version = l.nextVersion()
	if len(l.queue) == 0 {
		l.encoder.startBatch()
	}
	return entry.Cost(l.encoder.stage(e))
}

// nextVersion reads the cluster's time at most once in clockReuse, because that costs as much as the rest of an append.
func (l *Log) nextVersion() ident.Version {
	const clockReuse = 50 * time.Microsecond // Versions have only milliseconds.
	if len(l.queue) > 0 && time.Since(l.clockReadAt) < clockReuse {
		return l.clock.Increment()
	}
	l.clockReadAt = time.Now()
	return l.clock.Next()
}

// enqueue gives the next seq to the entry that was encoded last, and adds it to the newest batch or a new one.
func (l *Log) enqueue(cost int) {
	l.last++
	n := len(l.queue)
	if n == 0 || len(l.queue[n-1].Body)+l.encoder.size > limits.BatchBytes || l.newestCost >= l.window.BatchCost()+limits.SpareCost {
		l.encoder.startBatch()
		l.queue, l.newestCost = append(l.queue, entry.Batch{Origin: l.origin, First: l.last}), 0
		now := time.Now()
		l.appendTimes.add(l.last, now)
		l.commitTimer.start(l.last, now)
		if l.last == l.applied+1 {
			l.extendPacing(now, firstPacedTime, firstPacedTime)
		}
	}
	batch := &l.queue[len(l.queue)-1]
	body := l.encoder.keep()
	l.queueBytes += len(body) - len(batch.Body)
	batch.Body, batch.Count = body, batch.Count+1
	l.newestCost, l.gathered = l.newestCost+cost, l.gathered+cost
}

// encoder encodes each entry straight into the body of its batch. Batches lie one after another in a
// block of memory, so an entry is in the right place whether it continues a batch or starts the next.
type encoder struct {
	// block starts with the newest batch's body, which has kept bytes. The staged entry follows that.
	block []byte
	kept  int
	// size is that of the staged entry, without its length. The next entry is expected to be similar.
	size int
}

// stage encodes e behind its length, as entry.Batch.Add would, in place of any entry that was staged and not kept.
func (c *encoder) stage(e entry.Entry) (encoded []byte) {
	b := c.block[:c.kept]
	// A new block is also begun after a huge entry that was not kept, to free the memory that it took.
	if cap(b)-len(b) <= c.size+binary.MaxVarintLen32 || c.size > limits.BatchBytes {
		b = slices.Grow(slices.Clip(b), 2*limits.BatchBytes)
	}
	var length [binary.MaxVarintLen64]byte
	reserved := binary.PutUvarint(length[:], uint64(c.size))
	b = e.Append(b[:c.kept+reserved])
	c.size = len(b) - c.kept - reserved
	needed := binary.PutUvarint(length[:], uint64(c.size))
	if needed != reserved {
		b = slices.Replace(b, c.kept, c.kept+reserved, length[:needed]...)
	}
	copy(b[c.kept:], length[:needed])
	c.block = b
	return b[c.kept+needed:]
}

// startBatch leaves the entries that were kept to their batch.
func (c *encoder) startBatch() { c.block, c.kept = c.block[c.kept:], 0 }

// keep adds the staged entry to the newest batch, and returns that batch's body.
func (c *encoder) keep() []byte {
	body := slices.Clip(c.block)
	if c.kept = len(body); c.size > limits.BatchBytes { // This entry goes alone, and its memory must not outlast it.
		*c = encoder{}
	}
	return body
}
