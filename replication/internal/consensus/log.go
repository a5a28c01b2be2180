package consensus

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"

	"github.com/braidmq/braidmq/internal/fsutil"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/state"
)

// Log is Raft's log and stable store, with the newest entries cached. Raft's own
// cache counts entries, so a run of large ones would have no bound in bytes.
type Log struct {
	bolt *boltFile
	room room

	// owesTerm says that values has a term which the file lacks, and cutAt is where the
	// last change cut the log's tail off. bolt.writing guards both.
	owesTerm bool
	cutAt    uint64

	mu     sync.Mutex
	span   span
	values map[string][]byte
	recent []*raft.Log // consecutive
	bytes  int
	// base is the last entry of the snapshot that was installed, if one was.
	base commitPoint
}

// OpenLog opens or creates the file at path, and checks all of it.
func OpenLog(path string, logger *slog.Logger) (*Log, error) {
	bolt, c, err := openBolt(path)
	if errors.Is(err, state.ErrDamaged) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("open the Raft log %s: %w", path, err)
	}
	l := &Log{bolt: bolt, span: c.span, values: c.values}
	logger.Debug("checked the Raft log", "first", c.span.first, "last", c.span.last)
	// The last run may have ended before its last write was synced, or because that failed.
	if err := l.write(func(*change) error { return nil }, func() {}); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// Close closes the file.
func (l *Log) Close() error { return l.bolt.close() }

// Failed ends, with the cause, once the log has met damage or a write has failed for
// any cause but space. From then on it takes no entry and no vote.
func (l *Log) Failed() context.Context { return l.bolt.failed }

// Verify checks the whole file, beside its use.
func (l *Log) Verify(ctx context.Context) error { return l.bolt.verify(ctx) }

// write makes a change durable, and then calls done to make it in memory.
func (l *Log) write(apply func(*change) error, done func()) error {
	l.bolt.writing.Lock()
	defer l.bolt.writing.Unlock()
	return l.writeLocked(apply, done)
}

func (l *Log) writeLocked(apply func(*change) error, done func()) error {
	err := l.bolt.update(func(c *change) error { return errors.Join(l.payTerm(c), apply(c)) })
	if fsutil.IsFull(err) {
		l.room.lack(err)
	}
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.owesTerm = false
	done()
	return nil
}

func (l *Log) held() span {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.span
}

// FirstIndex implements raft.LogStore.
func (l *Log) FirstIndex() (uint64, error) { return l.held().first, nil }

// LastIndex implements raft.LogStore.
func (l *Log) LastIndex() (uint64, error) { return l.held().last, nil }

// startAfter drops the entries that an installed snapshot covers: they may never
// have been committed, and must not be sent on. Later ones stay for Raft to check.
func (l *Log) startAfter(snapshot commitPoint) error {
	l.mu.Lock()
	l.base = snapshot
	l.mu.Unlock()
	return l.remove(span{0, snapshot.index}, false)
}

// GetLog implements raft.LogStore.
func (l *Log) GetLog(index uint64, log *raft.Log) error {
	l.mu.Lock()
	if n := uint64(len(l.recent)); n > 0 && index-l.recent[0].Index < n {
		defer l.mu.Unlock()
		*log = *l.recent[index-l.recent[0].Index]
		return nil
	}
	base := l.base
	l.mu.Unlock()
	// Raft asks for this entry's term when the leader repeats what follows it. Told
	// nothing, it would be sent the same snapshot for ever. Entry 1 could be sent on
	// from here, having no predecessor to miss.
	if index == base.index && index > 1 {
		*log = raft.Log{Index: index, Term: base.term, Type: raft.LogNoop}
		return nil
	}
	err := l.read(index, log)
	if errors.Is(err, errAbsent) { // unless it was deleted just now, a bad page hides it
		l.bolt.writing.Lock()
		defer l.bolt.writing.Unlock()
		if err = l.read(index, log); errors.Is(err, errAbsent) {
			err = l.bolt.damaged(fmt.Errorf("entry %d is missing", index))
		}
	}
	if err != nil && l.bolt.failure() != nil && calledBy("processLogs", "NewRaft") {
		// These panic on an error. They send nothing, and the FSM applies nothing after a failure.
		*log = raft.Log{Index: index, Type: raft.LogNoop}
		return nil
	}
	return err
}

var errAbsent = errors.New("the entry is not in the file")

func (l *Log) read(index uint64, log *raft.Log) error {
	if !l.held().has(index) {
		return raft.ErrLogNotFound
	}
	return l.bolt.transact(false, func(tx *bbolt.Tx) error {
		key := entryKey(index, 0)
		value := tx.Bucket([]byte(entryBucket)).Get(key)
		if value == nil {
			return errAbsent
		}
		if body, sound := bodyOf(key, value); !sound || decodeEntry(index, body, log) != nil {
			return l.bolt.damaged(fmt.Errorf("entry %d fails its checksum", index))
		}
		return nil
	})
}

// StoreLog implements raft.LogStore.
func (l *Log) StoreLog(log *raft.Log) error { return l.StoreLogs([]*raft.Log{log}) }

// StoreLogs implements raft.LogStore. Raft takes its refusal well, but in two cases.
func (l *Log) StoreLogs(logs []*raft.Log) error {
	l.bolt.writing.Lock()
	afterCut := l.cutAt == logs[0].Index
	l.bolt.writing.Unlock()
	switch {
	case afterCut: // it would go on as if it still had the tail
		return l.room.insist(func() error { return l.append(logs) })
	case logs[0].Type == raft.LogConfiguration && calledBy("appendConfigurationEntry"): // it would use these members
		err := l.append(logs)
		if fsutil.IsFull(err) {
			err = l.bolt.stop(fmt.Errorf("the disk filled up during a change of members (%s): make space, and start the node again", err.Error()))
		}
		return err
	}
	if err := l.Full(); err != nil {
		return err
	}
	return l.append(logs)
}

func (l *Log) append(logs []*raft.Log) error {
	first, last := logs[0].Index, logs[len(logs)-1].Index
	return l.write(func(c *change) (err error) {
		if held := l.held(); held.last != 0 && first != held.last+1 {
			return fmt.Errorf("entry %d does not follow entry %d", first, held.last)
		}
		size := 0
		for _, log := range logs {
			size, err = size+len(log.Data), errors.Join(err, c.put(entryBucket, entryKey(log.Index, 0), encodeEntry(log)))
		}
		for i := uint64(1); i <= spacers && size >= largeWrite; i++ {
			err = errors.Join(err, c.put(entryBucket, entryKey(last, i), unchecked(0)))
		}
		return err
	}, func() {
		if l.span.first == 0 {
			l.span.first = first
		}
		l.span.last, l.cutAt = last, 0
		l.cache(logs)
	})
}

func (l *Log) cache(logs []*raft.Log) {
	for _, log := range logs {
		l.recent, l.bytes = append(l.recent, log), l.bytes+cachedSize(log)
	}
	for l.bytes > limits.RaftCacheBytes {
		l.bytes -= cachedSize(l.recent[0])
		l.recent[0], l.recent = nil, l.recent[1:]
	}
}

// DeleteRange implements raft.LogStore. Raft deletes only from either end.
func (l *Log) DeleteRange(first, last uint64) error {
	held := l.held()
	isCut := held.has(first) && last >= held.last
	if err := l.Full(); err != nil && isCut {
		return err
	}
	return l.remove(span{first, last}, isCut)
}

func (l *Log) remove(gone span, isCut bool) error {
	return l.write(func(c *change) error { return c.remove(gone.first, gone.last) }, func() {
		switch head, tail := gone.has(l.span.first), gone.has(l.span.last); {
		case head && tail:
			l.span = span{}
		case head:
			l.span.first = gone.last + 1
		case tail:
			l.span.last = gone.first - 1
		}
		if isCut {
			l.cutAt = gone.first
		}
		l.recent = slices.DeleteFunc(l.recent, func(log *raft.Log) bool {
			if gone.has(log.Index) {
				l.bytes -= cachedSize(log)
			}
			return gone.has(log.Index)
		})
	})
}

func cachedSize(log *raft.Log) int { return len(log.Data) + entryOverhead }
