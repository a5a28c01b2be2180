package fsutil_test

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

const path = "/a/b/file"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func withOldFile(t *testing.T) *vfs.MemFS {
	disk := vfs.NewCrashableMem()
	check(t, fsutil.MkdirAll(disk, disk.PathDir(path)))
	check(t, fsutil.WriteFile(disk, path, []byte("old")))
	return disk
}

func afterPowerLoss(t *testing.T, disk *vfs.MemFS, path string) string {
	t.Helper()
	data, err := fsutil.ReadFile(disk.CrashClone(vfs.CrashCloneCfg{}), path)
	check(t, err)
	return string(data)
}

func TestChangesSurviveAPowerLossOnceTheyReturn(t *testing.T) {
	disk := withOldFile(t)
	if got := afterPowerLoss(t, disk, path); got != "old" {
		t.Errorf("the new file has %q", got)
	}
	check(t, fsutil.Rename(disk, "/a/b", "/moved"))
	if got := afterPowerLoss(t, disk, "/moved/file"); got != "old" {
		t.Errorf("the moved file has %q", got)
	}
}

// Each round fails one step later, until WriteFile has no more steps.
func TestWriteFileIsAllOrNothingAndReportsEveryError(t *testing.T) {
	for failAt := 0; ; failAt++ {
		disk, step := withOldFile(t), 0
		err := fsutil.WriteFile(errorfs.Wrap(disk, errorfs.InjectorFunc(func(errorfs.Op) error {
			if step++; step == failAt+1 {
				return errorfs.ErrInjected
			}
			return nil
		})), path, []byte("new"))
		got := afterPowerLoss(t, disk, path)
		if step <= failAt {
			if err != nil || got != "new" {
				t.Errorf("with no failure the file has %q, error %v", got, err)
			}
			return
		}
		if !errors.Is(err, errorfs.ErrInjected) || got != "old" && got != "new" {
			t.Errorf("after failing step %d the file has %q, error %v", failAt, got, err)
		}
	}
}

func TestNewDirectoriesAreTheOwnersAlone(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no permission bits")
	}
	parent := filepath.Join(t.TempDir(), "parent")
	check(t, fsutil.MkdirAll(vfs.Default, filepath.Join(parent, "child")))
	for _, dir := range []string{parent, filepath.Join(parent, "child")} {
		info, err := os.Stat(dir)
		check(t, err)
		if info.Mode().Perm() != 0o700 {
			t.Errorf("%s has mode %v", dir, info.Mode())
		}
	}
}
