package consensus

import (
	"cmp"
	"fmt"
	"time"

	"github.com/hashicorp/raft"
)

// discardedKey is 1 from just before the store is deleted until a snapshot is installed. Otherwise it is 0 or absent.
var discardedKey = []byte("braidmq-discarded")

// How long an island has to remove its fork, whose hard links keep the deleted files on the disk,
// and how often the free space is checked meanwhile.
const (
	forkTimeout = 5 * time.Second
	forkPoll    = 20 * time.Millisecond
)

// discardIfNeeded deletes the store if a snapshot of this size fits on the disk only without it. It
// also repeats a deletion that was begun earlier, in case that failed.
//
// The node keeps its Raft log and its votes, so it votes as before. It deletes the store only if its
// log lacks the snapshot's last entry, which is committed. Such a node cannot win an election, and it
// takes no entry until it has installed a snapshot. So no leader is ever without a store.
func (s *snapshots) discardIfNeeded(meta raft.SnapshotMeta, size int64) error {
	space := s.store.Room()
	if s.receivedUntilFull > 0 { // The file system does not report a quota.
		space.Free = min(space.Free, s.receivedUntilFull)
	}
	hasEntry := meta.Index <= s.index() || s.log.Has(meta.Term, meta.Index)
	if !s.log.AwaitsSnapshot() && (space.Fits(size) || hasEntry || size-s.store.DiskBytes() > space.Free) {
		return nil
	}
	if err := cmp.Or(s.store.Trouble(), s.log.SetUint64(discardedKey, 1)); err != nil {
		return err
	}
	s.log.SetAwaitsSnapshot(true)
	if err := s.store.Discard(); err != nil {
		return err
	}
	for began := time.Now(); s.store.Room().Free < size && time.Since(began) < forkTimeout; {
		time.Sleep(forkPoll)
	}
	return nil
}

// resumeDiscard finds out, at a start, whether this node still awaits a snapshot. If the store has any
// state, then the last run ended before the store was deleted, or after a snapshot had replaced it.
func (s *snapshots) resumeDiscard() error {
	if s.log.AwaitsSnapshot() {
		return nil
	}
	if s.store.Head().Index > 0 {
		return s.endDiscard()
	}
	if discarded, _ := s.log.GetUint64(discardedKey); discarded == 0 {
		return nil
	}
	s.log.SetAwaitsSnapshot(true)
	return s.store.Discard()
}

func (s *snapshots) endDiscard() error {
	if discarded, _ := s.log.GetUint64(discardedKey); discarded != 0 {
		if err := s.log.SetUint64(discardedKey, 0); err != nil {
			return fmt.Errorf("record that the node has a store again: %w", err)
		}
	}
	s.log.SetAwaitsSnapshot(false)
	return nil
}
