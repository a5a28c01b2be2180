package consensus

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/bbolt"

	"github.com/braidmq/braidmq/internal/fsutil"
	"github.com/braidmq/braidmq/internal/state"
)

// boltFile is a bbolt file whose values have checksums. Damage, or a write that fails for any
// cause but space, ends its use for good.
type boltFile struct {
	path string
	file *os.File
	db   *bbolt.DB

	failed context.Context
	fail   context.CancelCauseFunc
	// beginning keeps others from waiting for a lock that bbolt held when it panicked.
	beginning sync.Mutex
	panicked  atomic.Bool
	// lastTx tells when bbolt has gone back to its other meta page.
	lastTx atomic.Uint64

	// writing is held by the callers of update, and guards sum.
	writing sync.Mutex
	sum     uint64
}

func openBolt(path string) (*boltFile, contents, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = createBolt(path); err == nil {
			file, err = os.Open(path)
		}
	}
	if err != nil {
		return nil, contents{}, err
	}
	defer file.Close()
	b := newBoltFile(path)
	var c contents
	p, err := readPages(file)
	if err == nil {
		c, err = readContents(context.Background(), p)
	}
	if err != nil {
		return nil, c, b.unreadable(err)
	}
	b.sum = c.tally.sum
	b.lastTx.Store(uint64(c.tally.tx))
	return b, c, b.open()
}

func newBoltFile(path string) *boltFile {
	b := &boltFile{path: path}
	b.failed, b.fail = context.WithCancelCause(context.Background())
	return b
}

func (b *boltFile) open() (err error) {
	b.db, err = bbolt.Open(b.path, 0o600, &bbolt.Options{
		// The free list is rebuilt at open, instead of being written with every commit.
		NoFreelistSync: true,
		FreelistType:   bbolt.FreelistMapType,
		OpenFile: func(path string, flag int, mode os.FileMode) (_ *os.File, err error) {
			b.file, err = os.OpenFile(path, flag, mode)
			return b.file, err
		},
	})
	return err
}

// createBolt names the file only once it is whole, so that an empty or partial one is always damage.
func createBolt(path string) error {
	b := newBoltFile(path + ".tmp")
	err := os.RemoveAll(b.path)
	if err == nil {
		err = b.open()
	}
	if err != nil {
		return err
	}
	b.lastTx.Store(1) // bbolt's two meta pages are its first transactions
	err = b.update(func(c *change) error {
		for _, name := range buckets {
			if _, err := c.CreateBucket([]byte(name)); err != nil {
				return err
			}
		}
		return nil
	})
	if err := errors.Join(err, b.close()); err != nil {
		return err
	}
	return fsutil.Rename(vfs.Default, b.path, path)
}

func (b *boltFile) close() error {
	if b.panicked.Load() {
		return b.file.Close()
	}
	return b.db.Close()
}

func (b *boltFile) failure() error { return context.Cause(b.failed) }

func (b *boltFile) stop(cause error) error {
	b.fail(cause)
	return b.failure()
}

func (b *boltFile) damaged(cause error) error { return b.stop(state.Damaged(b.path, cause)) }

// unreadable takes for damage whatever is not the system's error.
func (b *boltFile) unreadable(cause error) error {
	if _, isIO := errors.AsType[*fs.PathError](cause); isIO {
		return b.stop(cause)
	}
	return b.damaged(cause)
}

// guarded runs what touches bbolt's map of the file, which may have been damaged since it was checked.
func (b *boltFile) guarded(run func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			b.panicked.Store(true)
			err = b.damaged(fmt.Errorf("a page is malformed or cut off (%v)", cause))
		}
	}()
	return run()
}

func (b *boltFile) transact(writable bool, use func(*bbolt.Tx) error) error {
	var tx *bbolt.Tx
	b.beginning.Lock()
	least, err := b.lastTx.Load(), b.failure()
	if err == nil {
		err = b.guarded(func() (err error) {
			tx, err = b.db.Begin(writable)
			return err
		})
	}
	if b.beginning.Unlock(); err != nil {
		return err
	}
	if writable {
		least++
	}
	return b.guarded(func() error {
		defer func() { _ = tx.Rollback() }() // it fails only after a commit
		if uint64(tx.ID()) < least {
			return b.damaged(errors.New("its newest meta page is lost"))
		}
		return use(tx)
	})
}

// change is a transaction that keeps the tally.
type change struct {
	*bbolt.Tx
	sum uint64
}

// put fills in the checksum of value, which was begun by unchecked.
func (c *change) put(bucket string, key, value []byte) error {
	in := c.Bucket([]byte(bucket))
	if old := in.Get(key); old != nil {
		c.sum -= storedChecksum(old)
	}
	binary.BigEndian.PutUint32(value, checksum(key, value[checksumSize:]))
	c.sum += storedChecksum(value)
	return in.Put(key, value)
}

// remove deletes the entries from first to last, with their spacers.
func (c *change) remove(first, last uint64) error {
	in, end := c.Bucket([]byte(entryBucket)), string(entryKey(last+1, 0))
	var keys [][]byte
	cursor := in.Cursor()
	for key, value := cursor.Seek(entryKey(first, 0)); key != nil && string(key) < end; key, value = cursor.Next() {
		keys, c.sum = append(keys, key), c.sum-storedChecksum(value)
	}
	for _, key := range keys {
		if err := in.Delete(key); err != nil {
			return err
		}
	}
	return nil
}

// update makes a change durable. If its error is fsutil.IsFull, nothing has changed.
func (b *boltFile) update(apply func(*change) error) error {
	err := b.transact(true, func(tx *bbolt.Tx) error {
		c, id := change{tx, b.sum}, txID(tx.ID())
		err := apply(&c)
		if err == nil {
			err = tx.Bucket([]byte(tallyBucket)).Put(tallyKey, tally{id, c.sum}.encode())
		}
		if err == nil {
			err = tx.Commit()
		}
		if err == nil {
			b.sum = c.sum
			b.lastTx.Store(uint64(id))
		}
		return err
	})
	// A sync fails with a bare errno. It may have dropped pages, whatever its cause.
	switch _, wasWrite := errors.AsType[*fs.PathError](err); {
	case err == nil || wasWrite && fsutil.IsFull(err):
		return err
	case strings.HasPrefix(err.Error(), "file resize error") && strings.HasSuffix(err.Error(), syscall.ENOSPC.Error()):
		return fmt.Errorf("grow %s: %w", b.path, syscall.ENOSPC) // bbolt keeps only the text
	default:
		return b.stop(fmt.Errorf("cannot write or sync the Raft log %s (%s): see to the disk, and start the node again", b.path, err.Error()))
	}
}

// verify reads the file as openBolt did. Writes go on meanwhile, unless they must map it anew.
func (b *boltFile) verify(ctx context.Context) error {
	b.writing.Lock()
	unlock := sync.OnceFunc(b.writing.Unlock)
	defer unlock()
	return b.transact(false, func(*bbolt.Tx) error { // which keeps its pages from being reused
		p, err := readPages(b.file)
		if unlock(); err == nil {
			_, err = readContents(ctx, p)
		}
		if err == nil || ctx.Err() != nil {
			return ctx.Err()
		}
		return b.unreadable(err)
	})
}
