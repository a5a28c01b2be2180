package disk

import (
	"errors"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Fuse returns the file system for a Pebble in dir, which must exist. Pebble panics when a write to its log or
// manifest fails, often in a goroutine of its own, so it is never told. A write in dir waits
// for space, and any other error fails h. From then on every change in dir is dropped and
// reported as done, which leaves the files as a power loss would. Whoever wants to believe a
// write must therefore check h.Failure after it.
func Fuse(fsys vfs.FS, dir string, h *Health) vfs.FS { return &fuse{FS: fsys, dir: dir, health: h} }

type fuse struct {
	vfs.FS
	dir    string
	health *Health
}

// guards leaves out checkpoints, which can fail without harm.
func (f *fuse) guards(path string) bool { return path == f.dir || f.PathDir(path) == f.dir }

func (f *fuse) once(verb, path string, change func() error) {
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

func (f *fuse) change(verb, path string, change func() error) error {
	if !f.guards(path) {
		return change()
	}
	f.once(verb, path, func() error { return f.health.Retry(change) })
	return nil
}

func (f *fuse) create(path string, create func() (vfs.File, error)) (vfs.File, error) {
	if !f.guards(path) {
		file, err := create()
		if err != nil {
			return nil, err
		}
		return unsynced{file}, nil
	}
	var created vfs.File
	_ = f.change("create", path, func() error {
		file, err := create()
		if err == nil {
			created = file
		}
		return err
	})
	if created == nil {
		created, _ = vfs.NewMem().Create("dropped", vfs.WriteCategoryUnspecified) // cannot fail
	}
	return &fusedFile{File: created, fuse: f, path: path}, nil
}

func (f *fuse) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return f.create(path, func() (vfs.File, error) { return f.FS.Create(path, category) })
}

func (f *fuse) ReuseForWrite(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return f.create(to, func() (vfs.File, error) { return f.FS.ReuseForWrite(from, to, category) })
}

func (f *fuse) OpenDir(path string) (vfs.File, error) {
	return f.create(path, func() (vfs.File, error) { return f.FS.OpenDir(path) })
}

func (f *fuse) Rename(from, to string) error {
	return f.change("rename", from, func() error { return f.FS.Rename(from, to) })
}

// Remove passes its error on: Pebble only logs it, and a file too many does no harm.
func (f *fuse) Remove(path string) error {
	if f.guards(path) && f.health.Failure() != nil {
		return nil
	}
	return f.FS.Remove(path)
}

// unsynced is a file of a checkpoint. None outlives the process, and Pebble would panic if the
// sync of its directory failed.
type unsynced struct{ vfs.File }

func (unsynced) Sync() error                { return nil }
func (unsynced) SyncData() error            { return nil }
func (unsynced) SyncTo(int64) (bool, error) { return false, nil }

type fusedFile struct {
	vfs.File
	fuse *fuse
	path string
}

func (f *fusedFile) Write(p []byte) (int, error) {
	rest := p
	return len(p), f.fuse.change("write", f.path, func() error {
		n, err := f.File.Write(rest)
		rest = rest[max(n, 0):]
		return err
	})
}

func (f *fusedFile) Sync() error {
	f.fuse.once("sync", f.path, f.File.Sync)
	return nil
}

func (f *fusedFile) SyncData() error {
	f.fuse.once("sync", f.path, f.File.SyncData)
	return nil
}

func (f *fusedFile) SyncTo(length int64) (full bool, _ error) {
	f.fuse.once("sync", f.path, func() (err error) {
		full, err = f.File.SyncTo(length)
		return err
	})
	return full, nil
}

func (f *fusedFile) Close() error {
	err := f.File.Close()
	f.fuse.once("close", f.path, func() error { return err })
	return nil
}
