package main

import (
	"testing"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

func TestOnlyALargeHeapWithFewPointersIsCollectedSooner(t *testing.T) {
	for name, c := range map[string]struct {
		live, scanned uint64
		want          int
	}{
		"before the first collection": {0, 0, 100},
		"a small heap":                {90 * limits.MiB, limits.MiB, 100},
		"many connections":            {limits.GiB, 300 * limits.MiB, 100},
		"large messages":              {300 * limits.MiB, 5 * limits.MiB, 35},
		"both":                        {limits.GiB, 100 * limits.MiB, 40},
		"only payloads":               {100 * limits.GiB, 0, 5},
	} {
		if got := gcPercent(c.live, c.scanned); got != c.want {
			t.Errorf("%s: GOGC is %d, want %d", name, got, c.want)
		}
	}
}
