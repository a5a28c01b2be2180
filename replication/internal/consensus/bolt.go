package consensus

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

// boltFile is a raft-boltdb store that reports damage, where bbolt would panic or overlook it.
type boltFile struct {
	path  string
	store *raftboltdb.BoltStore
	// file is bbolt's, and outside is for checking its meta pages.
	file, outside *os.File
	// panicked means that bbolt may hold its locks for ever.
	panicked bool
}

// openBolt can create the file, unless it is to be read only.
func openBolt(path string, readOnly bool) (_ *boltFile, err error) {
	b := &boltFile{path: path}
	flag := os.O_RDONLY
	if !readOnly {
		flag |= os.O_CREATE
	}
	if b.outside, err = os.OpenFile(path, flag, 0o600); err != nil {
		return nil, err
	}
	if readOnly {
		_, _, err = b.readMetas()
	}
	if err == nil {
		b.store, err = raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: &bbolt.Options{
			ReadOnly: readOnly, NoFreelistSync: true,
			OpenFile: func(path string, flag int, mode os.FileMode) (_ *os.File, err error) {
				b.file, err = os.OpenFile(path, flag, mode)
				return b.file, err
			},
		}})
	}
	if err != nil {
		return nil, errors.Join(withErrno(err), b.outside.Close())
	}
	return b, nil
}

func (b *boltFile) close() error {
	if b.panicked {
		return errors.Join(b.file.Close(), b.outside.Close())
	}
	return errors.Join(b.store.Close(), b.outside.Close())
}

func (b *boltFile) damaged(format string, args ...any) error {
	return damage.In(b.path, fmt.Errorf(format, args...))
}

// guarded runs what touches bbolt's map of the file.
func (b *boltFile) guarded(run func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			b.panicked, err = true, b.damaged("a page is malformed or cut off (%v)", cause)
		}
	}()
	return run()
}

// boltMeta is what one of the file's two meta pages says about its transaction.
type boltMeta struct{ pageSize, root, pages, tx uint64 }

const boltPageHeader = 16

var native = binary.NativeEndian

// readMetas wants both meta pages sound, because bbolt silently goes back one transaction if the
// newer is not. A power loss cannot spoil one: it lies within one sector.
func (b *boltFile) readMetas() (newer, older boltMeta, _ error) {
	for range 2 {
		var meta [64]byte
		if _, err := b.outside.ReadAt(meta[:], int64(newer.pageSize+boltPageHeader)); errors.Is(err, io.EOF) {
			return newer, older, b.damaged("it was cut short within its meta pages")
		} else if err != nil {
			return newer, older, err
		}
		sum := fnv.New64a()
		if sum.Write(meta[:56]); sum.Sum64() != native.Uint64(meta[56:]) {
			return newer, older, b.damaged("the meta page at byte %d fails its checksum", newer.pageSize)
		}
		older, newer = newer, boltMeta{uint64(native.Uint32(meta[8:])), native.Uint64(meta[16:]), native.Uint64(meta[40:]), native.Uint64(meta[48:])}
	}
	if older.tx > newer.tx {
		newer, older = older, newer
	}
	info, err := b.outside.Stat()
	if want := newer.pages * newer.pageSize; err == nil && uint64(info.Size()) < want {
		err = b.damaged("it was cut to %d bytes from at least %d", info.Size(), want)
	}
	return newer, older, err
}

// stableKey holds the whole stable store, so that one checksum covers it and one write changes several values.
var stableKey = []byte("stable")

var errNoStable = errors.New("it has no term and no votes")

func (b *boltFile) read() (s stable, _ error) {
	err := b.guarded(func() error {
		value, err := b.store.Get(stableKey)
		if err != nil {
			return damage.In(b.path, errNoStable)
		}
		if s, err = decodeStable(value); err != nil {
			return b.damaged("its term and votes cannot be read: %w", err)
		}
		return nil
	})
	return s, err
}

// write makes s durable. If its error is fsutil.IsFull, nothing has changed.
func (b *boltFile) write(s stable) error {
	if _, _, err := b.readMetas(); err != nil {
		return err
	}
	err := b.guarded(func() error { return b.store.Set(stableKey, s.encode()) })
	// A sync fails with a bare errno. It may have dropped pages, so it must not pass for a full disk.
	if _, wasWrite := errors.AsType[*fs.PathError](err); fsutil.IsFull(err) && !wasWrite {
		return errors.New(err.Error())
	}
	return withErrno(err)
}

// withErrno restores the cause when bbolt has lacked the space to grow its file. It keeps only the text of that.
func withErrno(err error) error {
	if err != nil && strings.HasPrefix(err.Error(), "file resize error") && strings.HasSuffix(err.Error(), syscall.ENOSPC.Error()) {
		return fmt.Errorf("grow the Raft log: %w", syscall.ENOSPC)
	}
	return err
}
