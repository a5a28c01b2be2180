package consensus

import (
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/fsutil"
	"github.com/braidmq/braidmq/internal/limits"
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
	if err := l.refusal(); err != nil {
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
	if err := l.refusal(); err != nil && isCut {
		return err
	}
	return l.remove(span{first, last}, isCut)
}

// startAfter drops the entries that an installed snapshot covers: they may never
// have been committed, and must not be sent on. Later ones stay for Raft to check.
func (l *Log) startAfter(snapshot commitPoint) error {
	l.mu.Lock()
	l.base = snapshot
	l.mu.Unlock()
	return l.remove(span{0, snapshot.index}, false)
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
