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

// By default Go lets the heap grow to twice what is live, so that collections stay a fixed share of
// the work. But a collection costs only as much as the memory that holds pointers, and payloads hold
// none. A heap of large messages can thus be collected much sooner at little cost.
const (
	// minGarbageBytes is how much garbage may always gather, if at least as much is live.
	minGarbageBytes = 96 * limits.MiB
	// garbagePerScanned is how much may gather for each byte that a collection has to scan.
	garbagePerScanned = 4
	defaultGCPercent  = 100
	gcTuneInterval    = 100 * time.Millisecond
)

// gcPercent is the GOGC for a heap of live bytes, of which a collection scans scanned.
func gcPercent(live, scanned uint64) int {
	garbage := max(minGarbageBytes, garbagePerScanned*scanned)
	if garbage >= live {
		return defaultGCPercent
	}
	const step = 5 // Each change stops every goroutine for a moment, so small ones are not worth it.
	return (int(100*garbage/live)/step + 1) * step
}

// tuneGC follows the heap until ctx ends, unless the operator has set up the collector. It is for
// the braidmq program alone: one that embeds a node decides this itself.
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
