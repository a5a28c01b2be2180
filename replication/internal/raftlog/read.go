package raftlog

import (
	"errors"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/wire"
	"github.com/braidmq/braidmq/internal/platform/damage"
)

// First is the index of the oldest entry, or zero if the log is empty.
func (l *Log) First() uint64 { return l.entryRange().first }

// Last is the index of the newest entry, or zero if the log is empty.
func (l *Log) Last() uint64 { return l.entryRange().last }

// FirstIndex implements raft.LogStore.
func (l *Log) FirstIndex() (uint64, error) { return l.First(), nil }

// LastIndex implements raft.LogStore.
func (l *Log) LastIndex() (uint64, error) { return l.Last(), nil }

func (l *Log) entryRange() span {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.index.span
}

// Has reports whether the entry at index can be read, and has this term.
func (l *Log) Has(term, index uint64) bool {
	var log raft.Log
	return l.GetLog(index, &log) == nil && log.Term == term
}

// GetLog implements raft.LogStore.
func (l *Log) GetLog(index uint64, log *raft.Log) error {
	l.mu.Lock()
	if n := uint64(len(l.cache)); n > 0 && index-l.cache[0].Index < n {
		defer l.mu.Unlock()
		*log = *l.cache[index-l.cache[0].Index]
		return nil
	}
	base := l.base
	l.mu.Unlock()
	// When the leader repeats the entries that follow a snapshot, Raft asks for the term of the
	// snapshot's last entry. Without an answer, this node would be sent that snapshot for ever.
	// Entry 1 has no stand-in, because Raft could send that to a follower as if it were real.
	if index == base.Index && index > 1 {
		*log = base
		return nil
	}
	return l.read(index, log)
}

func (l *Log) read(index uint64, log *raft.Log) error {
	at, held := l.locate(index)
	if !held {
		return raft.ErrLogNotFound
	}
	data, err := l.segments.Read(at.record, at.offset, at.size)
	if now, _ := l.locate(index); now != at { // The entry was deleted or replaced during the read.
		return l.read(index, log)
	}
	if errors.Is(err, damage.Err) {
		return l.fail(err)
	} else if err != nil {
		return l.fail(fmt.Errorf("read entry %d of the Raft log: %w", index, err))
	}
	r := wire.NewReader(data)
	*log = *readEntry(r)
	if r.Finish() != nil || log.Index != index {
		return l.fail(damaged(l.files.Dir, "entry %d is not the one that was written", index))
	}
	return nil
}

func (l *Log) locate(index uint64) (_ location, held bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.index.has(index) {
		return location{}, false
	}
	return l.index.locations[index-l.index.first], true
}

// ForRaft is the Log as Raft must get it. Raft panics if it cannot read an entry that it is to
// apply, so a Log that has failed gives it no-op entries. Those do no harm: after a failure the
// Log stores nothing, the FSM applies nothing, and the transport sends no entries.
type ForRaft struct{ *Log }

// GetLog implements raft.LogStore.
func (l ForRaft) GetLog(index uint64, log *raft.Log) error {
	err := l.Log.GetLog(index, log)
	if err != nil && l.Err() != nil {
		*log = raft.Log{Index: index, Type: raft.LogNoop}
		return nil
	}
	return err
}
