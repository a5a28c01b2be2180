package kv

import (
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	workBetweenYields = time.Millisecond
	// A flush only pauses, since apply may soon wait for it. A compaction leaves half of its core to others.
	shortYield = 100 * time.Microsecond
	longYield  = workBetweenYields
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

// yieldingFS has Pebble yield while it writes a table, which is the only place where its jobs call out.
type yieldingFS struct {
	vfs.FS
	// behind means that compactions do not keep up, and so must not rest for long.
	behind *atomic.Bool
}

func (f yieldingFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := f.FS.Create(path, category)
	if err != nil || category != flushCategory && category != compactionCategory {
		return file, err
	}
	return &yieldingFile{File: file, isCompaction: category == compactionCategory, behind: f.behind}, nil
}

type yieldingFile struct {
	vfs.File
	yielder
	isCompaction bool
	behind       *atomic.Bool
}

func (f *yieldingFile) Write(p []byte) (int, error) {
	if f.isCompaction && !f.behind.Load() {
		f.yieldIfDue(longYield)
	} else {
		f.yieldIfDue(shortYield)
	}
	return f.File.Write(p)
}
