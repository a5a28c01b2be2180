package consensus

import (
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/segment"
	"github.com/braidmq/braidmq/replication/internal/raftlog"
)

// entryID names an entry of a Raft log.
type entryID struct{ term, index uint64 }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openTestLog(t *testing.T) *raftlog.Log {
	t.Helper()
	return openLogOn(t, vfs.Default, limits.RaftCacheBytes)
}

// openLogOn opens a new log with small segments.
func openLogOn(t *testing.T, fsys vfs.FS, cacheBytes int) *raftlog.Log {
	t.Helper()
	dir := t.TempDir()
	files := segment.SectorConfig{FS: fsys, Dir: filepath.Join(dir, "raft"), FileBytes: 16 * limits.KiB, SpareFiles: 4}
	l, err := raftlog.OpenWith(filepath.Join(dir, "raft.db"), files, cacheBytes, quiet)
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}
