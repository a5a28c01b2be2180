package main

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

const (
	defaultGCPercent = 100
	gcTuneInterval   = 100 * time.Millisecond
)

// tuneGC makes a busy node collect seldom, and a quiet one give its memory back, until ctx ends. It does neither if
// GOGC is set, and Go keeps to any GOMEMLIMIT whatever it does. It is not in package node, because a program that embeds
// a node must control its own collector.
func tuneGC(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	var release releaseTimer
	var heap heapSizes
	for percent := defaultGCPercent; wake.NextTick(ctx, gcTuneInterval); {
		heap.update()
		if next := heap.gcPercent(); next != percent {
			percent = next
			debug.SetGCPercent(percent)
		}
		if began := time.Now(); release.isDue(heap, began) {
			runtime.GC() // A sync.Pool keeps its objects through one collection.
			debug.FreeOSMemory()
			release.done(began, time.Now())
		}
	}
}

// heapSizes are in bytes.
type heapSizes struct {
	// These are as of the last collection. scanned is the memory that holds pointers, and includes stacks.
	live, stacks, scanned uint64
	// allocated and collections are totals since the process started.
	allocated, collections uint64
}

// update reads scanned only after a collection. Between two, Go adds all new memory with pointers to that figure, so
// the garbage would keep raising its own limit.
func (h *heapSizes) update() {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/total:bytes"},
		{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/cycles/total:gc-cycles"},
	}
	metrics.Read(samples)
	h.live, h.stacks, h.allocated = samples[0].Value.Uint64(), samples[1].Value.Uint64(), samples[3].Value.Uint64()
	if collections := samples[4].Value.Uint64(); collections != h.collections {
		h.scanned, h.collections = samples[2].Value.Uint64(), collections
	}
}

// By default Go lets the heap grow to twice the live memory, so that collections stay a fixed share of the work.
// Two kinds of heap do better with another GOGC.
const (
	// A small heap would be collected every few milliseconds under load, so it may have minGarbageBytes of garbage.
	// Go treats a heap as having at least smallestHeapBytes.
	minGarbageBytes   = 32 * limits.MiB
	smallestHeapBytes = 4 * limits.MiB
	// The cost of a collection depends only on the memory that holds pointers, and payloads hold none. So a heap of large
	// messages is collected sooner: after garbagePerScanned bytes for each that must be scanned, or after largeGarbageBytes.
	largeGarbageBytes = 96 * limits.MiB
	garbagePerScanned = 4
)

// gcPercent rounds up to a step, because each change of GOGC stops every goroutine for a moment.
func (h heapSizes) gcPercent() int {
	percentOf := func(garbage, base uint64, step int) int { return (int(100*garbage/base)/step + 1) * step }
	if base := max(h.live+h.stacks, smallestHeapBytes); base < minGarbageBytes {
		return percentOf(minGarbageBytes, base, 50)
	}
	if garbage := max(largeGarbageBytes, garbagePerScanned*h.scanned); garbage < h.live {
		return percentOf(garbage, h.live, 5)
	}
	return defaultGCPercent
}

const (
	// A node is quiet if in quietTicks it has allocated less than quietBytes plus 1/quietShare of its live heap.
	// Keepalives and a trickle of messages stay below that.
	quietTicks = 4
	quietBytes = 512 * limits.KiB
	quietShare = 128
	// A release is worth its cost once releaseBytes plus 1/releaseShare of the live heap were allocated since the last.
	releaseBytes = 2 * limits.MiB
	releaseShare = 32
	// After a release, the next waits releaseRest times as long as that one took, so that frequent bursts cost little.
	releaseRest = 100
)

// releaseTimer decides when to return unused memory to the system. Go alone would keep the garbage of a burst for
// two minutes, and the pages that it took for longer.
type releaseTimer struct {
	// recent has heapSizes.allocated at the latest ticks, newest first, and atRelease has it at the last release.
	recent    [quietTicks]uint64
	atRelease uint64
	notBefore time.Time
}

// isDue must be called at each tick.
func (r *releaseTimer) isDue(heap heapSizes, now time.Time) bool {
	isQuiet := heap.allocated-r.recent[quietTicks-1] < quietBytes+heap.live/quietShare
	copy(r.recent[1:], r.recent[:])
	r.recent[0] = heap.allocated
	return isQuiet && heap.allocated-r.atRelease >= releaseBytes+heap.live/releaseShare && !now.Before(r.notBefore)
}

func (r *releaseTimer) done(began, ended time.Time) {
	r.atRelease, r.notBefore = r.recent[0], ended.Add(releaseRest*ended.Sub(began))
}
