package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/disk"
	"github.com/braidmq/braidmq/store/internal/kv"
	"github.com/braidmq/braidmq/store/internal/schema"
	"github.com/braidmq/braidmq/store/internal/seglog"
)

const (
	// Verify rests for verifyRest times as long as it has worked, once that is verifyTurn.
	verifyRest = 4
	verifyTurn = 10 * time.Millisecond
)

// Trouble is nil while the store is well. It never waits for the disk. Otherwise it is the
// first that holds of
//
//   - the failure that has stopped the store, such as a failed sync,
//   - an error that wraps syscall.ENOSPC, while a write waits for space, and
//   - a damage.Err, for good, once anything has met damage.
func (s *Store) Trouble() error { return s.health.Trouble() }

// StopWaiting makes a write that waits for space, now or later, fail the store. It lets
// whoever must wait for Apply or Flush before Close get there on a full disk.
func (s *Store) StopWaiting() { s.health.WaitForSpace(false) }

// Verify reads the store from the disk, past every cache, and checks every checksum. It runs
// beside all else, and rests for most of the time. Only a damage.Err says that something
// is wrong with the store: Verify also fails if it has no room for a copy of Pebble's log.
func (s *Store) Verify(ctx context.Context) error {
	p := pace{ctx: ctx, closing: s.closing, since: time.Now()}
	err := s.verifyTables(&p)
	if err == nil {
		err = s.verifyLog(&p)
	}
	if err != nil {
		return s.health.Note(fmt.Errorf("verify the store: %w", err))
	}
	return nil
}

// verifyTables reads hard links, which compactions cannot take away.
func (s *Store) verifyTables(p *pace) (err error) {
	root := s.path(scratchDir, rand.Text())
	defer func() { err = errors.Join(err, s.fs.RemoveAll(root)) }()
	for linked := false; !linked; {
		if linked, err = s.tryCheckpoint(root); err == nil && !linked {
			err = p.wait(verifyTurn)
		}
		if err != nil {
			return err
		}
	}
	if err := kv.Inspect(s.fs, root, func(kv.Reader) error { return nil }); err != nil {
		return s.inCurrent(err, root, tablesDir)
	}
	names, err := s.fs.List(root)
	for _, name := range names {
		path := s.fs.PathJoin(root, name)
		if err := kv.CheckFile(p.ctx, disk.Uncached(s.fs, p.rest), path); p.err != nil {
			return p.err
		} else if err != nil {
			return s.inCurrent(err, root, tablesDir)
		}
		if err := s.fs.Remove(path); err != nil {
			return err
		}
	}
	return err
}

// tryCheckpoint does not wait for a flush, which may be waiting for space.
func (s *Store) tryCheckpoint(dir string) (done bool, _ error) {
	return read(s, nil, func(*view) (bool, error) {
		if !s.flushing.TryLock() {
			return false, nil
		}
		defer s.flushing.Unlock()
		return true, s.tables.Checkpoint(dir)
	})
}

// verifyLog takes a view for each segment and rests without one, so it holds up no trim or install.
func (s *Store) verifyLog(p *pace) error {
	direct := disk.Uncached(s.fs, p.ctx.Err)
	for next, end := ident.Position(1), s.Head().Position; next <= end; {
		var err error
		next, err = read(s, nil, func(v *view) (ident.Position, error) {
			return v.log.Check(direct, max(next, firstNeeded(v.retention.Trimmed.Position, v.head)), v.head)
		})
		if stop := p.rest(); stop != nil {
			return stop
		} else if err != nil {
			return err
		}
	}
	return nil
}

// firstNeeded is where the log must be sound from. Open reads the last record even if it is gone.
func firstNeeded(gone, head ident.Position) ident.Position { return max(min(gone+1, head), 1) }

// pace spreads a long job out.
type pace struct {
	ctx     context.Context
	closing <-chan struct{}
	since   time.Time
	// err is why the job must end.
	err error
}

func (p *pace) rest() error {
	if worked := time.Since(p.since); worked >= verifyTurn {
		return p.wait(verifyRest * worked)
	}
	p.err = p.ctx.Err()
	return p.err
}

func (p *pace) wait(d time.Duration) error {
	select {
	case <-p.ctx.Done():
		p.err = p.ctx.Err()
	case <-p.closing:
		p.err = errClosed
	case <-time.After(d):
	}
	p.since = time.Now()
	return p.err
}

// copyChecker checks the files of a copy of the store that nothing has open.
type copyChecker struct {
	fs   vfs.FS
	root string
	log  *seglog.Reader
	// The log is unchecked from next up to head.
	next, head ident.Position
}

// inspectCopy checks all but the contents of tables and segments.
func inspectCopy(fsys vfs.FS, root string) (*copyChecker, error) {
	c := &copyChecker{fs: fsys, root: root}
	err := kv.Inspect(fsys, fsys.PathJoin(root, tablesDir), func(tables kv.Reader) error {
		meta, err := schema.GetMeta(tables)
		c.next, c.head = firstNeeded(meta.Retention.Trimmed.Position, meta.Head.Position), meta.Head.Position
		return err
	})
	if err == nil {
		c.log, err = seglog.Inspect(fsys, fsys.PathJoin(root, logDir))
	}
	if err == nil { // from here on, a missing segment shows as a short one before it
		err = c.logThrough(c.next)
	}
	return c, err
}

// checkCopy checks every file.
func checkCopy(fsys vfs.FS, root string) error {
	c, err := inspectCopy(fsys, root)
	if err != nil {
		return err
	}
	names, err := fsys.List(fsys.PathJoin(root, tablesDir))
	for _, name := range names {
		if err := c.file(tablesDir, name); err != nil {
			return err
		}
	}
	return errors.Join(err, c.logThrough(c.head))
}

func (c *copyChecker) file(dir, name string) error {
	if dir == tablesDir {
		return kv.CheckFile(context.Background(), c.fs, c.fs.PathJoin(c.root, dir, name))
	}
	first, _ := seglog.First(name)
	return c.logThrough(first)
}

// logThrough checks the segments up to the one that holds p.
func (c *copyChecker) logThrough(p ident.Position) (err error) {
	for err == nil && c.next <= min(p, c.head) {
		c.next, err = c.log.Check(c.fs, c.next, c.head)
	}
	return err
}

// Digest is DigestInPieces without a pause.
func (s *Store) Digest() (state.Digest, error) { return s.DigestInPieces(func() error { return nil }) }

// keysPerPause is how many keys a digest reads between two calls of its pause.
const keysPerPause = 1024

// DigestInPieces hashes the replicated state. Stores that have applied the same commits have the
// same digest. It reads every table, beside Apply, and calls pause between short pieces of that
// work. It fails with pause's error. pause may sleep, but must not wait for another read of the store.
func (s *Store) DigestInPieces(pause func() error) (state.Digest, error) {
	s.files.RLock()
	defer s.files.RUnlock()
	if err := s.flushHoldingFiles(); err != nil {
		return state.Digest{}, err
	}
	view := s.tables.Flushed()
	defer view.Close()
	tables := pausingReader{Reader: view, pause: func() error {
		// An install that waits for the files holds up every new reader, so the digest then hurries.
		if !s.files.TryRLock() {
			return nil
		}
		s.files.RUnlock()
		return pause()
	}}
	digest, err := schema.Digest(&tables)
	if tables.stopped != nil {
		return state.Digest{}, tables.stopped
	}
	return digest, s.readFailed(err)
}

// pausingReader calls pause during its scans, and ends a scan if that fails.
type pausingReader struct {
	schema.Reader
	pause   func() error
	keys    int
	stopped error
}

func (r *pausingReader) Scan(prefix, from []byte, visit func(key, value []byte) bool) error {
	return r.Reader.Scan(prefix, from, func(key, value []byte) bool {
		if r.keys++; r.keys%keysPerPause == 0 {
			r.stopped = r.pause()
		}
		return r.stopped == nil && visit(key, value)
	})
}
