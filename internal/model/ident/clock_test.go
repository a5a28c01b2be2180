package ident_test

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
)

func TestClockFollowsTheWallButNeverGoesBack(t *testing.T) {
	var wall int64
	clock := ident.NewClock(func() time.Time { return time.UnixMilli(wall) })
	for _, step := range []struct {
		what          string
		wall          int64
		observe, want ident.Version
	}{
		{"before 1970", -5000, 0, 1},
		{"the wall moves on", 1000, 0, 1000 << 16},
		{"the wall stands still", 1000, 0, 1000<<16 + 1},
		{"the wall is set back", 400, 0, 1000<<16 + 2},
		{"an older version is applied", 400, 900 << 16, 1000<<16 + 3},
		{"a newer version is applied", 1001, 2000<<16 + 7, 2000<<16 + 8},
		{"the counter is full", 1001, 2000<<16 + 0xffff, 2001 << 16},
		{"the wall catches up", 3000, 0, 3000 << 16},
	} {
		wall = step.wall
		clock.Observe(step.observe)
		if peeked, got := clock.Peek(), clock.Next(); got != step.want || peeked != got {
			t.Fatalf("%s: got %s after a peek at %s, want %s", step.what, got, peeked, step.want)
		}
	}
}

func TestClockGivesNoVersionTwice(t *testing.T) {
	const goroutines, each = 4, 50_000
	clock := ident.NewClock(func() time.Time { return time.UnixMilli(1) })
	versions := make([]ident.Version, goroutines*each)
	var group sync.WaitGroup
	for mine := range slices.Chunk(versions, each) {
		group.Go(func() {
			for i := range mine {
				mine[i] = clock.Next()
				clock.Observe(mine[i])
			}
		})
	}
	group.Wait()
	slices.Sort(versions)
	if distinct := len(slices.Compact(versions)); distinct != goroutines*each {
		t.Errorf("%d calls gave %d versions", goroutines*each, distinct)
	}
}
