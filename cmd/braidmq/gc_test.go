package main

import (
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

func TestSmallHeapIsCollectedLaterAndOneWithFewPointersSooner(t *testing.T) {
	for name, c := range map[string]struct {
		heap heapSizes
		want int
	}{
		"before the first collection": {heapSizes{}, 850},
		"a small heap":                {heapSizes{live: 10 * limits.MiB, scanned: limits.MiB}, 350},
		"a small heap, large stacks":  {heapSizes{live: 10 * limits.MiB, stacks: 60 * limits.MiB, scanned: 61 * limits.MiB}, 100},
		"a middling heap":             {heapSizes{live: 90 * limits.MiB, scanned: limits.MiB}, 100},
		"many connections":            {heapSizes{live: limits.GiB, scanned: 300 * limits.MiB}, 100},
		"large messages":              {heapSizes{live: 300 * limits.MiB, scanned: 5 * limits.MiB}, 35},
		"both":                        {heapSizes{live: limits.GiB, scanned: 100 * limits.MiB}, 40},
		"only payloads":               {heapSizes{live: 100 * limits.GiB}, 5},
	} {
		if got := c.heap.gcPercent(); got != c.want {
			t.Errorf("%s: GOGC is %d, want %d", name, got, c.want)
		}
	}
}

func TestMemoryIsReleasedOnlyWhenQuietAndWorthIt(t *testing.T) {
	const KiB, MiB = limits.KiB, limits.MiB
	// lasting returns what is allocated in each of so many ticks.
	lasting := func(ticks int, bytes uint64) []uint64 { return slices.Repeat([]uint64{bytes}, ticks) }
	burst := slices.Concat(lasting(1, 50*MiB), lasting(9, 0))
	for name, c := range map[string]struct {
		live      uint64
		allocated []uint64
		takes     time.Duration
		want      []int // the ticks with a release
	}{
		"steady load":                     {10 * MiB, lasting(100, MiB), 0, nil},
		"one burst":                       {10 * MiB, slices.Concat(burst, lasting(100, 0)), 0, []int{4}},
		"a burst, and then a trickle":     {10 * MiB, slices.Concat(burst[:1], lasting(60, 64*KiB)), 0, []int{4, 41}},
		"the keepalives of a large fleet": {limits.GiB, slices.Concat(lasting(1, limits.GiB), lasting(60, MiB)), time.Second, []int{4}},
		"a small burst on a large heap":   {4 * limits.GiB, burst, 0, nil},
		"a burst each second":             {10 * MiB, slices.Repeat(burst, 7), 25 * time.Millisecond, []int{4, 34, 64}},
	} {
		var timer releaseTimer
		var got []int
		heap := heapSizes{live: c.live}
		for tick, bytes := range c.allocated {
			heap.allocated += bytes
			if now := time.Unix(0, 0).Add(time.Duration(tick) * gcTuneInterval); timer.isDue(heap, now) {
				timer.done(now, now.Add(c.takes))
				got = append(got, tick)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: released at ticks %v, want %v", name, got, c.want)
		}
	}
}

func TestGarbageDoesNotCountAsScanned(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	var heap heapSizes
	runtime.GC()
	heap.update()
	before := heap.scanned
	pointers := make([]*int, limits.MiB)
	if heap.update(); heap.scanned != before {
		t.Errorf("the scanned memory went from %d to %d bytes without a collection", before, heap.scanned)
	}
	runtime.GC()
	if heap.update(); heap.scanned < 8*limits.MiB {
		t.Errorf("a collection has scanned only %d bytes", heap.scanned)
	}
	runtime.KeepAlive(pointers)
}
