package consensus

import (
	"errors"
	"fmt"

	"github.com/hashicorp/raft"
)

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
