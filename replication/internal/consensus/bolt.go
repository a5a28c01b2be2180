package consensus

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/braidmq/braidmq/internal/fsutil"
	"github.com/braidmq/braidmq/internal/state"
)

// boltFile is a raft-boltdb store whose entries have checksums. Damage, or a write that fails
// for any cause but space, ends its use for good.
type boltFile struct {
	path  string
	store *raftboltdb.BoltStore
	// file is bbolt's, and outside is for checking its pages.
	file, outside *os.File

	failed context.Context
	fail   context.CancelCauseFunc
	// panicked means that bbolt may hold its locks for ever.
	panicked atomic.Bool
}

func openBolt(path string, readOnly bool) (_ *boltFile, err error) {
	b := &boltFile{path: path}
	b.failed, b.fail = context.WithCancelCause(context.Background())
	b.store, err = raftboltdb.New(raftboltdb.Options{Path: path, MsgpackUseNewTimeFormat: true, BoltOptions: &bbolt.Options{
		ReadOnly: readOnly,
		// The free list is rebuilt at open, instead of being written with every commit.
		NoFreelistSync: true,
		FreelistType:   bbolt.FreelistMapType,
		OpenFile: func(path string, flag int, mode os.FileMode) (_ *os.File, err error) {
			b.file, err = os.OpenFile(path, flag, mode)
			return b.file, err
		},
	}})
	if err != nil {
		return nil, err
	}
	if b.outside, err = os.Open(path); err != nil {
		return nil, errors.Join(err, b.store.Close())
	}
	return b, nil
}

// createBolt names the file only once it is whole, so that an empty or partial one is always damage.
func createBolt(path string) error {
	temporary := path + ".tmp"
	if err := os.RemoveAll(temporary); err != nil {
		return err
	}
	b, err := openBolt(temporary, false)
	if err != nil {
		return err
	}
	if err := errors.Join(b.write(ledger{journal: 1}, nil), b.close()); err != nil {
		return err
	}
	return fsutil.Rename(vfs.Default, temporary, path)
}

// survey checks every byte of a closed file that is in use, and changes none.
func survey(path string) (l ledger, sums []checksum, err error) {
	p, err := checkPages(path)
	if err != nil {
		return l, nil, unreadable(path, err)
	}
	b, err := openBolt(path, true)
	if err != nil {
		return l, nil, unreadable(path, err)
	}
	defer func() { err = errors.Join(err, b.close()) }()
	if l, err = b.readLedger(); err != nil {
		return l, nil, err
	}
	for index := l.span.first; l.span.has(index); index++ {
		sum, err := b.read(index*keysPerEntry, new(raft.Log))
		if err != nil {
			return l, nil, state.Damaged(path, fmt.Errorf("entry %d %w", index, err))
		}
		sums = append(sums, sum)
	}
	// raft-boltdb opens a file with an empty transaction, after which there may have been a crash.
	isLatest := l.tx == p.tx || l.deletes && l.tx+1 == p.tx || p.unchanged && l.tx < p.tx
	if !isLatest || total(sums) != l.sum {
		err = state.Damaged(path, errors.New("it does not hold what its last write left there"))
	}
	return l, sums, err
}

func (b *boltFile) close() error {
	if b.panicked.Load() {
		return errors.Join(b.file.Close(), b.outside.Close())
	}
	return errors.Join(b.store.Close(), b.outside.Close())
}

func (b *boltFile) failure() error { return context.Cause(b.failed) }

func (b *boltFile) stop(cause error) error {
	b.fail(cause)
	return b.failure()
}

func (b *boltFile) damaged(cause error) error { return b.stop(state.Damaged(b.path, cause)) }

// unreadable takes for damage whatever is not the system's error.
func unreadable(path string, cause error) error {
	if _, isIO := errors.AsType[*fs.PathError](cause); isIO || errors.As(cause, new(syscall.Errno)) {
		return cause
	}
	return state.Damaged(path, cause)
}

// guarded runs what touches bbolt's map of the file, which may have been damaged since it was checked.
func (b *boltFile) guarded(run func() error) (err error) {
	if err := b.failure(); err != nil {
		return err
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			b.panicked.Store(true)
			err = b.damaged(fmt.Errorf("a page is malformed or cut off (%v)", cause))
		}
	}()
	return run()
}

// read leaves it to its caller to say whether an error is damage: the entry may just have been deleted.
func (b *boltFile) read(key uint64, log *raft.Log) (checksum, error) {
	*log = raft.Log{}
	if err := b.guarded(func() error { return b.store.GetLog(key, log) }); errors.Is(err, raft.ErrLogNotFound) {
		return 0, errors.New("is missing")
	} else if err != nil {
		return 0, fmt.Errorf("cannot be read (%s)", err.Error())
	}
	sum, sound := unsum(key, log)
	if !sound {
		return 0, errors.New("fails its checksum")
	}
	return sum, nil
}

func (b *boltFile) readLedger() (l ledger, err error) {
	var stored raft.Log
	if _, err = b.read(ledgerKey, &stored); err == nil {
		l, err = decodeLedger(stored.Data)
	}
	if err != nil {
		return l, b.damaged(fmt.Errorf("its list of entries and votes %w", err))
	}
	return l, nil
}

// latest is the last transaction. It must not run beside a write, which changes a meta page.
func (b *boltFile) latest() (txID, error) {
	p, err := readPages(b.outside)
	if err != nil {
		return 0, b.stop(unreadable(b.path, err))
	}
	return p.tx, nil
}

// write makes entries and a ledger durable. If its error is fsutil.IsFull, nothing has changed.
func (b *boltFile) write(l ledger, entries []*raft.Log) error {
	last, err := b.latest()
	if err != nil {
		return err
	}
	l.tx = last + 1
	stored := summed(ledgerKey, raft.Log{Data: l.encode()})
	return b.commit(func() error { return b.store.StoreLogs(append(entries, stored)) })
}

// free deletes the keys on one side of what a ledger with deletes has kept.
func (b *boltFile) free(from, to uint64) error {
	return b.commit(func() error { return b.store.DeleteRange(from, to) })
}

func (b *boltFile) commit(transaction func() error) error {
	err := b.guarded(transaction)
	// A sync fails with a bare errno. It may have dropped pages, whatever its cause.
	switch _, wasWrite := errors.AsType[*fs.PathError](err); {
	case err == nil || wasWrite && fsutil.IsFull(err):
		return err
	case strings.HasPrefix(err.Error(), "file resize error") && strings.HasSuffix(err.Error(), syscall.ENOSPC.Error()):
		return fmt.Errorf("grow %s: %w", b.path, syscall.ENOSPC) // bbolt keeps only the text
	default:
		return b.stop(unwritable(b.path, err))
	}
}

func unwritable(path string, cause error) error {
	return fmt.Errorf("cannot write or sync the Raft log %s (%s): see to the disk, and start the node again", path, cause.Error())
}
