package consensus

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/datadir"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/segment"
)

// Log is Raft's log and stable store. The entries are in a segment log, and the stable store is a
// bbolt file. Each of the two notes how far the other has come, so that neither can go back unnoticed.
// The newest entries are cached here, because Raft's own cache has no bound in bytes.
type Log struct {
	// Meters are also those of the Group, which is started on the Log.
	Meters stats.Raft

	path     string // of the stable store
	files    segment.Config
	segments *segment.Log
	failed   context.Context
	fail     context.CancelCauseFunc
	room     room
	// raft is the one that uses this log, once it has started.
	raft atomic.Pointer[raft.Raft]
	// appending times StoreLogs.
	appending stopwatch
	// awaitsSnapshot is set while the node has no store.
	awaitsSnapshot atomic.Bool

	// storing is held for each use of bolt.
	storing sync.Mutex
	bolt    *boltFile
	// termUnwritten means that the term in stable is ahead of the one in bolt.
	termUnwritten atomic.Bool
	// writing is held for each record, and is taken after storing. It guards cutAt,
	// which is where the log's tail was cut off, if no entry has been added since.
	writing sync.Mutex
	cutAt   uint64

	mu     sync.Mutex
	stable stable
	index  entryIndex
	recent []*raft.Log // consecutive
	bytes  int
	// base is the last entry of the snapshot that was installed, if one was.
	base commitPoint
}

// OpenLog opens or creates the stable store at path and the entries beside it, and checks all
// of both. It migrates a log of format 1.
func OpenLog(path string, logger *slog.Logger) (*Log, error) {
	dir := filepath.Join(filepath.Dir(path), "raft")
	return openLog(path, segment.Config{FS: vfs.Default, Dir: dir, FileBytes: limits.RaftSegmentBytes, SpareFiles: limits.SpareRaftSegments}, logger)
}

func openLog(path string, files segment.Config, logger *slog.Logger) (*Log, error) {
	l := &Log{path: path, files: files}
	l.failed, l.fail = context.WithCancelCause(context.Background())
	if err := asDamage(l.open(logger)); errors.Is(err, damage.Err) {
		return nil, errors.Join(err, l.Close())
	} else if err != nil {
		return nil, errors.Join(fmt.Errorf("open the Raft log %s: %w", path, err), l.Close())
	}
	logger.Debug("checked the Raft log", "first", l.index.first, "last", l.index.last)
	return l, nil
}

// open replaces the stable store with a new file that holds the same. So bbolt never writes to
// a file whose other pages nobody has checked, and one rename decides a migration.
func (l *Log) open(logger *slog.Logger) (err error) {
	switch l.stable, err = readStable(l.path); {
	case errors.Is(err, errNoStable):
		err = l.migrate(logger)
	case errors.Is(err, fs.ErrNotExist):
		err = l.create()
	case err == nil:
		err = l.load()
	}
	if err != nil {
		return err
	}
	if err := fsutil.Rename(l.files.FS, l.path+stagedSuffix, l.path); err != nil {
		return err
	}
	if err := l.files.FS.Remove(l.path + journalSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if l.bolt, err = openBolt(l.path, false); err != nil {
		return err
	}
	// A new log gets its first record here, and the stable store then notes that there is one.
	if err := l.noteVersion(); err != nil {
		return err
	}
	return l.freeFiles()
}

// create begins a new log, unless there are entries that have lost their stable store.
func (l *Log) create() error {
	lost := errors.New("it is in use, so " + l.path + " was lost")
	if names, _ := l.files.FS.List(l.files.Dir); len(names) > 0 {
		return damage.In(l.files.Dir, lost)
	}
	if journalWasUsed(l.path + journalSuffix) {
		return damage.In(l.path+journalSuffix, lost)
	}
	l.stable = stable{start: segment.First}
	return l.load()
}

// load reads the entries that belong to l.stable, and stages the stable store.
func (l *Log) load() error {
	if err := l.replay(); err != nil {
		return err
	}
	return l.stage()
}

func (l *Log) replay() (err error) {
	l.index = entryIndex{newest: l.stable.start}
	l.segments, err = segment.Open(l.files, l.stable.start, func(at segment.Address, data []byte) error {
		r, err := decodeRecord(data)
		switch {
		case err != nil:
			return damaged(l.files.Dir, "record %d cannot be read: %w", at, err)
		case r.version > l.stable.version:
			return damaged(l.path, "it is older than the entries in %s", l.files.Dir)
		}
		_, places := r.encode()
		l.index.add(at, r.span, places)
		return nil
	})
	if err == nil && (l.segments.End() < l.stable.end || uint64(len(l.index.places)) != l.index.count()) {
		err = damaged(l.files.Dir, "it has lost entries, or is older than %s", l.path)
	}
	return err
}

const stagedSuffix = ".tmp"

// stage writes the stable store under another name. It then raises the data directory's format,
// which keeps earlier releases away before that file replaces the one that they know.
func (l *Log) stage() error {
	if err := os.RemoveAll(l.path + stagedSuffix); err != nil {
		return err
	}
	b, err := openBolt(l.path+stagedSuffix, false)
	if err != nil {
		return err
	}
	if err := errors.Join(b.write(l.stable), b.close()); err != nil {
		return err
	}
	return datadir.RaiseFormat(l.files.FS, filepath.Dir(l.path))
}

// Close closes the files.
func (l *Log) Close() (err error) {
	if l.segments != nil {
		err = l.segments.Close()
	}
	if l.bolt != nil {
		err = errors.Join(err, l.bolt.close())
	}
	return err
}

// Failed ends, with the cause, once the log has met damage or a write has failed for
// any cause but space. From then on it takes no entry and no vote.
func (l *Log) Failed() context.Context { return l.failed }

func (l *Log) failure() error { return context.Cause(l.failed) }

func (l *Log) stop(cause error) error {
	l.fail(cause)
	return l.failure()
}

// afterWrite records what the result of a write means for the log: a full disk, or the end of its use.
func (l *Log) afterWrite(err error) error {
	switch err = asDamage(err); {
	case err == nil:
		return nil
	case errors.Is(err, damage.Err):
		return l.stop(err)
	case fsutil.IsFull(err):
		l.room.lack(err)
		return err
	}
	return l.stop(fmt.Errorf("cannot write or sync the Raft log %s (%s): see to the disk, and start the node again", l.path, err.Error()))
}

func asDamage(err error) error {
	if found, ok := errors.AsType[*segment.DamageError](err); ok {
		return damage.In(found.Path, found.Cause)
	}
	return err
}

// Verify reads all that the files should hold, beside their use.
func (l *Log) Verify(ctx context.Context) error {
	l.storing.Lock()
	err := l.checkStable()
	l.storing.Unlock()
	if err == nil {
		err = asDamage(l.segments.Verify(ctx))
	}
	if errors.Is(err, damage.Err) {
		return l.stop(err)
	}
	return err
}
