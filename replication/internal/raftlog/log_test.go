package raftlog

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"
	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/internal/model/wire"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/segment"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// smallFile is the size of a segment in tests, so that a few entries span several.
const smallFile = 16 * limits.KiB

func openSmallLog(path string, fsys vfs.FS) (*Log, error) {
	return OpenWith(path, segment.SectorConfig{FS: fsys, Dir: filepath.Join(filepath.Dir(path), "raft"), FileBytes: smallFile, SpareFiles: 4}, limits.RaftCacheBytes, quiet)
}

func openLogOn(t *testing.T, path string, fsys *hookedFS) *Log {
	t.Helper()
	fsys.FS = vfs.Default
	l, err := openSmallLog(path, fsys)
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func openTestLog(t *testing.T, path string) *Log {
	t.Helper()
	return openLogOn(t, path, new(hookedFS))
}

// hookedFS is the real disk, on which the writes and syncs of the entries can be delayed, counted or failed.
type hookedFS struct {
	vfs.FS
	beforeSync      func()
	full, syncFails atomic.Bool
	written         atomic.Int64
}

func (h *hookedFS) OpenReadWrite(path string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := h.FS.OpenReadWrite(path, category, options...)
	return hookedFile{file, h}, err
}

type hookedFile struct {
	vfs.File
	fs *hookedFS
}

func (f hookedFile) WriteAt(p []byte, at int64) (int, error) {
	if f.fs.full.Load() {
		return 0, syscall.ENOSPC
	}
	f.fs.written.Add(int64(len(p)))
	return f.File.WriteAt(p, at)
}

func (f hookedFile) SyncData() error {
	if f.fs.beforeSync != nil {
		f.fs.beforeSync()
	}
	if f.fs.syncFails.Load() {
		return syscall.EINVAL
	}
	return f.File.SyncData()
}

func (l *Log) dropCache() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cache, l.cacheBytes = nil, 0
}

func sameEntry(a, b *raft.Log) bool {
	return a.Index == b.Index && a.Term == b.Term && a.Type == b.Type && a.AppendedAt.Equal(b.AppendedAt) &&
		bytes.Equal(a.Data, b.Data) && bytes.Equal(a.Extensions, b.Extensions)
}

// The cache and the segments must be invisible to Raft.
func TestLogBehavesLikeAPlainList(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	path := filepath.Join(t.TempDir(), "raft.db")
	l := openTestLog(t, path)
	var model []*raft.Log
	next := uint64(1)
	for step := range uint64(300) {
		var err error
		switch choice, cut := random.IntN(10), random.IntN(len(model)+1); {
		case choice == 0 && cut < len(model): // a conflict
			err = l.DeleteRange(model[cut].Index, next-1)
			model, next = model[:cut], model[cut].Index
		case choice == 1 && cut > 0: // compaction
			err = l.DeleteRange(model[0].Index, model[cut-1].Index)
			model = model[cut:]
		case choice == 2:
			err = errors.Join(l.Verify(t.Context()), l.Close())
			l = openTestLog(t, path)
		default:
			added := len(model)
			for range 1 + random.IntN(3) {
				model = append(model, &raft.Log{Index: next, Term: step, Data: bytes.Repeat([]byte{byte(step)}, 1+random.IntN(smallFile/2))})
				next++
			}
			err = l.StoreLogs(model[added:])
		}
		if err != nil {
			t.Fatal(err)
		}

		var wantFirst, wantLast uint64
		if len(model) > 0 {
			wantFirst, wantLast = model[0].Index, next-1
		}
		first, _ := l.FirstIndex()
		last, _ := l.LastIndex()
		if first != wantFirst || last != wantLast {
			t.Fatalf("step %d: the log spans %d to %d, want %d to %d", step, first, last, wantFirst, wantLast)
		}
		var got raft.Log
		for _, want := range model {
			if err := l.GetLog(want.Index, &got); err != nil || got.Index != want.Index || got.Term != want.Term || !bytes.Equal(got.Data, want.Data) {
				t.Fatalf("step %d: entry %d reads as index %d, term %d (%v)", step, want.Index, got.Index, got.Term, err)
			}
		}
		for _, absent := range []uint64{next - uint64(len(model)) - 1, next} {
			if err := l.GetLog(absent, &got); !errors.Is(err, raft.ErrLogNotFound) {
				t.Fatalf("step %d: absent entry %d gave %v", step, absent, err)
			}
		}
	}
}

func TestLargeEntriesAreWrittenAboutOnceAndTheirSpaceIsFreed(t *testing.T) {
	dir, disk := t.TempDir(), &hookedFS{FS: vfs.Default}
	l, err := OpenWith(filepath.Join(dir, "raft.db"), segment.SectorConfig{FS: disk, Dir: filepath.Join(dir, "raft"), FileBytes: limits.RaftSegmentBytes, SpareFiles: 1}, limits.RaftCacheBytes, quiet)
	must(t, err)
	defer l.Close()
	data := make([]byte, 256*limits.KiB)
	const count = 80
	for index := range uint64(count) {
		must(t, l.StoreLog(&raft.Log{Index: index + 1, Data: data}))
	}
	if written, payload := disk.written.Load(), int64(count*len(data)); written > payload*5/4 {
		t.Errorf("%d bytes were written for %d bytes of entries", written, payload)
	}
	if l.cacheBytes > limits.RaftCacheBytes || len(l.cache) == 0 {
		t.Errorf("the cache holds %d entries of %d bytes", len(l.cache), l.cacheBytes)
	}
	must(t, l.DeleteRange(1, count-1))
	if size := fsutil.TreeSize(disk, l.files.Dir); size > 3*limits.RaftSegmentBytes {
		t.Errorf("one entry takes %d bytes", size)
	}
}

func TestReadsAndChecksBesideTrimsFindNoDamage(t *testing.T) {
	t.Parallel()
	l, done := openTestLog(t, filepath.Join(t.TempDir(), "raft.db")), make(chan error, 1)
	go func() {
		var err error
		for index := uint64(1); index <= 60 && err == nil; index++ {
			err = errors.Join(l.StoreLog(&raft.Log{Index: index, Data: make([]byte, smallFile)}), l.DeleteRange(0, index-1))
		}
		done <- err
	}()
	for len(done) == 0 {
		if err := l.read(l.entryRange().first, new(raft.Log)); !errors.Is(err, raft.ErrLogNotFound) {
			must(t, err)
		}
		must(t, l.Verify(t.Context()))
	}
	must(t, <-done)
}

func FuzzRecord(f *testing.F) {
	parts, _ := record{7, span{1, 2}, []*raft.Log{{Index: 2, Data: []byte("data"), Extensions: []byte("x")}}}.encode()
	f.Add(bytes.Join(parts, nil))
	f.Add(stable{values: map[string][]byte{"key": {1}}}.encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = decodeStable(data)
		r, err := decodeRecord(data)
		if err != nil {
			return
		}
		parts, locations := r.encode()
		new(entryIndex).add(1, r.span, locations)
		for i, p := range locations {
			if got := readEntry(wire.NewReader(bytes.Join(parts, nil)[p.offset:][:p.size])); !sameEntry(got, r.entries[i]) {
				t.Errorf("entry %d reads as %+v", i, got)
			}
		}
	})
}

// BenchmarkAppend trims as the compactor does, and reports the longest append.
func BenchmarkAppend(b *testing.B) {
	for _, size := range []int{200, limits.BatchBytes} {
		b.Run(fmt.Sprintf("%dB", size), func(b *testing.B) {
			l, err := Open(filepath.Join(b.TempDir(), "raft.db"), quiet)
			must(b, err)
			defer l.Close()
			var trims errgroup.Group
			var longest time.Duration
			index, data, stretch := uint64(0), make([]byte, size), uint64(limits.SnapshotBytes/Size(&raft.Log{Data: make([]byte, size)}))
			b.SetBytes(int64(size))
			for b.Loop() {
				index++
				began := time.Now()
				must(b, l.StoreLog(&raft.Log{Index: index, Term: 1, Data: data}))
				longest = max(longest, time.Since(began))
				if through := index - limits.TrailingSnapshots*stretch; index%stretch == 0 && through < index {
					trims.Go(func() error { return l.DeleteRange(0, through) })
				}
			}
			must(b, trims.Wait())
			b.ReportMetric(longest.Seconds()*1000, "max-ms")
		})
	}
}
