package consensus

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// StoreLog implements raft.LogStore.
func (l *Log) StoreLog(log *raft.Log) error { return l.StoreLogs([]*raft.Log{log}) }

// StoreLogs implements raft.LogStore. Raft takes its refusal well, but in two cases.
func (l *Log) StoreLogs(logs []*raft.Log) error {
	defer l.Meters.Append.Since(time.Now())
	l.appending.start()
	defer l.appending.stop()
	l.writing.Lock()
	afterCut := l.cutAt == logs[0].Index
	l.writing.Unlock()
	switch r := l.raft.Load(); {
	case afterCut: // Raft would go on as if it still had the tail.
		return l.room.insist(func() error { return l.append(logs) })
	case logs[0].Type == raft.LogConfiguration && r != nil && r.State() == raft.Leader: // Raft would use these members.
		err := l.append(logs)
		if fsutil.IsFull(err) {
			err = l.stop(fmt.Errorf("the disk filled up during a change of members (%s): make space, and start the node again", err.Error()))
		}
		return err
	}
	if err := l.refusal(); err != nil {
		return err
	}
	return l.append(logs)
}

func (l *Log) append(logs []*raft.Log) error {
	if err := l.storeTerm(); err != nil {
		return err
	}
	l.writing.Lock()
	defer l.writing.Unlock()
	held, first := l.held(), logs[0].Index
	if held.last != 0 && first != held.last+1 {
		return l.stop(fmt.Errorf("entry %d of the Raft log does not follow entry %d", first, held.last))
	}
	if err := l.write(span{cmp.Or(held.first, first), logs[len(logs)-1].Index}, logs); err != nil {
		return err
	}
	l.cutAt = 0
	return nil
}

// write makes a record durable, and then applies it to the index and the cache. Its caller holds writing.
func (l *Log) write(next span, entries []*raft.Log) error {
	if err := l.failure(); err != nil {
		return err
	}
	parts, places := record{l.stored().version, next, entries}.encode()
	at, err := l.segments.Append(parts...)
	if err != nil {
		return l.afterWrite(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.index.add(at, next, places)
	if len(entries) == 0 {
		l.recent = slices.DeleteFunc(l.recent, func(log *raft.Log) bool {
			if !next.has(log.Index) {
				l.bytes -= cachedSize(log)
			}
			return !next.has(log.Index)
		})
	}
	for _, log := range entries {
		l.recent, l.bytes = append(l.recent, log), l.bytes+cachedSize(log)
	}
	for l.bytes > limits.RaftCacheBytes {
		l.bytes -= cachedSize(l.recent[0])
		l.recent[0], l.recent = nil, l.recent[1:]
	}
	return nil
}

func cachedSize(log *raft.Log) int { return len(log.Data) + entryOverhead }

// DeleteRange implements raft.LogStore. Raft deletes only from either end.
func (l *Log) DeleteRange(first, last uint64) error {
	if held := l.held(); !held.has(first) || last < held.last {
		return l.trim(span{first, last})
	}
	if err := l.refusal(); err != nil {
		return err
	}
	if err := l.storeTerm(); err != nil {
		return err
	}
	_, err := l.remove(span{first, last}, true)
	return err
}

// startAfter drops the entries that an installed snapshot covers: they may never
// have been committed, and must not be sent on. Later ones stay for Raft to check.
func (l *Log) startAfter(snapshot commitPoint) error {
	l.mu.Lock()
	l.base = snapshot
	l.mu.Unlock()
	return l.trim(span{0, snapshot.index})
}

// trim removes the oldest entries, and then frees their files beside further appends.
func (l *Log) trim(gone span) error {
	removed, err := l.remove(gone, false)
	if !removed {
		return err
	}
	if err = l.freeFiles(); fsutil.IsFull(err) { // The entries are gone, and the next trim frees the files.
		return nil
	}
	return err
}

// freeFiles makes the log's start durable in the stable store, and then frees the files before it.
func (l *Log) freeFiles() error {
	start, err := l.store(nil)
	if err != nil {
		return err
	}
	return l.afterWrite(l.segments.Trim(start))
}

func (l *Log) remove(gone span, isCut bool) (removed bool, _ error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	next := l.held()
	switch {
	case gone.has(next.first) && gone.has(next.last):
		next = span{}
	case gone.has(next.first):
		next.first = gone.last + 1
	case gone.has(next.last):
		next.last = gone.first - 1
	default:
		return false, l.failure()
	}
	err := l.write(next, nil)
	if err == nil && isCut {
		l.cutAt = gone.first
	}
	return err == nil, err
}
