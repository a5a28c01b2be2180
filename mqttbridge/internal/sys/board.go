package sys

import (
	"math"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/platform/release"
)

// Sampler takes a node's samples, and only when it is asked. It is safe for concurrent use.
type Sampler struct {
	read    func() Figures
	version string
	began   time.Time

	mu     sync.Mutex
	taken  time.Time
	totals [totals]uint64
	loads  loads
	last   Sample
}

// Sample is the value of every topic at one moment. It is never changed.
type Sample []value

// NewSampler is for a node that starts now, with nothing counted.
func NewSampler(read func() Figures) *Sampler {
	now := time.Now()
	return &Sampler{read: read, version: release.Version(), began: now, taken: now}
}

// Sample takes a new one, unless the last is younger than maxAge.
func (b *Sampler) Sample(maxAge time.Duration) Sample {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if elapsed := now.Sub(b.taken); b.last == nil || elapsed >= maxAge {
		figures := b.read()
		if elapsed > 0 {
			b.average(figures.Totals, elapsed)
			b.taken, b.totals = now, figures.Totals
		}
		b.last = render(&figures, &b.loads, b.version, now.Sub(b.began))
	}
	return b.last
}

// average takes the rate to have been even since the last sample, however long ago that was.
func (b *Sampler) average(now [totals]uint64, elapsed time.Duration) {
	for total := range totals {
		rate := float64(now[total]-b.totals[total]) / elapsed.Minutes()
		for i, window := range windows {
			load := &b.loads[total][i]
			*load += (*load - rate) * math.Expm1(-float64(elapsed)/float64(window))
		}
	}
}
