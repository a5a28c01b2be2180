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
	started time.Time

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
	return &Sampler{read: read, version: release.Version(), started: now, taken: now}
}

// Sample takes a new one, unless the last is younger than maxAge.
func (s *Sampler) Sample(maxAge time.Duration) Sample {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if elapsed := now.Sub(s.taken); s.last == nil || elapsed >= maxAge {
		figures := s.read()
		if elapsed > 0 {
			s.updateLoads(figures.Totals, elapsed)
			s.taken, s.totals = now, figures.Totals
		}
		s.last = render(&figures, &s.loads, s.version, now.Sub(s.started))
	}
	return s.last
}

// updateLoads takes the rate to have been even since the last sample, however long ago that was.
func (s *Sampler) updateLoads(now [totals]uint64, elapsed time.Duration) {
	for total := range totals {
		rate := float64(now[total]-s.totals[total]) / elapsed.Minutes()
		for i, window := range windows {
			load := &s.loads[total][i]
			*load += (*load - rate) * math.Expm1(-float64(elapsed)/float64(window))
		}
	}
}
