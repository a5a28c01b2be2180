package kv_test

import (
	"bytes"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/disk"
	"github.com/braidmq/braidmq/store/internal/kv"
)

// meter counts the reads of files.
type meter struct {
	vfs.FS
	reads atomic.Int64
}

func (m *meter) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := m.FS.Open(name, options...)
	if err != nil {
		return nil, err
	}
	return meteredFile{file, m}, nil
}

type meteredFile struct {
	vfs.File
	meter *meter
}

func (f meteredFile) ReadAt(p []byte, offset int64) (int, error) {
	f.meter.reads.Add(1)
	return f.File.ReadAt(p, offset)
}

// compacted has the even keys below 2*keys in Pebble's last level. It returns a function
// that gets every even or every odd key, and counts the reads.
func compacted(t *testing.T, keys, valueBytes int) (readsFor func(odd int) int) {
	must := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	m := &meter{FS: vfs.NewMem()}
	db, err := kv.OpenScratch(m, dir, quiet, new(disk.Health))
	must(err)
	t.Cleanup(func() { must(db.Close()) })
	key, value := func(n int) []byte { return fmt.Appendf(nil, "%06d", n) }, bytes.Repeat([]byte{1}, valueBytes)
	for i := range keys {
		if db.Set(key(2*i), value); db.Unflushed() > limits.MiB || i == keys-1 {
			db.Freeze()
			must(db.Commit(func(func(_, _ []byte)) {}))
			db.Thaw()
		}
	}
	must(db.Compact())
	return func(odd int) int {
		before := m.reads.Load()
		for i := range keys {
			got, err := db.Get(key(2*i + odd))
			if must(err); (got == nil) != (odd == 1) {
				t.Fatalf("key %d has %d bytes", 2*i+odd, len(got))
			}
		}
		return int(m.reads.Load() - before)
	}
}

func TestLookingForNewKeysReadsFewBlocks(t *testing.T) {
	t.Parallel()
	const keys = 400
	readsFor := compacted(t, keys, 4*limits.KiB)
	if absent, present := readsFor(1), readsFor(0); absent > keys/10 || present < keys/2 {
		t.Errorf("%d absent keys took %d reads, and as many present ones %d", keys, absent, present)
	}
}

func TestMemtablesLeaveTheBlockCacheItsSize(t *testing.T) {
	t.Parallel()
	const valueBytes = 32 * limits.KiB
	const keys = limits.BlockCacheBytes * 3 / 4 / valueBytes
	readsFor := compacted(t, keys, valueBytes)
	if first, again := readsFor(0), readsFor(0); first < keys/2 || again > keys/20 {
		t.Errorf("%d keys took %d reads, and then %d again", keys, first, again)
	}
}
