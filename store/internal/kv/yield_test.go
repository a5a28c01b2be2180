package kv

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

func TestCompactionsRestUnlessTheyAreBehindOrAwaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pace compactionPace
		file, err := yieldingFS{vfs.NewMem(), &pace}.Create("table", compactionCategory)
		if err != nil {
			t.Fatal(err)
		}
		restAfterWork := func(tableBytes int64, flushes int) time.Duration {
			var m pebble.Metrics
			m.Levels[len(m.Levels)-1].TablesSize, m.Levels[0].Sublevels = tableBytes, int32(flushes)
			pace.adjust(&m)
			time.Sleep(workBetweenYields)
			began := time.Now()
			if _, err := file.Write([]byte{1}); err != nil {
				t.Fatal(err)
			}
			return time.Since(began)
		}
		restAfterWork(0, 0) // The first write starts the work.
		const huge = 1000 * limits.GiB
		if small, large := restAfterWork(limits.MiB, flushesPerCompaction), restAfterWork(huge, flushesPerCompaction); small == 0 || large <= small {
			t.Errorf("a compaction rests for %v in a small store, and for %v in a large one", small, large)
		}
		stopsWrites := newOptions(nil, slog.Default(), nil).L0StopWritesThreshold
		if rest := restAfterWork(huge, stopsWrites/2); rest != 0 {
			t.Errorf("a compaction rests for %v when writes are halfway to being stopped", rest)
		}
		_ = pace.withoutRests(func() error {
			if rest := restAfterWork(huge, flushesPerCompaction); rest != 0 {
				t.Errorf("a compaction that is awaited rests for %v", rest)
			}
			return nil
		})
	})
}
