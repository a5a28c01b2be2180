package consensus

import (
	"errors"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/wire"
	"github.com/braidmq/braidmq/internal/platform/damage"
)

func (l *Log) held() span {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.index.span
}

// FirstIndex implements raft.LogStore.
func (l *Log) FirstIndex() (uint64, error) { return l.held().first, nil }

// LastIndex implements raft.LogStore.
func (l *Log) LastIndex() (uint64, error) { return l.held().last, nil }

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
	return l.read(index, log)
}

func (l *Log) read(index uint64, log *raft.Log) error {
	p, held := l.placeOf(index)
	if !held {
		return raft.ErrLogNotFound
	}
	data, err := l.segments.Read(p.record, p.offset, p.size)
	if now, _ := l.placeOf(index); now != p { // The entry was deleted or replaced during the read.
		return l.read(index, log)
	}
	if err = asDamage(err); errors.Is(err, damage.Err) {
		return l.stop(err)
	} else if err != nil {
		return l.stop(fmt.Errorf("read entry %d of the Raft log: %w", index, err))
	}
	r := wire.NewReader(data)
	if *log = *readEntry(r); r.Finish() != nil || log.Index != index {
		return l.stop(damaged(l.files.Dir, "entry %d is not the one that was written", index))
	}
	return nil
}

func (l *Log) placeOf(index uint64) (_ place, held bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.index.has(index) {
		return place{}, false
	}
	return l.index.places[index-l.index.first], true
}

// logForRaft is the Log as Raft gets it. Raft panics if it cannot read an entry that it is to apply,
// so a log that has failed gives it blank entries. Those do no harm: once the log has
// failed, it stores nothing, the FSM applies nothing, and the transport sends no entries.
type logForRaft struct{ *Log }

func (l logForRaft) GetLog(index uint64, log *raft.Log) error {
	err := l.Log.GetLog(index, log)
	if err != nil && l.failure() != nil {
		*log = raft.Log{Index: index, Type: raft.LogNoop}
		return nil
	}
	return err
}
