// Package sys makes the $SYS topics: a node's statistics under Mosquitto's names. They are made only for the connections
// that subscribe, and never enter a log. A node has one [Sampler], and each such connection has a [Feed].
package sys

import (
	"fmt"
	"math"
	"strconv"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/platform/release"
)

// UpdateInterval is how often a subscriber is sent the values that have changed.
const UpdateInterval = 10 * time.Second

// Stats is a node's statistics at one moment.
type Stats struct {
	Connected, MostConnected uint64
	// Sessions, Expired, Stored and StoredBytes are the cluster's, of which the node has a copy.
	Sessions, Expired, Stored, StoredBytes uint64
	Subscriptions, Shared                  uint64
	Inflight, Heap                         uint64
	PayloadIn, PayloadOut                  uint64
	Totals                                 [totals]uint64
}

// Total names a counter that runs from the node's start, and whose rate also has load averages.
type Total uint8

// The totals.
const (
	PacketsIn Total = iota
	PacketsOut
	PublishesIn
	PublishesOut
	Dropped
	BytesIn
	BytesOut
	Sockets
	Connects
	totals
)

var loadNames = [totals]string{
	PacketsIn: "messages/received", PacketsOut: "messages/sent", PublishesIn: "publish/received", PublishesOut: "publish/sent",
	Dropped: "publish/dropped", BytesIn: "bytes/received", BytesOut: "bytes/sent", Sockets: "sockets", Connects: "connections",
}

// windows are the periods of the load averages.
var windows = [...]time.Duration{time.Minute, 5 * time.Minute, 15 * time.Minute}

// loads are the moving averages of each total's increase per minute.
type loads [totals][len(windows)]float64

// Sampler takes a node's samples on demand. It is safe for concurrent use.
type Sampler struct {
	read    func() Stats
	version string
	started time.Time

	mu     sync.Mutex
	taken  time.Time
	totals [totals]uint64
	loads  loads
	last   Sample
}

// NewSampler returns the Sampler of a node that starts now, with all its totals at zero.
func NewSampler(read func() Stats) *Sampler {
	now := time.Now()
	return &Sampler{read: read, version: release.Version(), started: now, taken: now}
}

// Sample is the value of every topic at one moment. It is never changed.
type Sample []value

type value struct{ topic, payload string }

// Sample returns the last sample if that is younger than maxAge, and otherwise takes a new one.
func (s *Sampler) Sample(maxAge time.Duration) Sample {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if elapsed := now.Sub(s.taken); s.last == nil || elapsed >= maxAge {
		stats := s.read()
		if elapsed > 0 {
			s.updateLoads(stats.Totals, elapsed)
			s.taken, s.totals = now, stats.Totals
		}
		s.last = render(&stats, &s.loads, s.version, now.Sub(s.started))
	}
	return s.last
}

// updateLoads assumes that each rate was constant since the last sample, however long ago that was.
func (s *Sampler) updateLoads(now [totals]uint64, elapsed time.Duration) {
	for total := range totals {
		rate := float64(now[total]-s.totals[total]) / elapsed.Minutes()
		for i, window := range windows {
			load := &s.loads[total][i]
			*load += (*load - rate) * math.Expm1(-float64(elapsed)/float64(window))
		}
	}
}

// render always returns the same topics in the same order, and no more than a topicSet holds.
func render(s *Stats, l *loads, version string, uptime time.Duration) (values []value) {
	text := func(name, payload string) { values = append(values, value{"$SYS/broker/" + name, payload}) }
	count := func(n uint64, names ...string) {
		for _, name := range names {
			text(name, strconv.FormatUint(n, 10))
		}
	}
	text("version", "braidmq version "+version)
	text("uptime", fmt.Sprintf("%d seconds", uptime/time.Second))
	sessions := max(s.Sessions, s.Connected) // The cluster does not yet count an island's new sessions.
	count(sessions, "clients/total")
	count(s.Connected, "clients/connected", "clients/active")
	count(sessions-s.Connected, "clients/disconnected", "clients/inactive")
	count(s.Expired, "clients/expired")
	count(s.MostConnected, "clients/maximum")
	count(s.Subscriptions, "subscriptions/count")
	count(s.Shared, "shared_subscriptions/count")
	count(s.Stored, "store/messages/count", "messages/stored")
	count(s.StoredBytes, "store/messages/bytes")
	count(s.Inflight, "messages/inflight")
	count(s.Heap, "heap/current")
	count(s.Totals[PacketsIn], "messages/received")
	count(s.Totals[PacketsOut], "messages/sent")
	count(s.Totals[BytesIn], "bytes/received")
	count(s.Totals[BytesOut], "bytes/sent")
	count(s.Totals[PublishesIn], "publish/messages/received")
	count(s.Totals[PublishesOut], "publish/messages/sent")
	count(s.Totals[Dropped], "publish/messages/dropped")
	count(s.PayloadIn, "publish/bytes/received")
	count(s.PayloadOut, "publish/bytes/sent")
	for total, name := range loadNames {
		for i, window := range windows {
			text(fmt.Sprintf("load/%s/%dmin", name, window/time.Minute), strconv.FormatFloat(l[total][i], 'f', 2, 64))
		}
	}
	return values
}
