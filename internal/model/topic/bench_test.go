package topic_test

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/braidmq/braidmq/internal/model/topic"
)

// BenchmarkIndexMatch has a filter for each device, and matches the devices' topics in a scattered order.
func BenchmarkIndexMatch(b *testing.B) {
	for _, last := range []string{"cmd", "#"} {
		for _, devices := range []int{1, 1000, 1_000_000} {
			b.Run(fmt.Sprintf("last=%s,filters=%d", last, devices), func(b *testing.B) {
				filters, names := make([]string, devices), make([]string, devices)
				for i := range devices {
					filters[i] = fmt.Sprintf("fleet/site-%d/device-%d/%s", i%100, i, last)
					other := i * 7919 % devices
					names[i] = fmt.Sprintf("fleet/site-%d/device-%d/cmd", other%100, other)
				}
				var index topic.Index[int]
				before := liveHeap()
				for _, filter := range filters {
					index.Set(filter, 1)
				}
				size, matched := liveHeap()-before, 0
				for i := 0; b.Loop(); i++ {
					index.Match(names[i%devices], func(n int) { matched += n })
				}
				if matched != b.N {
					b.Fatalf("%d matches for %d names", matched, b.N)
				}
				if devices > 1 {
					b.ReportMetric(size/float64(len(filters)), "B/filter")
				}
				runtime.KeepAlive(filters)
			})
		}
	}
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
