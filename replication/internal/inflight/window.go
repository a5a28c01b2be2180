// Package inflight decides how much a node may have shipped and not yet applied.
//
// Too little leaves a slow link or disk idle. Too much only waits in the cluster's queues, ahead of
// every other client's entries. So the window is sized by delay, as in TCP Vegas: it is what the
// cluster can apply in a little more than twice the base latency, which is the time that a batch takes
// when nothing is queued. It thus fills a slow link, and stays small on a fast one.
package inflight

import (
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

const (
	// queueTime is the delay that is allowed beyond twice the base, so that commits grow to an efficient size.
	queueTime = 3 * time.Millisecond
	firstSize = 4 * limits.LeastWindowCost
	// fairShare is added to every estimate, or the origin with the lowest base would give up all its throughput.
	fairShare = limits.LeastWindowCost / 2
	// drainEvery is how often a busy window runs empty, so that every node can measure its base without this queue.
	drainEvery = 2 * time.Second
	// The base rises once a small window has missed its target for riseAfter, and riseSamples times
	// in a row. The cluster has then become slower, for instance through a distant leader. If riseAfter
	// were below drainEvery, nodes would count each other's queues into their bases, and so keep lengthening them.
	riseAfter   = drainEvery + drainEvery/4
	riseSamples = 8
)

// Window tracks the batches of one origin that are in flight. Its sizes are costs, as entry.Cost counts
// them. It reads no clock, and is not safe for concurrent use.
type Window struct {
	size, used int
	batches    []batch
	// base is the lowest latency, or zero before the first.
	base time.Duration
	// missed describes the latest run of batches that missed the target although the window was small.
	missed struct {
		since   time.Time
		count   int
		fastest time.Duration
	}
	drainedAt time.Time
	draining  bool
}

type batch struct {
	last ident.Seq
	sent time.Time
	// cost is the batch's own. load is the cost of all that was in flight, once this batch was sent.
	cost, load int
}

// New returns an empty window.
func New() *Window { return &Window{size: firstSize} }

// Size is the cost that may be in flight.
func (w *Window) Size() int { return w.size }

// Used is the cost that is in flight. The last batch may take it beyond Size.
func (w *Window) Used() int { return w.used }

// Open reports whether another batch may be sent.
func (w *Window) Open() bool { return w.used == 0 || w.used < w.size && !w.draining }

// BatchCost is the cost at which to end a batch, so that one is replicated while another is applied.
func (w *Window) BatchCost() int {
	if w.draining { // The next batch measures the base, to which its own size should add little.
		return limits.LeastWindowCost / 2
	}
	return min(w.size/2, limits.GatheredCost)
}

// Sent adds a batch that ends with the entry last.
func (w *Window) Sent(last ident.Seq, cost int, now time.Time) {
	if w.draining && w.used == 0 {
		w.drainedAt = now
	}
	w.used += cost
	w.draining = w.used >= w.size/2 && now.Sub(w.drainedAt) >= drainEvery
	w.batches = append(w.batches, batch{last: last, sent: now, cost: cost, load: w.used})
}

// Applied removes the batches up to the entry through, and resizes the window by how long they took.
func (w *Window) Applied(through ident.Seq, now time.Time) {
	n := 0
	for ; n < len(w.batches) && w.batches[n].last <= through; n++ {
		b := w.batches[n]
		latency := max(now.Sub(b.sent), time.Microsecond)
		w.used -= b.cost
		w.updateBase(latency, now)
		w.resize(b, latency)
	}
	w.batches = slices.Delete(w.batches, 0, n)
}

func (w *Window) target() time.Duration { return 2*w.base + queueTime }

func (w *Window) updateBase(latency time.Duration, now time.Time) {
	if w.base == 0 || latency < w.base {
		w.base = latency
	}
	m := &w.missed
	if latency <= w.target() || w.size > 2*limits.LeastWindowCost {
		m.count = 0
		return
	}
	m.count++
	if m.count == 1 {
		m.since, m.fastest = now, latency
	}
	m.fastest = min(m.fastest, latency)
	if m.count >= riseSamples && now.Sub(m.since) >= riseAfter {
		w.base, m.count = m.fastest, 0
	}
}

// resize moves the size towards the load that would have met the target, at the rate that b saw.
// Each batch counts by its share of the window, so that one round trip at most doubles or halves the size.
func (w *Window) resize(b batch, latency time.Duration) {
	size := float64(w.size)
	fits := float64(b.load)*float64(w.target())/float64(latency) + fairShare
	share := min(float64(b.cost)/size, 1)
	switch {
	case fits > size:
		size += share * min(fits-size, size)
	case latency > w.target(): // A batch that is on time with little in flight says nothing of the limit.
		size -= share * (size - fits) / 2
	}
	w.size = min(max(int(size), limits.LeastWindowCost), limits.MostWindowCost)
}
