package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/store/internal/disk"
	"github.com/braidmq/braidmq/store/internal/kv"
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
