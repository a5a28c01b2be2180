// Package faultfs is an in-memory disk for tests. Start with [New], whose hook can make any change
// fail, or copy the disk as a power loss would leave it. [Damages] lists ways to corrupt files.
package faultfs

import (
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

// Verb is a kind of change.
type Verb string

// The changes that a Disk knows. Create also covers opening for writing, new directories and links.
const (
	Create Verb = "create"
	Write  Verb = "write"
	Sync   Verb = "sync"
	Rename Verb = "rename"
	Remove Verb = "remove"
)

// Op is one change. A disk numbers its changes from 1.
type Op struct {
	Number int
	Verb   Verb
	Path   string
}

// NeedsSpace reports whether a full disk refuses the change.
func (op Op) NeedsSpace() bool { return op.Verb != Sync && op.Verb != Remove }

// Disk makes one change at a time. A write that fails leaves half its bytes. A sync that fails
// drops the unsynced data, as Linux does, so the next sync succeeds without making that data durable.
type Disk struct {
	vfs.FS
	mem    *vfs.MemFS
	before func(*Frozen, Op) error

	mu  sync.Mutex
	ops int
	// synced has what each file held before the writes that are not synced.
	synced map[string][]byte
}

// New returns an empty disk, which calls before ahead of each change. If that returns an error, the change fails with it.
func New(before func(*Frozen, Op) error) *Disk {
	mem := vfs.NewCrashableMem()
	return &Disk{FS: mem, mem: mem, before: before, synced: map[string][]byte{}}
}

// Freeze runs use between two changes.
func (d *Disk) Freeze(use func(*Frozen)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	use((*Frozen)(d))
}

// change calls do, unless the change is to fail. In that case it calls fail, if that is not nil.
func (d *Disk) change(verb Verb, path string, do func() error, fail func()) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.ops++
	injected := d.before((*Frozen)(d), Op{d.ops, verb, path})
	if injected == nil {
		return do()
	} else if fail != nil {
		fail()
	}
	return &fs.PathError{Op: string(verb), Path: path, Err: injected}
}

// changeName makes a change after which path no longer names the file that it did.
func (d *Disk) changeName(verb Verb, path string, do func() error) error {
	return d.change(verb, path, func() error {
		maps.DeleteFunc(d.synced, func(name string, _ []byte) bool { return name == path || strings.HasPrefix(name, path+"/") })
		return do()
	}, nil)
}

func (d *Disk) open(path string, open func() (vfs.File, error)) (opened vfs.File, _ error) {
	err := d.change(Create, path, func() error {
		f, err := open()
		if err == nil {
			opened = d.file(f, path)
		}
		return err
	}, nil)
	return opened, err
}

func (d *Disk) file(f vfs.File, path string) *file {
	return &file{File: f, disk: d, path: path, dirty: math.MaxInt64}
}

// Create is a change.
func (d *Disk) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return d.open(path, func() (vfs.File, error) { return d.mem.Create(path, category) })
}

// OpenReadWrite is a change.
func (d *Disk) OpenReadWrite(path string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	return d.open(path, func() (vfs.File, error) { return d.mem.OpenReadWrite(path, category, options...) })
}

// ReuseForWrite is a change.
func (d *Disk) ReuseForWrite(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return d.open(to, func() (vfs.File, error) { return d.mem.ReuseForWrite(from, to, category) })
}

// OpenDir returns a directory whose sync is a change.
func (d *Disk) OpenDir(path string) (vfs.File, error) {
	dir, err := d.mem.OpenDir(path)
	if err != nil {
		return nil, err
	}
	return d.file(dir, path), nil
}

// Lock never fails for lack of space. It excludes a power loss, during which MemFS would deadlock.
func (d *Disk) Lock(path string) (io.Closer, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.mem.Lock(path)
}

// MkdirAll is a change, unless the directory is there.
func (d *Disk) MkdirAll(path string, perm os.FileMode) error {
	if _, err := d.mem.Stat(path); err == nil {
		return nil
	}
	return d.changeName(Create, path, func() error { return d.mem.MkdirAll(path, perm) })
}

// Link is a change.
func (d *Disk) Link(from, to string) error {
	return d.changeName(Create, to, func() error { return d.mem.Link(from, to) })
}

// Rename is a change.
func (d *Disk) Rename(from, to string) error {
	return d.changeName(Rename, from, func() error { return d.mem.Rename(from, to) })
}

// Remove is a change.
func (d *Disk) Remove(path string) error {
	return d.changeName(Remove, path, func() error { return d.mem.Remove(path) })
}

// RemoveAll is a change.
func (d *Disk) RemoveAll(path string) error {
	return d.changeName(Remove, path, func() error { return d.mem.RemoveAll(path) })
}

type file struct {
	vfs.File
	disk *Disk
	path string
	// dirty is the lowest offset that is not synced. If a failed sync has dropped the data from there
	// on, no sync has any effect until that is written again.
	dirty    int64
	dropped  bool
	appended int64
}

func (f *file) Write(p []byte) (int, error) {
	n, err := f.write(p, f.appended, f.File.Write)
	f.appended += int64(n)
	return n, err
}

func (f *file) WriteAt(p []byte, at int64) (int, error) {
	return f.write(p, at, func(p []byte) (int, error) { return f.File.WriteAt(p, at) })
}

func (f *file) write(p []byte, at int64, write func([]byte) (int, error)) (n int, _ error) {
	do := func() (err error) {
		if _, dirty := f.disk.synced[f.path]; !dirty {
			if content, err := fsutil.ReadFile(f.disk.mem, f.path); err == nil { // Otherwise the file was removed.
				f.disk.synced[f.path] = content
			}
		}
		f.dirty, f.dropped = min(f.dirty, at), f.dropped && at > f.dirty
		n, err = write(p)
		return err
	}
	err := f.disk.change(Write, f.path, do, func() {
		p = p[:len(p)/2]
		_ = do()
	})
	return n, err
}

func (f *file) SyncData() error { return f.Sync() }

func (f *file) Sync() error {
	return f.disk.change(Sync, f.path, func() error {
		if f.dropped {
			return nil
		}
		f.dirty = math.MaxInt64
		delete(f.disk.synced, f.path)
		return f.File.Sync()
	}, func() { f.dropped = true })
}
