package consensus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/fsutil"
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
	// appending times StoreLogs.
	appending stopwatch
	// awaitsSnapshot is set while the node has no store.
	awaitsSnapshot atomic.Bool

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
