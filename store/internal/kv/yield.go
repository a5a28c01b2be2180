package kv

import (
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

const (
	workBetweenYields = time.Millisecond
	// flushRest is short, since apply may soon wait for the flush.
	flushRest = 100 * time.Microsecond
	// Pebble gives these categories to the tables that it writes.
	flushCategory      vfs.DiskWriteCategory = "pebble-memtable-flush"
	compactionCategory vfs.DiskWriteCategory = "pebble-compaction"
)

// yielder makes a flush or a compaction step aside now and then. While such jobs keep every core busy, Go looks at the
// network only every 10 ms, and a commit waits that long at each of its steps. runtime.Gosched would not change that.
type yielder struct{ since time.Time }

func (y *yielder) yieldIfDue(rest time.Duration) {
	if time.Since(y.since) < workBetweenYields {
		return
	}
	if !y.since.IsZero() {
		time.Sleep(rest)
	}
	y.since = time.Now()
}

const (
	// One flush may wait in level 0 for each bytesPerWaitingFlush of tables, within these bounds.
	fewestWaitingFlushes = 2 * flushesPerCompaction
	mostWaitingFlushes   = 4 * flushesPerCompaction
	bytesPerWaitingFlush = 8 * limits.MiB
	// restPerFlush is how much longer a compaction rests for each flush that may still be added to level 0.
	restPerFlush = workBetweenYields / 4
)

// compactionPace decides how long compactions rest. Rewriting the tables costs the same however many flushes it takes in,
// so under heavy writes a slow compaction does less work for each. Larger tables are therefore compacted more slowly.
// The rests shrink as flushes gather, and end long before Pebble would stop writes. It is safe for concurrent use.
type compactionPace struct {
	// usualRest is a time.Duration, and waiters counts the calls of withoutRests that are running.
	usualRest atomic.Int64
	waiters   atomic.Int32
}

// adjust must be called after each flush.
func (p *compactionPace) adjust(m *pebble.Metrics) {
	mayWait := min(max(m.Total().TablesSize/bytesPerWaitingFlush, fewestWaitingFlushes), mostWaitingFlushes)
	p.usualRest.Store(max(mayWait-int64(m.Levels[0].Sublevels), 0) * int64(restPerFlush))
}

// withoutRests runs a function that waits for compactions.
func (p *compactionPace) withoutRests(wait func() error) error {
	p.waiters.Add(1)
	defer p.waiters.Add(-1)
	return wait()
}

func (p *compactionPace) rest() time.Duration {
	if p.waiters.Load() > 0 {
		return 0
	}
	return time.Duration(p.usualRest.Load())
}

// yieldingFS has Pebble yield while it writes a table, which is the only place where its jobs call out.
type yieldingFS struct {
	vfs.FS
	pace *compactionPace
}

func (f yieldingFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := f.FS.Create(path, category)
	switch {
	case err == nil && category == flushCategory:
		return &yieldingFile{File: file, rest: func() time.Duration { return flushRest }}, nil
	case err == nil && category == compactionCategory:
		return &yieldingFile{File: file, rest: f.pace.rest}, nil
	}
	return file, err
}

type yieldingFile struct {
	vfs.File
	yielder
	rest func() time.Duration
}

func (f *yieldingFile) Write(p []byte) (int, error) {
	f.yieldIfDue(f.rest())
	return f.File.Write(p)
}
