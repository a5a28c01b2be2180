// Package meter has the counters, gauges and histograms that a node's metrics are made of. Their zero
// values are ready for use, and any goroutine may read them. Package stats groups them by subject.
package meter

import (
	"slices"
	"sync/atomic"
	"time"
)

// Counter only rises.
type Counter struct{ n atomic.Uint64 }

// Add adds n. It skips the atomic write, which contends between cores, if n is zero.
func (c *Counter) Add(n int) {
	if n != 0 {
		c.n.Add(uint64(n))
	}
}

// Load is the count.
func (c *Counter) Load() uint64 { return c.n.Load() }

// bounds are the upper ends of a Latency's buckets, in seconds: from a fast disk's sync to a long outage.
var bounds = [...]float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60}

// Latency is a histogram of durations.
type Latency struct {
	buckets [len(bounds) + 1]atomic.Uint64
	// micros is the sum. In nanoseconds, a busy node's would wrap.
	micros atomic.Uint64
}

// Since records the time that has passed since start.
func (l *Latency) Since(start time.Time) { l.Observe(time.Since(start)) }

// Observe records one duration.
func (l *Latency) Observe(d time.Duration) {
	i, _ := slices.BinarySearch(bounds[:], d.Seconds())
	l.buckets[i].Add(1)
	l.micros.Add(uint64(d.Round(time.Microsecond).Microseconds()))
}

// Load is the number and the sum of the durations, and how many were at most each bound.
func (l *Latency) Load() (count uint64, seconds float64, atMost map[float64]uint64) {
	atMost = make(map[float64]uint64, len(bounds))
	for i, bound := range bounds {
		count += l.buckets[i].Load()
		atMost[bound] = count
	}
	return count + l.buckets[len(bounds)].Load(), float64(l.micros.Load()) / 1e6, atMost
}

// Gauge rises and falls.
type Gauge struct{ n atomic.Int64 }

// Add adds n. It skips the atomic write, which contends between cores, if n is zero.
func (g *Gauge) Add(n int) {
	if n != 0 {
		g.n.Add(int64(n))
	}
}

// Set is for a gauge that has one writer.
func (g *Gauge) Set(n int) { g.n.Store(int64(n)) }

// Load is the value.
func (g *Gauge) Load() int { return int(g.n.Load()) }

// Queue is how full something is at one moment. A Limit of zero means none.
type Queue struct{ Depth, Limit int }

// Sockets is the current state of one accept.Limiter.
type Sockets struct {
	Open, Unauthenticated Queue
	Accepted, Evicted     uint64
	Handshakes            Admission
}

// Admission is the current state of one accept.Queue.
type Admission struct {
	Running, Waiting int
	// Busy counts the clients that were refused since their wait was too long, and Abandoned those that gave up first.
	Busy, Abandoned uint64
}
