package consensus

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/fsutil"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/state"
)

// replay adds what only the journal has to what bbolt's file was found to hold.
func (l *Log) replay(path string) (err error) {
	l.moved = l.ledger.journal
	if l.journal, l.unmoved, err = openJournal(path, l.moved); err != nil {
		return err
	}
	for _, log := range l.unmoved {
		if last := l.ledger.span.last; last != 0 && log.Index != last+1 {
			return errors.Join(state.Damaged(path, fmt.Errorf("its entry %d does not follow entry %d", log.Index, last)), l.journal.file.Close())
		}
		sums := checksumsOf([]*raft.Log{log})
		l.ledger, l.sums = l.ledger.through(log.Index, sums), append(l.sums, sums...)
	}
	return nil
}

// note makes entries durable in the journal, if they are few enough. Its caller holds writing.
func (l *Log) note(entries []*raft.Log) (noted bool, err error) {
	if err := l.bolt.failure(); err != nil || l.termUnwritten || sizeOf(entries) > limits.JournalWriteBytes {
		return false, err
	}
	l.mu.Lock()
	from := l.moved
	l.mu.Unlock()
	if noted, err = l.journal.append(entries, from); err != nil && !fsutil.IsFull(err) {
		err = l.bolt.stop(unwritable(l.journal.path, err))
	}
	return noted, l.noteFull(err)
}

// moveSoon empties a journal that is half full, beside further appends. Its caller holds writing.
func (l *Log) moveSoon() {
	if !l.moving.TryLock() {
		return
	}
	if l.journal.next-l.moved < ringBlocks/2 {
		l.moving.Unlock()
		return
	}
	held, entries := l.ledger, l.unmoved
	held.journal = l.journal.next
	go func() {
		defer l.moving.Unlock()
		_ = l.move(held, entries, nil) // Full or Failed tells of it
	}()
}

// move writes to bbolt a ledger, the journal's entries that it covers, and more. Its caller holds moving.
func (l *Log) move(next ledger, unmoved, more []*raft.Log) error {
	if err := l.noteFull(l.bolt.write(next, asStored(slices.Concat(unmoved, more)))); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.moved, l.unmoved = next.journal, slices.Clone(l.unmoved[len(unmoved):])
	return nil
}

// write makes a change durable in bbolt, and then makes it in memory, along with done. Its caller holds writing.
func (l *Log) write(next ledger, entries []*raft.Log, done func()) error {
	l.moving.Lock()
	defer l.moving.Unlock()
	next.journal = l.journal.sequel()
	if err := l.move(next, l.unmoved, entries); err != nil {
		return err
	}
	l.journal.next, l.journal.torn, l.termUnwritten = next.journal, false, false
	l.mu.Lock()
	defer l.mu.Unlock()
	next.deletes = false
	l.ledger = next
	done()
	return nil
}

// verifyHeads checks the journal, and what bbolt's last write left.
func (l *Log) verifyHeads() error {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.moving.Lock()
	defer l.moving.Unlock()
	_, end, err := l.journal.read(l.moved)
	if err == nil && end < l.journal.next {
		err = state.Damaged(l.journal.path, errors.New("it has lost a record"))
	}
	if errors.Is(err, state.ErrDamaged) {
		return l.bolt.stop(err)
	}
	if err == nil {
		_, err = l.bolt.latest()
	}
	if err == nil {
		_, err = l.bolt.readLedger()
	}
	return err
}
