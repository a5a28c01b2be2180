package main

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// By default Go lets the heap grow to twice the live memory, so that collections stay a fixed share of the work. But
// the cost of a collection depends only on the memory that holds pointers, and payloads hold none. So a heap of large
// messages can be collected much sooner at little cost, and serve lowers GOGC while the heap is of that kind.
const (
	// minGarbageBytes is the least garbage to allow between collections, unless the live heap is smaller still.
	minGarbageBytes = 96 * limits.MiB
	// garbagePerScanned is the bytes of garbage to allow for each byte that a collection has to scan.
	garbagePerScanned = 4
	defaultGCPercent  = 100
	gcTuneInterval    = 100 * time.Millisecond
)

func gcPercent(live, scanned uint64) int {
	garbage := max(minGarbageBytes, garbagePerScanned*scanned)
	if garbage >= live {
		return defaultGCPercent
	}
	const step = 5 // Each change stops every goroutine for a moment, so small ones are not worth it.
	return (int(100*garbage/live)/step + 1) * step
}

// tuneGC adjusts GOGC until ctx ends. It is not in package node, because a program that embeds a node must control its own
// collector.
func tuneGC(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/total:bytes"}}
	for percent := defaultGCPercent; wake.NextTick(ctx, gcTuneInterval); {
		metrics.Read(heap)
		if next := gcPercent(heap[0].Value.Uint64(), heap[1].Value.Uint64()); next != percent {
			percent = next
			debug.SetGCPercent(percent)
		}
	}
}
