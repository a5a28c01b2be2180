package segment

import (
	"errors"
	"slices"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/testkit/faultfs"
)

var indexed = Naming{Digits: 4, DataExt: ".seg", IndexExt: ".off"}

func TestSyncCoversEverySegmentSinceTheLastAndTheDirectoryOnlyAfterARoll(t *testing.T) {
	var (
		synced  []string
		failDir bool
	)
	disk := faultfs.New(func(_ *faultfs.Frozen, op faultfs.Op) error {
		if op.Verb == faultfs.Sync && op.Path == dir && failDir {
			return syscall.ENOSPC
		} else if op.Verb == faultfs.Sync {
			synced = append(synced, op.Path)
		}
		return nil
	})
	must(t, fsutil.MkdirAll(disk, dir))
	set := NewSet[uint64](disk, dir, indexed)
	expect := func(written []uint64, want ...string) {
		t.Helper()
		for _, number := range written {
			_, err := set.Writable(number)
			must(t, err)
		}
		synced = nil
		if err := set.Sync(); errors.Is(err, syscall.ENOSPC) != failDir || !slices.Equal(synced, want) {
			t.Errorf("after writes to %v, Sync synced %q (%v), want %q", written, synced, err, want)
		}
	}
	expect([]uint64{1, 1, 5}, slices.Concat(set.Paths(1), set.Paths(5), []string{dir})...)
	expect([]uint64{5}, set.Paths(5)...)
	failDir = true
	expect([]uint64{9}, slices.Concat(set.Paths(5), set.Paths(9))...)
	failDir = false
	expect(nil, slices.Concat(set.Paths(5), set.Paths(9), []string{dir})...)
}

// Parse accepts exactly the names that a Set makes, so no two files can claim one place in a log.
func FuzzParse(f *testing.F) {
	for _, name := range []string{"0012.seg", "0012.off", "12.seg", "+012.seg", "0012", "0012.seg.tmp"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		for _, naming := range []Naming{indexed, {Digits: 4, DataExt: ".seg"}} {
			number, ok := naming.Parse(name)
			made := slices.Contains(NewSet[uint64](vfs.NewMem(), "", naming).Paths(number), name)
			if ok != made && number < 10_000 {
				t.Errorf("%q parses as %d, %t", name, number, ok)
			}
		}
	})
}
