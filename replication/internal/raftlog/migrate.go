package raftlog

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/segment"
)

// migrate copies a log of format 1 into segments, and stages its stable store. It changes neither of
// the old files, so a start after a crash begins again. If the disk cannot hold all the entries,
// it leaves out those that the last snapshot covers, as a compaction would.
func (l *Log) migrate(logger *slog.Logger) (err error) {
	old, err := openFormat1(l.path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, old.close()) }()
	logger.Info("migrating the Raft log to data format 2", "dir", l.files.Dir)
	latest, _ := snapshotIn(old.values) // Without a snapshot, all entries are needed.
	covered := min(latest.Meta.Index, old.span.last)
	for _, after := range []uint64{0, covered - min(covered, limits.TrailingCommits)} {
		if err = l.copyEntries(old, after); !fsutil.IsFull(err) {
			return err
		}
		err = errors.Join(err, l.Close(), l.files.FS.RemoveAll(l.files.Dir), l.files.FS.RemoveAll(l.path+stagedSuffix))
	}
	return fmt.Errorf("the disk has no room to migrate it to data format 2, and it is as it was: make some space, and start the node again: %w", err)
}

// copyEntries is one attempt at the migration, with the entries above the index after.
func (l *Log) copyEntries(old *format1, after uint64) error {
	if err := l.files.FS.RemoveAll(l.files.Dir); err != nil {
		return err
	}
	l.stable, l.cache, l.cacheBytes = stable{start: segment.First, values: old.values}, nil, 0
	if err := l.replay(); err != nil {
		return err
	}
	var batch []*raft.Log
	size := 0
	err := old.each(func(log *raft.Log) error {
		if log.Index > after {
			batch, size = append(batch, log), size+Size(log)
		}
		if size < l.files.FileBytes {
			return nil
		}
		full := batch
		batch, size = nil, 0
		return l.append(full)
	})
	if err == nil && len(batch) > 0 {
		err = l.append(batch)
	}
	if err != nil {
		return err
	}
	l.SetFull(nil) // An earlier attempt may have filled the disk.
	l.stable.end = l.segments.End()
	return l.stage()
}
