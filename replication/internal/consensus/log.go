package consensus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/fsutil"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/meter"
	"github.com/braidmq/braidmq/internal/state"
)

// Log is Raft's log and stable store, with the newest entries cached. Raft's own
// cache counts entries, so a run of large ones would have no bound in bytes.
type Log struct {
	// Meters are also those of the Group, which is started on the Log.
	Meters meter.Raft

	bolt *boltFile
	room room

	// writing is held for each change. It guards cutAt, which is where the last one cut the log's tail off.
	writing sync.Mutex
	cutAt   uint64
	journal *journal
	// termUnwritten keeps entries out of the journal, which would take them without their term.
	termUnwritten bool
	// moving is held for each write to bbolt, and taken after writing.
	moving sync.Mutex

	mu sync.Mutex
	// unmoved is the last entries, which only the journal has, from the block moved on.
	unmoved []*raft.Log
	moved   block
	// What follows is changed under writing too. The ledger's term may be ahead of the file's.
	ledger ledger
	sums   []checksum  // of the ledger's span
	recent []*raft.Log // consecutive
	bytes  int
	// base is the last entry of the snapshot that was installed, if one was.
	base commitPoint
}

// OpenLog opens or creates the file at path and its journal, and checks all of both.
func OpenLog(path string, logger *slog.Logger) (*Log, error) {
	l, err := openLog(path)
	if errors.Is(err, state.ErrDamaged) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("open the Raft log %s: %w", path, err)
	}
	logger.Debug("checked the Raft log", "first", l.ledger.span.first, "last", l.ledger.span.last)
	// The last run may have ended before its last write was synced, or because that failed.
	if err := l.write(l.ledger, nil, func() {}); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func openLog(path string) (l *Log, err error) {
	l = new(Log)
	if _, err = os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err = createJournal(path + journalSuffix); err == nil {
			err = createBolt(path)
		}
	}
	if err == nil {
		l.ledger, l.sums, err = survey(path)
	}
	if l.ledger.deletes = false; err == nil {
		err = l.replay(path + journalSuffix)
	}
	if err != nil {
		return nil, err
	}
	if l.bolt, err = openBolt(path, false); err != nil {
		err = errors.Join(err, l.journal.file.Close())
	}
	return l, err
}

// Close closes the files.
func (l *Log) Close() error {
	l.moving.Lock()
	defer l.moving.Unlock()
	return errors.Join(l.journal.file.Close(), l.bolt.close())
}

// Failed ends, with the cause, once the log has met damage or a write has failed for
// any cause but space. From then on it takes no entry and no vote.
func (l *Log) Failed() context.Context { return l.bolt.failed }

// Verify reads all that the file should hold, beside its use.
func (l *Log) Verify(ctx context.Context) error {
	held, err := l.held(), l.verifyHeads()
	for index := held.first; held.has(index) && err == nil; index++ {
		if err = cmp.Or(ctx.Err(), l.read(index, new(raft.Log))); errors.Is(err, raft.ErrLogNotFound) {
			err = nil
		}
	}
	return err
}

func (l *Log) noteFull(err error) error {
	if fsutil.IsFull(err) {
		l.room.lack(err)
	}
	return err
}

func (l *Log) held() span {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ledger.span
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
	if err != nil && l.bolt.failure() != nil && calledBy("processLogs", "NewRaft") {
		// These panic on an error. They send nothing, and the FSM applies nothing after a failure.
		*log = raft.Log{Index: index, Type: raft.LogNoop}
		return nil
	}
	return err
}

func (l *Log) read(index uint64, log *raft.Log) error {
	err := l.readOnce(index, log)
	if err == nil || errors.Is(err, raft.ErrLogNotFound) {
		return err
	}
	l.writing.Lock() // in case it was deleted or replaced just now
	defer l.writing.Unlock()
	if err = l.readOnce(index, log); err == nil || errors.Is(err, raft.ErrLogNotFound) {
		return err
	}
	return l.bolt.damaged(fmt.Errorf("entry %d %w", index, err))
}

func (l *Log) readOnce(index uint64, log *raft.Log) error {
	l.mu.Lock()
	if !l.ledger.span.has(index) {
		l.mu.Unlock()
		return raft.ErrLogNotFound
	}
	if n := uint64(len(l.unmoved)); n > 0 && index-l.unmoved[0].Index < n {
		defer l.mu.Unlock()
		*log = *l.unmoved[index-l.unmoved[0].Index]
		return nil
	}
	want := l.sums[index-l.ledger.span.first]
	l.mu.Unlock()
	sum, err := l.bolt.read(index*keysPerEntry, log)
	if log.Index = index; err == nil && sum != want {
		err = errors.New("is not the one that was last written")
	}
	return err
}

// StoreLog implements raft.LogStore.
func (l *Log) StoreLog(log *raft.Log) error { return l.StoreLogs([]*raft.Log{log}) }

// StoreLogs implements raft.LogStore. Raft takes its refusal well, but in two cases.
func (l *Log) StoreLogs(logs []*raft.Log) error {
	defer l.Meters.Append.Since(time.Now())
	l.writing.Lock()
	afterCut := l.cutAt == logs[0].Index
	l.writing.Unlock()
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
	l.writing.Lock()
	defer l.writing.Unlock()
	first, last := logs[0].Index, logs[len(logs)-1].Index
	if held := l.ledger.span; held.last != 0 && first != held.last+1 {
		return l.bolt.stop(fmt.Errorf("entry %d of the Raft log does not follow entry %d", first, held.last))
	}
	sums := checksumsOf(logs)
	next, done := l.ledger.through(last, sums), func() {
		l.sums, l.cutAt = append(l.sums, sums...), 0
		l.cache(logs)
	}
	if noted, err := l.note(logs); err != nil {
		return err
	} else if !noted {
		return l.write(next, logs, done)
	}
	l.mu.Lock()
	l.ledger, l.unmoved = next, append(l.unmoved, logs...)
	done()
	l.mu.Unlock()
	l.moveSoon()
	return nil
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

// remove takes entries out of the ledger, which is what counts, and then out of the file.
func (l *Log) remove(gone span, isCut bool) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	next, sums := l.ledger, l.sums
	from, to := uint64(0), uint64(ledgerKey-1) // with whatever a crash has left on that side
	switch held := next.span; {
	case gone.has(held.first) && gone.has(held.last):
		next.span, sums = span{}, nil
	case gone.has(held.first):
		next.span.first, sums, to = gone.last+1, sums[gone.last+1-held.first:], (gone.last+1)*keysPerEntry-1
	case gone.has(held.last):
		next.span.last, sums, from = gone.first-1, sums[:gone.first-held.first], gone.first*keysPerEntry
	default:
		return l.bolt.failure()
	}
	next.sum, next.deletes = total(sums), true
	err := l.write(next, nil, func() {
		if l.sums = sums; isCut {
			l.cutAt = gone.first
		}
		l.recent = slices.DeleteFunc(l.recent, func(log *raft.Log) bool {
			if gone.has(log.Index) {
				l.bytes -= cachedSize(log)
			}
			return gone.has(log.Index)
		})
	})
	l.moving.Lock()
	defer l.moving.Unlock()
	if err == nil && !fsutil.IsFull(l.noteFull(l.bolt.free(from, to))) {
		err = l.bolt.failure()
	}
	return err
}

func cachedSize(log *raft.Log) int { return len(log.Data) + entryOverhead }
