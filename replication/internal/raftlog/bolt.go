package raftlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"os"
	"runtime/debug"
	"strings"
	"syscall"

	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

// boltFile is a raft-boltdb store that returns an error for damage on which bbolt would panic.
type boltFile struct {
	path  string
	store *raftboltdb.BoltStore
	file  *os.File
	// panicked means that bbolt may hold its locks for ever, so the store cannot be closed.
	panicked bool
}

func openBolt(path string, readOnly bool) (_ *boltFile, err error) {
	b := &boltFile{path: path}
	if readOnly {
		if _, _, err := readMetas(path); err != nil {
			return nil, err
		}
	}
	b.store, err = raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: &bbolt.Options{
		ReadOnly: readOnly, NoFreelistSync: true,
		OpenFile: func(path string, flag int, mode os.FileMode) (_ *os.File, err error) {
			b.file, err = os.OpenFile(path, flag, mode)
			return b.file, err
		},
	}})
	if err != nil {
		return nil, withErrno(err)
	}
	return b, nil
}

func (b *boltFile) close() error {
	if b.panicked {
		return b.file.Close()
	}
	return b.store.Close()
}

// guarded calls run, which uses bbolt's memory map of the file. It reports a panic or a fault as damage.
func (b *boltFile) guarded(run func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			b.panicked, err = true, damaged(b.path, "a page is malformed or cut off (%v)", cause)
		}
	}()
	return run()
}

// boltMeta is what one of a bbolt file's two meta pages says about its transaction.
type boltMeta struct{ pageSize, root, pages, tx uint64 }

const boltPageHeader = 16

var native = binary.NativeEndian

// readMetas fails unless both meta pages of a file are sound, and the file has all the pages that
// they count. bbolt has no call for this: it silently goes back one transaction if the newer meta
// page is damaged. A power loss cannot damage one, because it lies within one sector.
func readMetas(path string) (newer, older boltMeta, _ error) {
	file, err := os.Open(path)
	if err != nil {
		return newer, older, err
	}
	defer file.Close()
	for range 2 {
		var meta [64]byte
		if _, err := file.ReadAt(meta[:], int64(newer.pageSize+boltPageHeader)); errors.Is(err, io.EOF) {
			return newer, older, damaged(path, "it was cut short within its meta pages")
		} else if err != nil {
			return newer, older, err
		}
		sum := fnv.New64a()
		sum.Write(meta[:56])
		if sum.Sum64() != native.Uint64(meta[56:]) {
			return newer, older, damaged(path, "the meta page at byte %d fails its checksum", newer.pageSize)
		}
		older, newer = newer, boltMeta{uint64(native.Uint32(meta[8:])), native.Uint64(meta[16:]), native.Uint64(meta[40:]), native.Uint64(meta[48:])}
	}
	if older.tx > newer.tx {
		newer, older = older, newer
	}
	info, err := file.Stat()
	if want := newer.pages * newer.pageSize; err == nil && uint64(info.Size()) < want {
		err = damaged(path, "it was cut to %d bytes from at least %d", info.Size(), want)
	}
	return newer, older, err
}

// stableKey has the whole stable store, so that one checksum covers it and one write can change several values.
var stableKey = []byte("stable")

// errNoStable is damage, unless the file turns out to be of format 1.
var errNoStable = errors.New("it has no term and no votes")

func (b *boltFile) read() (s stable, _ error) {
	err := b.guarded(func() error {
		value, err := b.store.Get(stableKey)
		if err != nil {
			return damage.In(b.path, errNoStable)
		}
		if s, err = decodeStable(value); err != nil {
			return damaged(b.path, "its term and votes cannot be read: %w", err)
		}
		return nil
	})
	return s, err
}

// write makes s durable. If its error is fsutil.IsFull, nothing has changed.
func (b *boltFile) write(s stable) error {
	err := b.guarded(func() error { return b.store.Set(stableKey, s.encode()) })
	// A failed write is a PathError, and a failed sync is a bare errno. After the latter the kernel may
	// have dropped pages, so it must not be taken for a full disk and retried.
	if _, wasWrite := errors.AsType[*fs.PathError](err); fsutil.IsFull(err) && !wasWrite {
		return errors.New(err.Error())
	}
	return withErrno(err)
}

// withErrno restores ENOSPC if bbolt lacked the space to grow its file. bbolt keeps only that error's text.
func withErrno(err error) error {
	if err != nil && strings.HasPrefix(err.Error(), "file resize error") && strings.HasSuffix(err.Error(), syscall.ENOSPC.Error()) {
		return fmt.Errorf("grow the Raft log: %w", syscall.ENOSPC)
	}
	return err
}
