package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/store/internal/archive"
	"github.com/braidmq/braidmq/store/internal/disk"
)

// exportLook is how often an export looks whether the disk still has room for its links.
const exportLook = 100 * time.Millisecond

var errExportOvertaken = errors.New("the copy of the store was read too slowly: this node's disk has no room for the files that retention has dropped since it began")

// Export returns a stream of the store that holds at least everything applied so
// far, and its exact size. It reads from hard links, so nothing is copied and
// Apply goes on. The stream fails with damage.Err before a damaged file. It also fails
// once it holds a segment that retention has dropped and the disk is short of space. The caller
// closes it.
func (s *Store) Export() (io.ReadCloser, int64, error) {
	root := s.path(scratchDir, rand.Text())
	var files *archive.Archive
	err := s.link(root)
	if err == nil {
		files, err = archive.List(s.fs, root, tablesDir, logDir)
	}
	var checker *copyChecker
	if err == nil {
		checker, err = inspectCopy(s.fs, root)
	}
	failed := func(err error) error {
		return s.health.Note(fmt.Errorf("export the store: %w", s.inCurrent(err, root)))
	}
	if err != nil {
		return nil, 0, errors.Join(failed(err), s.fs.RemoveAll(root))
	}
	files.Check = func(dir, name string) error {
		if err := checker.file(dir, name); err != nil {
			return failed(err)
		}
		return nil
	}
	// A link that cannot be removed now goes with root.
	files.Sent = func(dir, name string) { _ = s.fs.Remove(s.fs.PathJoin(root, dir, name)) }
	reader, writer := io.Pipe()
	streaming, ended := context.WithCancel(context.Background())
	var (
		running sync.WaitGroup
		removal error
	)
	running.Go(func() {
		defer ended()
		writer.CloseWithError(files.Stream(writer))
	})
	running.Go(func() {
		for wake.Sleep(streaming, exportLook) {
			if !s.Room().Fits(0) && s.holdsDropped(root) {
				writer.CloseWithError(errExportOvertaken)
			}
		}
		removal = s.fs.RemoveAll(root) // at once, since a reader that has stalled does not close the stream
	})
	return export{Reader: reader, close: sync.OnceValue(func() error {
		reader.CloseWithError(errClosed)
		running.Wait()
		return removal
	})}, files.Size(), nil
}

// holdsDropped reports whether the links in root include a segment that the store has removed.
func (s *Store) holdsDropped(root string) bool {
	names, err := s.fs.List(s.fs.PathJoin(root, logDir))
	if err != nil || len(names) == 0 {
		return false
	}
	_, err = s.fs.Stat(s.path(currentDir, logDir, slices.Min(names)))
	return errors.Is(err, fs.ErrNotExist)
}

type export struct {
	io.Reader
	close func() error
}

func (e export) Close() error { return e.close() }

// Receive durably stages what another store exported, and checks every checksum in it. It
// changes nothing until Install, and its errors, a full disk or damage.Err among them, are no
// Trouble for this store. Only one Receive or Install may run at a time.
func (s *Store) Receive(stream io.Reader) error {
	return s.ReceiveAfter(stream, func(int64) error { return nil })
}

// ReceiveAfter is Receive, but first tells prepare how many bytes it will write. prepare may call Discard.
func (s *Store) ReceiveAfter(stream io.Reader, prepare func(size int64) error) error {
	s.received = 0
	err := s.fs.RemoveAll(s.path(receivedDir))
	if err == nil {
		err = archive.Extract(s.fs, s.path(receivedDir), stream, prepare)
	}
	if err == nil {
		err = checkCopy(s.fs, s.path(receivedDir))
	}
	var (
		staged *replica
		health disk.Health
	)
	if err == nil {
		staged, err = s.openReplica(receivedDir, &health)
	}
	if err == nil {
		err = errors.Join(staged.close(), health.Failure())
	}
	if err != nil {
		return errors.Join(fmt.Errorf("receive a snapshot: %w", err), s.fs.RemoveAll(s.path(receivedDir)))
	}
	s.received = staged.machine.Head().Index
	return nil
}

// Install replaces the state with what Receive staged, unless the store is
// already as far, and reports whether it did. A crash leaves the old state or the
// new one. It must not run beside Apply.
func (s *Store) Install() (replaced bool, err error) {
	s.mu.Lock()
	needed := s.received > s.machine.Head().Index || s.received > 0 && s.isDiscarded()
	s.mu.Unlock()
	if !needed {
		return false, s.fs.RemoveAll(s.path(receivedDir))
	}
	err = s.swap()
	return err == nil, err
}

func (s *Store) swap() error {
	s.files.Lock()
	defer s.files.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	var err error
	if !s.isDiscarded() {
		if err := s.refusal(); err != nil {
			return err
		}
		err = s.close()
	}
	err = errors.Join(err, s.health.Failure())
	if err == nil {
		err = s.rename(receivedDir, nextDir)
	}
	if err == nil {
		err = s.finishInstall()
	}
	var installed *replica
	if err == nil {
		installed, err = s.openReplica(currentDir, s.health)
	}
	if err != nil {
		s.closed = fmt.Errorf("%w: %w", errClosed, s.health.Fail(fmt.Errorf("install a snapshot: %w", err)))
		return s.closed
	}
	s.replica, s.flushed, s.flushedRetention = installed, installed.machine.Head().Index, installed.machine.Retention()
	s.clocks.observe(installed.machine.Head())
	s.closed, s.received = nil, 0
	return nil
}

// ErrDiscarded is the error of every read and of Apply, from Discard until Install.
var ErrDiscarded = errors.New("this node has deleted its store to make room for a snapshot, and has not yet received that")

// Discard deletes the store's files, to make room for Receive. Until Install, only the methods
// that need no file work, such as Head and Origin, and they answer as they did before. A crash
// leaves the store whole or empty. A fork keeps its files until it is closed.
func (s *Store) Discard() error {
	if err := s.moveAside(); err != nil {
		return fmt.Errorf("delete the store: %w", err)
	}
	return s.fs.RemoveAll(s.path(discardedDir))
}

func (s *Store) moveAside() error {
	// A write that waits for space holds the lock that comes next.
	if err := cmp.Or(s.Trouble(), fsutil.MkdirAll(s.fs, s.path(scratchDir))); err != nil {
		return err
	}
	s.files.Lock()
	defer s.files.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isDiscarded() {
		return nil
	}
	if err := s.refusal(); err != nil {
		return err
	}
	err := errors.Join(s.close(), s.health.Failure())
	if err == nil {
		err = s.rename(currentDir, discardedDir)
	}
	if s.closed = ErrDiscarded; err != nil {
		s.closed = fmt.Errorf("%w: %w", errClosed, s.health.Fail(err))
	}
	return err
}

// isDiscarded needs mu.
func (s *Store) isDiscarded() bool { return errors.Is(s.closed, ErrDiscarded) }
