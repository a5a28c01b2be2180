package disk

import (
	"errors"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// FailStop returns the file system for a Pebble database in dir, which must exist. Pebble panics when a write fails,
// often in a goroutine of its own, so it is never told. A write in dir waits for space, and any other error fails h.
// From then on every change in dir is dropped, as by a power loss. So a write counts only if h.Failure is nil after it.
func FailStop(fsys vfs.FS, dir string, h *Health) vfs.FS {
	return &failStopFS{FS: fsys, dir: dir, health: h}
}

type failStopFS struct {
	vfs.FS
	dir    string
	health *Health
}

// covers reports whether errors on path are hidden. Those of checkpoints are not, since they do no harm.
func (f *failStopFS) covers(path string) bool { return path == f.dir || f.PathDir(path) == f.dir }

// try makes a change once, unless the store has failed. An error fails the store.
func (f *failStopFS) try(verb, path string, change func() error) {
	if f.health.Failure() != nil {
		return
	}
	err := change()
	if _, named := errors.AsType[*fs.PathError](err); named {
		_ = f.health.Fail(err)
	} else if err != nil {
		_ = f.health.Fail(&fs.PathError{Op: verb, Path: path, Err: err})
	}
}

// retry is try, but waits for space. On a path that is not covered, it simply makes the change.
func (f *failStopFS) retry(verb, path string, change func() error) error {
	if !f.covers(path) {
		return change()
	}
	f.try(verb, path, func() error { return f.health.Retry(change) })
	return nil
}

func (f *failStopFS) create(path string, create func() (vfs.File, error)) (vfs.File, error) {
	if !f.covers(path) {
		file, err := create()
		if err != nil {
			return nil, err
		}
		return checkpointFile{file}, nil
	}
	var created vfs.File
	_ = f.retry("create", path, func() error {
		file, err := create()
		if err == nil {
			created = file
		}
		return err
	})
	if created == nil {
		created, _ = vfs.NewMem().Create("dropped", vfs.WriteCategoryUnspecified) // This cannot fail.
	}
	return &failStopFile{File: created, fs: f, path: path}, nil
}

func (f *failStopFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return f.create(path, func() (vfs.File, error) { return f.FS.Create(path, category) })
}

func (f *failStopFS) ReuseForWrite(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return f.create(to, func() (vfs.File, error) { return f.FS.ReuseForWrite(from, to, category) })
}

func (f *failStopFS) OpenDir(path string) (vfs.File, error) {
	return f.create(path, func() (vfs.File, error) { return f.FS.OpenDir(path) })
}

func (f *failStopFS) Rename(from, to string) error {
	return f.retry("rename", from, func() error { return f.FS.Rename(from, to) })
}

// Remove does return its error: Pebble only logs that, and a file that is left over does no harm.
func (f *failStopFS) Remove(path string) error {
	if f.covers(path) && f.health.Failure() != nil {
		return nil
	}
	return f.FS.Remove(path)
}

// checkpointFile skips syncs. No checkpoint outlives the process, and Pebble would panic if its sync failed.
type checkpointFile struct{ vfs.File }

func (checkpointFile) Sync() error                { return nil }
func (checkpointFile) SyncData() error            { return nil }
func (checkpointFile) SyncTo(int64) (bool, error) { return false, nil }

type failStopFile struct {
	vfs.File
	fs   *failStopFS
	path string
}

func (f *failStopFile) Write(p []byte) (int, error) {
	rest := p
	return len(p), f.fs.retry("write", f.path, func() error {
		n, err := f.File.Write(rest)
		rest = rest[max(n, 0):]
		return err
	})
}

func (f *failStopFile) Sync() error {
	f.fs.try("sync", f.path, f.File.Sync)
	return nil
}

func (f *failStopFile) SyncData() error {
	f.fs.try("sync", f.path, f.File.SyncData)
	return nil
}

func (f *failStopFile) SyncTo(length int64) (full bool, _ error) {
	f.fs.try("sync", f.path, func() (err error) {
		full, err = f.File.SyncTo(length)
		return err
	})
	return full, nil
}

func (f *failStopFile) Close() error {
	err := f.File.Close()
	f.fs.try("close", f.path, func() error { return err })
	return nil
}
