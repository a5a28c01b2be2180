package raftlog

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/store"
)

// StoreLog implements raft.LogStore.
func (l *Log) StoreLog(log *raft.Log) error { return l.StoreLogs([]*raft.Log{log}) }

// StoreLogs implements raft.LogStore. Raft copes with an error from it, except in the two cases below.
func (l *Log) StoreLogs(logs []*raft.Log) error {
	began := time.Now()
	defer l.Meters.Append.Since(began)
	l.appendingSince.Store(&began)
	defer l.appendingSince.Store(nil)
	l.writing.Lock()
	replacesTail := l.truncatedAt == logs[0].Index
	l.writing.Unlock()
	switch r := l.raft.Load(); {
	case replacesTail:
		// After an error, Raft would go on as if it still had the tail that it has just deleted.
		return l.RetryWhileFull(func() error { return l.append(logs) })
	case logs[0].Type == raft.LogConfiguration && r != nil && r.State() == raft.Leader:
		// After an error, a leader would use the new members although they are in no log.
		err := l.append(logs)
		if fsutil.IsFull(err) {
			err = l.fail(fmt.Errorf("the disk filled up during a change of members (%s): make space, and start the node again", err.Error()))
		}
		return err
	}
	if err := l.refusal(); err != nil {
		return err
	}
	return l.append(logs)
}

// SetRaft names the Raft that uses the Log, so that StoreLogs can tell whether this node leads.
func (l *Log) SetRaft(r *raft.Raft) { l.raft.Store(r) }

// AppendingSince is when the StoreLogs that is now running began, or nil.
func (l *Log) AppendingSince() *time.Time { return l.appendingSince.Load() }

// AwaitsSnapshot reports whether this node has deleted its store and installed no other, and so takes no entry.
func (l *Log) AwaitsSnapshot() bool { return l.awaitsSnapshot.Load() }

// SetAwaitsSnapshot sets what AwaitsSnapshot reports. It writes nothing to disk.
func (l *Log) SetAwaitsSnapshot(awaits bool) { l.awaitsSnapshot.Store(awaits) }

func (l *Log) refusal() error {
	if l.AwaitsSnapshot() {
		return store.ErrDiscarded
	}
	return l.Full()
}

func (l *Log) append(logs []*raft.Log) error {
	if err := l.storeTerm(); err != nil {
		return err
	}
	l.writing.Lock()
	defer l.writing.Unlock()
	held, first := l.entryRange(), logs[0].Index
	if held.last != 0 && first != held.last+1 {
		return l.fail(fmt.Errorf("entry %d of the Raft log does not follow entry %d", first, held.last))
	}
	if err := l.write(span{cmp.Or(held.first, first), logs[len(logs)-1].Index}, logs); err != nil {
		return err
	}
	l.truncatedAt = 0
	return nil
}

// write makes a record durable, and then applies it to the index and the cache. Its caller holds writing.
func (l *Log) write(next span, entries []*raft.Log) error {
	if err := l.Err(); err != nil {
		return err
	}
	parts, locations := record{l.stored().version, next, entries}.encode()
	at, err := l.segments.Append(parts...)
	if err != nil {
		return l.afterWrite(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.index.add(at, next, locations)
	if len(entries) == 0 {
		l.cache = slices.DeleteFunc(l.cache, func(log *raft.Log) bool { return !next.has(log.Index) })
		l.cacheBytes = Size(l.cache...)
	}
	l.cache, l.cacheBytes = append(l.cache, entries...), l.cacheBytes+Size(entries...)
	for l.cacheBytes > l.cacheLimit {
		l.cacheBytes -= Size(l.cache[0])
		l.cache[0], l.cache = nil, l.cache[1:]
	}
	return nil
}

// Size is the bytes of the entries' data, plus an allowance for each, so that many small entries count too.
func Size(logs ...*raft.Log) (bytes int) {
	const overhead = 512
	for _, log := range logs {
		bytes += len(log.Data) + overhead
	}
	return bytes
}

// DeleteRange implements raft.LogStore. Raft deletes either the oldest entries, or the newest, to replace them.
func (l *Log) DeleteRange(first, last uint64) error {
	if held := l.entryRange(); !held.has(first) || last < held.last {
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

// StartAfter drops the entries that an installed snapshot covers. They may never have been
// committed, so they must not be sent to others. Later entries stay, for Raft to check.
func (l *Log) StartAfter(snapshot raft.SnapshotMeta) error {
	l.mu.Lock()
	l.base = raft.Log{Index: snapshot.Index, Term: snapshot.Term, Type: raft.LogNoop}
	l.mu.Unlock()
	return l.trim(span{0, snapshot.Index})
}

// trim removes the oldest entries, and then frees their files while appends go on.
func (l *Log) trim(indexes span) error {
	removed, err := l.remove(indexes, false)
	if !removed {
		return err
	}
	if err = l.freeFiles(); fsutil.IsFull(err) { // The entries are removed, and the next trim frees the files.
		return nil
	}
	return err
}

// remove writes a record that takes these indexes off either end of the log.
func (l *Log) remove(indexes span, isTail bool) (removed bool, _ error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	next := l.entryRange()
	switch {
	case indexes.has(next.first) && indexes.has(next.last):
		next = span{}
	case indexes.has(next.first):
		next.first = indexes.last + 1
	case indexes.has(next.last):
		next.last = indexes.first - 1
	default:
		return false, l.Err()
	}
	err := l.write(next, nil)
	if err == nil && isTail {
		l.truncatedAt = indexes.first
	}
	return err == nil, err
}

// AddSpare prepares a file for later appends, if none is ready. It leaves a full disk for an append to find.
func (l *Log) AddSpare() {
	if l.Err() != nil || l.Full() != nil {
		return
	}
	if err := l.segments.AddSpare(); !fsutil.IsFull(err) {
		_ = l.afterWrite(err) // Err reports it from now on.
	}
}

func (l *Log) freeFiles() error {
	start, err := l.store(nil)
	if err != nil {
		return err
	}
	return l.afterWrite(l.segments.Trim(start))
}
