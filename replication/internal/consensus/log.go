package consensus

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/member"
)

// Log is Raft's log and stable store, with the newest entries cached. Raft's own
// cache counts entries, so a run of large ones would have no bound in bytes.
type Log struct {
	spacedBolt
	logger *slog.Logger

	mu     sync.Mutex
	recent []*raft.Log // consecutive
	bytes  int
	// base is the last entry of the snapshot that was installed, if one was.
	base commitPoint
}

var ownerKey = []byte("braidmq-owner")

// OpenLog opens or creates the file at path.
func OpenLog(path string, logger *slog.Logger) (*Log, error) {
	bolt, err := raftboltdb.New(raftboltdb.Options{
		Path:                    path,
		MsgpackUseNewTimeFormat: true,
		// The free list is rebuilt at open, instead of being written with every commit.
		BoltOptions: &bbolt.Options{NoFreelistSync: true, FreelistType: bbolt.FreelistMapType},
	})
	if err != nil {
		return nil, fmt.Errorf("open the Raft log %s: %w", path, err)
	}
	return &Log{spacedBolt: spacedBolt{bolt}, logger: logger}, nil
}

// Used reports whether this node has ever voted or stored an entry.
func (l *Log) Used() (bool, error) {
	return raft.HasExistingState(l, l, raft.NewDiscardSnapshotStore())
}

// Owner is the ID that Claim stored, or "".
func (l *Log) Owner() (member.ID, error) {
	id, err := l.Get(ownerKey)
	if errors.Is(err, raftboltdb.ErrKeyNotFound) {
		err = nil
	}
	return member.ID(id), err
}

// Claim ties the log to an ID, so that a log which was lost can be told from one
// which is still empty.
func (l *Log) Claim(id member.ID) error { return l.Set(ownerKey, []byte(id)) }

// startAfter drops the entries that an installed snapshot covers: they may never
// have been committed, and must not be sent on. Later ones stay for Raft to check.
func (l *Log) startAfter(snapshot commitPoint) error {
	l.mu.Lock()
	l.base = snapshot
	l.mu.Unlock()
	return l.DeleteRange(0, snapshot.index)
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
	return l.spacedBolt.GetLog(index, log)
}

// StoreLog implements raft.LogStore.
func (l *Log) StoreLog(log *raft.Log) error { return l.StoreLogs([]*raft.Log{log}) }

// StoreLogs implements raft.LogStore.
func (l *Log) StoreLogs(logs []*raft.Log) error {
	if err := l.spacedBolt.StoreLogs(logs); err != nil {
		l.logger.Error("cannot write the Raft log", "error", err)
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, log := range logs {
		if n := len(l.recent); n > 0 && l.recent[n-1].Index+1 != log.Index {
			l.recent, l.bytes = nil, 0
		}
		l.recent, l.bytes = append(l.recent, log), l.bytes+cachedSize(log)
	}
	for l.bytes > limits.RaftCacheBytes {
		l.bytes -= cachedSize(l.recent[0])
		l.recent[0], l.recent = nil, l.recent[1:]
	}
	return nil
}

// DeleteRange implements raft.LogStore. Raft deletes only from either end.
func (l *Log) DeleteRange(first, last uint64) error {
	l.mu.Lock()
	l.recent = slices.DeleteFunc(l.recent, func(log *raft.Log) bool {
		gone := first <= log.Index && log.Index <= last
		if gone {
			l.bytes -= cachedSize(log)
		}
		return gone
	})
	l.mu.Unlock()
	return l.spacedBolt.DeleteRange(first, last)
}

func cachedSize(log *raft.Log) int { return len(log.Data) + entryOverhead }
