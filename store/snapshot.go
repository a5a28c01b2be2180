package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/store/internal/archive"
	"github.com/braidmq/braidmq/store/internal/disk"
)

// exportCheckEvery is how often an export checks that the disk can still afford its hard links.
const exportCheckEvery = 100 * time.Millisecond

var errExportTooSlow = errors.New("the copy of the store was read too slowly: this node's disk has no room for the files that retention has dropped since it began")

// snapshots sends and receives copies of the whole store, for Raft and for backups. It works in scratchDir.
type snapshots struct {
	dir    directory
	engine interface {
		link(root string) error
		openReplica(name string, health *disk.Health) (*replica, error)
		needs(snapshot ident.Index) bool
		installReceived() error
	}
	// received is the index of the snapshot in receivedDir, or zero if there is none.
	received ident.Index
}

// Export returns a stream of everything applied so far, and its exact size. It reads from hard links, so Apply goes
// on. The stream fails with damage.Err before a damaged file. It also fails if the disk is short of space while the
// links keep a segment that retention has dropped. The caller closes it.
func (s *snapshots) Export() (io.ReadCloser, int64, error) {
	fsys, root := s.dir.fs, s.dir.newScratchPath()
	failed := func(err error) error {
		return s.dir.health.Note(fmt.Errorf("export the store: %w", replacePath(err, root, s.dir.path(currentDir))))
	}
	var files *archive.Archive
	err := s.engine.link(root)
	if err == nil {
		files, err = archive.List(fsys, root, tablesDir, logDir)
	}
	var checker *copyChecker
	if err == nil {
		checker, err = inspectCopy(fsys, root)
	}
	if err != nil {
		return nil, 0, errors.Join(failed(err), fsys.RemoveAll(root))
	}
	files.Check = func(dir, name string) error {
		if err := checker.checkFile(dir, name); err != nil {
			return failed(err)
		}
		return nil
	}
	// A link that cannot be removed now is removed with root.
	files.Sent = func(dir, name string) { _ = fsys.Remove(fsys.PathJoin(root, dir, name)) }

	reader, writer := io.Pipe()
	stream := &exportStream{PipeReader: reader}
	streaming, ended := context.WithCancel(context.Background())
	stream.running.Go(func() {
		defer ended()
		writer.CloseWithError(files.Stream(writer))
	})
	stream.running.Go(func() {
		for wake.Sleep(streaming, exportCheckEvery) {
			if !s.dir.Room().Fits(0) && s.linksDroppedSegment(root) {
				writer.CloseWithError(errExportTooSlow)
			}
		}
		stream.removeErr = fsys.RemoveAll(root) // A reader that has stalled may never call Close.
	})
	return stream, files.Size(), nil
}

// linksDroppedSegment reports whether the links in root include a segment that the store has removed.
func (s *snapshots) linksDroppedSegment(root string) bool {
	names, err := s.dir.fs.List(s.dir.fs.PathJoin(root, logDir))
	if err != nil || len(names) == 0 {
		return false
	}
	exists, err := s.dir.exists(currentDir, logDir, slices.Min(names))
	return err == nil && !exists
}

type exportStream struct {
	*io.PipeReader
	running   sync.WaitGroup
	removeErr error
}

func (s *exportStream) Close() error {
	s.CloseWithError(errClosed)
	s.running.Wait()
	return s.removeErr
}

// Receive durably stages what another store has exported, for Install, and checks every checksum in it. None of its
// errors counts as Trouble for this store. Only one Receive or Install may run at a time.
func (s *snapshots) Receive(stream io.Reader) error {
	return s.ReceiveAfter(stream, func(int64) error { return nil })
}

// ReceiveAfter is Receive, but first tells prepare how many bytes it will write. prepare may call Discard.
func (s *snapshots) ReceiveAfter(stream io.Reader, prepare func(size int64) error) error {
	fsys, root := s.dir.fs, s.dir.path(receivedDir)
	s.received = 0
	err := fsys.RemoveAll(root)
	if err == nil {
		err = archive.Extract(fsys, root, stream, prepare)
	}
	if err == nil {
		err = checkCopy(fsys, root)
	}
	var staged *replica
	var health disk.Health
	if err == nil {
		staged, err = s.engine.openReplica(receivedDir, &health)
	}
	if err == nil {
		err = errors.Join(staged.close(), health.Failure())
	}
	if err != nil {
		return errors.Join(fmt.Errorf("receive a snapshot: %w", err), fsys.RemoveAll(root))
	}
	s.received = staged.flushed
	return nil
}

// Install replaces the state with what Receive has staged, unless the store is already as far, and
// reports whether it did. A crash leaves the old state or the new one. It must not run beside Apply.
func (s *snapshots) Install() (replaced bool, _ error) {
	if !s.engine.needs(s.received) {
		return false, s.dir.fs.RemoveAll(s.dir.path(receivedDir))
	}
	if err := s.engine.installReceived(); err != nil {
		return false, err
	}
	s.received = 0
	return true, nil
}

// ErrDiscarded is the error of every read and of Apply, from Discard until Install.
var ErrDiscarded = errors.New("this node has deleted its store to make room for a snapshot, and has not yet received that")

// link flushes, and makes root a copy of the replica out of hard links. It takes the tables before the
// log. The log may then be longer than the tables say, which Open expects after a crash anyway.
func (e *engine) link(root string) error {
	e.files.RLock()
	defer e.files.RUnlock()
	e.trimming.Lock()
	defer e.trimming.Unlock()
	if err := e.flushHoldingFiles(); err != nil {
		return err
	}
	e.flushing.Lock()
	trimmed := e.flushedRetention.Trimmed.Position
	err := e.tables.Checkpoint(e.fs.PathJoin(root, tablesDir))
	e.flushing.Unlock()
	if err == nil {
		err = e.log.Link(e.fs.PathJoin(root, logDir), trimmed)
	}
	return e.health.Note(err)
}

// tryCheckpoint makes dir a copy of the flushed tables. It gives up during a flush, which may be waiting for space.
func (e *engine) tryCheckpoint(dir string) (done bool, _ error) {
	e.files.RLock()
	defer e.files.RUnlock()
	if err := e.checkUsable(); err != nil || !e.flushing.TryLock() {
		return false, err
	}
	defer e.flushing.Unlock()
	return true, e.health.ReadFailed(e.tables.Checkpoint(dir))
}

// needs reports whether a snapshot is ahead of the store, or the store has been discarded.
func (e *engine) needs(snapshot ident.Index) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return snapshot > e.machine.Head().Index || snapshot > 0 && e.isDiscarded()
}

// installReceived replaces the replica with the one in receivedDir. If that fails, the store stops for good.
func (e *engine) installReceived() error {
	e.files.Lock()
	defer e.files.Unlock()
	e.mu.Lock()
	defer e.mu.Unlock()
	var err error
	if !e.isDiscarded() {
		if err := e.checkUsable(); err != nil {
			return err
		}
		err = e.close()
	}
	if err = errors.Join(err, e.health.Failure()); err == nil {
		err = e.rename(receivedDir, nextDir)
	}
	var installed *replica
	if err == nil {
		installed, err = e.openCurrent()
	}
	if err != nil {
		e.closed = fmt.Errorf("%w: %w", errClosed, e.health.Fail(fmt.Errorf("install a snapshot: %w", err)))
		return e.closed
	}
	e.replica, e.closed = installed, nil
	e.advanceClocks(installed.machine.Head())
	e.publish()
	return nil
}

// Discard deletes the store's files, to free space for Receive. Until Install, only methods such as Head and Origin
// work, which need no file. A crash leaves the store whole or empty. A fork keeps its files until it is closed.
func (e *engine) Discard() error {
	if err := e.moveToDiscarded(); err != nil {
		return fmt.Errorf("delete the store: %w", err)
	}
	return e.fs.RemoveAll(e.path(discardedDir))
}

func (e *engine) moveToDiscarded() error {
	// Trouble comes first, because a write that waits for space holds e.files.
	if err := cmp.Or(e.Trouble(), fsutil.MkdirAll(e.fs, e.path(scratchDir))); err != nil {
		return err
	}
	e.files.Lock()
	defer e.files.Unlock()
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.isDiscarded() {
		return nil
	}
	if err := e.checkUsable(); err != nil {
		return err
	}
	err := errors.Join(e.close(), e.health.Failure())
	if err == nil {
		err = e.rename(currentDir, discardedDir)
	}
	e.closed = ErrDiscarded
	if err != nil {
		e.closed = fmt.Errorf("%w: %w", errClosed, e.health.Fail(err))
	}
	return err
}

// isDiscarded reports whether the store is between Discard and Install. The caller holds mu.
func (e *engine) isDiscarded() bool { return errors.Is(e.closed, ErrDiscarded) }
