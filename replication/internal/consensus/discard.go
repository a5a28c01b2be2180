package consensus

import (
	"cmp"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/store"
)

// A node whose disk cannot hold a snapshot beside its store deletes the store first. It keeps
// its Raft log and its votes, so it votes as it would have before. It does this only if that log
// lacks the snapshot's last entry, which is committed. Such a node cannot win an election, and
// it takes no entry until it has installed a snapshot. So no leader is ever without a store.

// discardedKey is 1 from just before the store is deleted until a snapshot is installed.
var discardedKey = []byte("braidmq-discarded")

const (
	// forkPatience is how long an island has to remove its fork, which links to the deleted files.
	forkPatience = 5 * time.Second
	forkLook     = 20 * time.Millisecond
)

// AwaitsSnapshot reports whether this node has deleted its store, and not yet installed another.
func (l *Log) AwaitsSnapshot() bool { return l.awaitsSnapshot.Load() }

// refusal is why the log takes no entry now, or nil.
func (l *Log) refusal() error {
	if l.AwaitsSnapshot() {
		return store.ErrDiscarded
	}
	return l.Full()
}

// askForSnapshot rejects entries as a node with an empty log would. A new leader that still has
// the entries after this node's last then sends a snapshot instead.
func askForSnapshot(req *raft.AppendEntriesRequest) *raft.AppendEntriesResponse {
	return &raft.AppendEntriesResponse{Term: req.Term, NoRetryBackoff: req.PrevLogEntry != 0}
}

// makeRoom deletes the store if the snapshot fits only without it. It repeats a deletion
// that was begun, in case that failed.
func (s *snapshots) makeRoom(meta raft.SnapshotMeta, size int64) error {
	room := s.store.Room()
	if s.receivedUntilFull > 0 { // the file system does not tell of a quota
		room.Free = min(room.Free, s.receivedUntilFull)
	}
	var own raft.Log
	hasEntry := meta.Index <= s.index() || s.log.GetLog(meta.Index, &own) == nil && own.Term == meta.Term
	if !s.log.AwaitsSnapshot() && (room.Fits(size) || hasEntry || size-s.store.DiskBytes() > room.Free) {
		return nil
	}
	if err := cmp.Or(s.store.Trouble(), s.log.SetUint64(discardedKey, 1)); err != nil {
		return err
	}
	s.log.awaitsSnapshot.Store(true)
	if err := s.store.Discard(); err != nil {
		return err
	}
	for began := time.Now(); s.store.Room().Free < size && time.Since(began) < forkPatience; {
		time.Sleep(forkLook)
	}
	return nil
}

// resumeDiscard is for a start. If the store has any state, then the last run ended before
// the store was deleted, or after a snapshot had replaced it.
func (s *snapshots) resumeDiscard() error {
	if s.log.AwaitsSnapshot() {
		return nil
	}
	if s.store.Head().Index > 0 {
		return s.endDiscard()
	}
	if noted, _ := s.log.GetUint64(discardedKey); noted == 0 { // zero if there never was one
		return nil
	}
	s.log.awaitsSnapshot.Store(true)
	return s.store.Discard()
}

func (s *snapshots) endDiscard() error {
	if noted, _ := s.log.GetUint64(discardedKey); noted != 0 {
		if err := s.log.SetUint64(discardedKey, 0); err != nil {
			return fmt.Errorf("record that the node has a store again: %w", err)
		}
	}
	s.log.awaitsSnapshot.Store(false)
	return nil
}
