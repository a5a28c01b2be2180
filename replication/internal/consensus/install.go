package consensus

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/replication/internal/raftlog"
	"github.com/braidmq/braidmq/replication/internal/raftnet"
)

// installKey has the commit to which the last install brought the store, which can be past the
// snapshot's index. During an install it has the highest number there is.
var installKey = []byte("braidmq-install")

// errRestart is needed because Raft keeps its last entry's term in memory, and reads it again only at a start.
var errRestart = errors.New("a snapshot replaced this node's last Raft entry: start the node again; nothing is lost")

// sink is a raft.SnapshotSink that stages the leader's snapshot in the store, for fsm.Restore to install. The sink of a
// local snapshot is never written to.
type sink struct {
	snapshots *snapshots
	meta      raft.SnapshotMeta

	// incoming is nil until the first Write. staged has the result of the goroutine that reads it.
	incoming *io.PipeWriter
	staged   chan error
}

func (k *sink) ID() string {
	if k.incoming != nil {
		return receivedID
	}
	return localID
}

func (k *sink) Write(p []byte) (int, error) {
	if k.incoming == nil {
		if err := cmp.Or(k.snapshots.log.Full(), k.snapshots.checkFresh(k.meta)); err != nil {
			return 0, err
		}
		var stream *io.PipeReader
		stream, k.incoming = io.Pipe()
		k.staged = make(chan error, 1)
		go func() {
			err := k.snapshots.stage(k.meta, stream)
			stream.CloseWithError(err)
			k.staged <- err
		}()
	}
	return k.incoming.Write(p)
}

func (k *sink) Close() error {
	err := k.Cancel()
	if err != nil || k.incoming == nil {
		return err
	}
	k.snapshots.mu.Lock()
	defer k.snapshots.mu.Unlock()
	k.snapshots.received = &k.meta
	return nil
}

// Cancel ends the stream. If that cuts the snapshot short, the store drops what it has staged.
func (k *sink) Cancel() error {
	if k.incoming == nil {
		return nil
	}
	return errors.Join(k.incoming.Close(), <-k.staged)
}

// checkFresh refuses a snapshot that was delayed in the network while this node went on: one that is
// older than the node's own, or than a change of members. Raft would install it, and go back to its members.
func (s *snapshots) checkFresh(meta raft.SnapshotMeta) error {
	if meta.Index < s.index() {
		return raftnet.ErrStaleSnapshot
	}
	if !s.log.Has(meta.Term, meta.Index) {
		return nil
	}
	var log raft.Log
	for index := meta.Index + 1; s.log.GetLog(index, &log) == nil; index++ {
		if log.Type == raft.LogConfiguration {
			return raftnet.ErrStaleSnapshot
		}
	}
	return nil
}

// stage unpacks a snapshot beside the store. It skips one that the store has already reached, which
// the leader sends if it never heard of the last install.
func (s *snapshots) stage(meta raft.SnapshotMeta, stream io.Reader) error {
	if !s.log.AwaitsSnapshot() && meta.Index <= max(s.index(), uint64(s.store.Head().Index)) {
		_, err := io.Copy(io.Discard, stream)
		return err
	}
	counted := &io.LimitedReader{R: stream, N: math.MaxInt64}
	err := s.store.ReceiveAfter(counted, func(size int64) error { return s.discardIfNeeded(meta, size) })
	s.receivedUntilFull = 0
	if fsutil.IsFull(err) {
		s.receivedUntilFull = math.MaxInt64 - counted.N
		s.log.SetFull(err)
	}
	return err
}

func (s *snapshots) finishInstall(applied ident.Index) error {
	s.mu.Lock()
	meta := *s.received
	s.mu.Unlock()
	replacesLast := s.log.Last() == meta.Index && !s.log.Has(meta.Term, meta.Index)
	if err := s.store.Flush(); err != nil { // A store that was ahead of the snapshot was not replaced.
		return err
	}
	err := s.log.RetryWhileFull(func() error { // Each of these steps can be repeated.
		if err := s.startLogAfter(meta, applied); err != nil {
			return err
		}
		if err := s.log.SetUint64(installKey, uint64(applied)); err != nil {
			return err
		}
		return s.endDiscard()
	})
	if err == nil && replacesLast {
		return errRestart
	}
	return err
}

func (s *snapshots) startLogAfter(meta raft.SnapshotMeta, applied ident.Index) error {
	if err := s.save(raftlog.Snapshot{Meta: meta, Applied: applied, Installed: true}); err != nil {
		return err
	}
	return s.log.StartAfter(meta)
}

// discardedKey is 1 from just before the store is deleted until a snapshot is installed.
var discardedKey = []byte("braidmq-discarded")

// An island has forkTimeout to remove its fork, whose hard links keep a deleted store on the disk.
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

// resumeDiscard finds out, at a start, whether this node still awaits a snapshot. A store with any state shows that the
// last run ended before the deletion, or after the install.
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
