// Package raftlog keeps what Raft stores on disk: the entries, and the stable store with the term
// and the vote. Start at Log, and then read write.go.
//
// The entries are records (record.go) in a segment log, in the directory raft/. An append is one
// write and one sync, and a trim frees whole files without stopping appends. The stable store
// (stable.go) is one checksummed value in the bbolt file raft.db.
//
// Neither half can go back to an older state unnoticed. The stable store says where the records
// start and end, each record has the stable store's version, and Open checks both.
//
// StoreLogs, setTerm and ForRaft keep a full or damaged disk from making Raft panic.
package raftlog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/datadir"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/segment"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// Log is a raft.LogStore and a raft.StableStore. Its locks are taken in the order of its fields.
type Log struct {
	// Meters also has the counts of the Raft group that runs on this Log.
	Meters stats.Raft

	path       string // of the stable store
	files      segment.SectorConfig
	segments   *segment.SectorLog
	cacheLimit int

	raft           atomic.Pointer[raft.Raft]
	failure        atomic.Pointer[error]
	appendingSince atomic.Pointer[time.Time]
	awaitsSnapshot atomic.Bool

	// storing is held for each use of bolt.
	storing sync.Mutex
	bolt    *boltFile
	// termUnwritten means that the term in stable is ahead of the one in bolt.
	termUnwritten atomic.Bool

	// writing is held while a record is written, and guards truncatedAt.
	writing sync.Mutex
	// truncatedAt is the index from which the tail was deleted, until the next append resets it to zero.
	truncatedAt uint64

	mu     sync.Mutex
	stable stable
	index  entryIndex
	// cache has the newest entries, with no gaps. Raft's own cache has no bound in bytes.
	cache      []*raft.Log
	cacheBytes int
	// base stands in for the last entry of the snapshot that was installed, if there was one.
	base        raft.Log
	full        error
	stopping    bool // No write may wait for space.
	fullChanged wake.Broadcast
}

// Open opens or creates the stable store at path and the entries beside it, and checks both. It migrates format 1.
func Open(path string, logger *slog.Logger) (*Log, error) {
	dir := filepath.Join(filepath.Dir(path), "raft")
	files := segment.SectorConfig{FS: vfs.Default, Dir: dir, FileBytes: limits.RaftSegmentBytes, SpareFiles: limits.SpareRaftSegments}
	return OpenWith(path, files, limits.RaftCacheBytes, logger)
}

// OpenWith is Open with a choice of the entries' files, and of the size of their cache.
func OpenWith(path string, files segment.SectorConfig, cacheBytes int, logger *slog.Logger) (*Log, error) {
	l := &Log{path: path, files: files, cacheLimit: cacheBytes}
	if err := l.open(logger); errors.Is(err, damage.Err) {
		return nil, errors.Join(err, l.Close())
	} else if err != nil {
		return nil, errors.Join(fmt.Errorf("open the Raft log %s: %w", path, err), l.Close())
	}
	logger.Debug("checked the Raft log", "first", l.index.first, "last", l.index.last)
	return l, nil
}

// open reads both halves, and replaces the stable store with a new file that has the same contents.
// So bbolt never writes to a file whose other pages are unchecked, and one rename completes a migration.
func (l *Log) open(logger *slog.Logger) (err error) {
	l.stable, err = readStable(l.path)
	switch {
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
	// A new log gets its first record here. freeFiles then tells the stable store that there is one.
	if err := l.recordVersion(); err != nil {
		return err
	}
	return l.freeFiles()
}

// create begins a new log. It fails if there are entries, because their stable store was then lost.
func (l *Log) create() error {
	const lost = "it is in use, so %s was lost"
	if names, _ := l.files.FS.List(l.files.Dir); len(names) > 0 {
		return damaged(l.files.Dir, lost, l.path)
	}
	if journalWasUsed(l.path + journalSuffix) {
		return damaged(l.path+journalSuffix, lost, l.path)
	}
	l.stable = stable{start: segment.FirstAddress}
	return l.load()
}

func (l *Log) load() error {
	if err := l.replay(); err != nil {
		return err
	}
	return l.stage()
}

func (l *Log) replay() (err error) {
	l.index = entryIndex{newest: l.stable.start}
	l.segments, err = segment.OpenSectorLog(l.files, l.stable.start, func(at segment.Address, data []byte) error {
		r, err := decodeRecord(data)
		switch {
		case err != nil:
			return damaged(l.files.Dir, "record %d cannot be read: %w", at, err)
		case r.version > l.stable.version:
			return damaged(l.path, "it is older than the entries in %s", l.files.Dir)
		}
		_, locations := r.encode()
		l.index.add(at, r.span, locations)
		return nil
	})
	if err == nil && (l.segments.End() < l.stable.end || uint64(len(l.index.locations)) != l.index.count()) {
		err = damaged(l.files.Dir, "it has lost entries, or is older than %s", l.path)
	}
	return err
}

const stagedSuffix = ".tmp"

// stage writes the stable store under a temporary name. It then raises the data directory's format
// number, so that earlier releases refuse the directory before this file replaces the one they know.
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

// Dir is the directory of the entries.
func (l *Log) Dir() string { return l.files.Dir }

// Verify checks both halves for damage, while the Log stays in use.
func (l *Log) Verify(ctx context.Context) error {
	l.storing.Lock()
	_, _, err := readMetas(l.path) // bbolt never reads the older meta page, but a start does.
	err = cmp.Or(l.checkStable(), err)
	l.storing.Unlock()
	if err == nil {
		err = l.segments.Verify(ctx)
	}
	if errors.Is(err, damage.Err) {
		return l.fail(err)
	}
	return err
}
